package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func run(t *testing.T, args ...string) error {
	cmd := newCommand()
	cmd.SetArgs(args)
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.ExecuteContext(t.Context())
}

func TestAdminConfigWithABadOutLosesNothing(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	works := func(file string) error {
		c, err := client.DialFile(file)
		must(err)
		defer c.Close()
		_, err = c.WhoAmI(t.Context())
		return err
	}
	dir, other := t.TempDir(), t.TempDir()
	server, err := curator.Start(t.Context(), curator.Config{DataDir: dir, Name: "m", Listen: testenv.FreeAddr(t), PeerListen: testenv.FreeAddr(t)})
	must(err)
	t.Cleanup(func() { _ = server.Stop() })
	must(server.WaitReady(t.Context()))
	admin, backup := filepath.Join(dir, "admin.yaml"), filepath.Join(other, "fleet.backup")
	must(os.WriteFile(backup, []byte("precious"), 0o600))

	for _, out := range []string{backup, other, filepath.Join(other, "missing", "admin.yaml")} {
		if err := run(t, "admin-config", "--data-dir", dir, "--out", out); err == nil || !strings.Contains(err.Error(), "nothing was changed") {
			t.Errorf("--out %s: got %v, want a refusal", out, err)
		}
		must(works(admin))
	}
	if text, _ := os.ReadFile(backup); string(text) != "precious" {
		t.Errorf("the backup now holds %.30q", text)
	}

	fresh := filepath.Join(other, "admin.yaml")
	for range 2 {
		must(run(t, "admin-config", "--data-dir", dir, "--out", fresh))
		must(works(fresh))
	}
	if works(admin) == nil {
		t.Error("the earlier config still works")
	}
	// The folder's own file is replaced even if it is damaged.
	must(os.WriteFile(admin, []byte("damaged"), 0o600))
	must(run(t, "admin-config", "--data-dir", dir))
	must(works(admin))
}

func TestRestoreNamesWhatIsMissing(t *testing.T) {
	if err := run(t, "restore"); err == nil || !strings.Contains(err.Error(), "one backup file") {
		t.Errorf("got %v", err)
	}
}
