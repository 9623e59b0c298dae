package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestTheNightlyBackupPrunesOnlyAfterASuccess(t *testing.T) {
	t.Parallel()
	keygen, age, ctl := testenv.Require(t, "age-keygen"), testenv.Require(t, "age"), testenv.Binary(t, "curatorctl")
	unit, dir, cluster := read(t, root, "docs/deploy/curator-backup.service"), t.TempDir(), curatortest.New(t)
	// These are all of systemd's escapes in the unit. The rest of its quoting is the shell's too.
	unescape := strings.NewReplacer("$$", "$", "%%", "%", "/usr/bin/curatorctl", ctl)
	service := func(more ...string) error {
		for _, match := range regexp.MustCompile(`(?m)^ExecStart=(.*)$`).FindAllStringSubmatch(unit, -1) {
			cmd := exec.CommandContext(t.Context(), "sh", "-c", unescape.Replace(match[1]))
			cmd.Dir, cmd.Env = dir, append([]string{"PATH=/usr/bin:/bin", setting(t, unit, "Environment")}, more...)
			if _, err := output(cmd); err != nil {
				return err
			}
		}
		return nil
	}
	wantFiles := func(pattern string) string {
		t.Helper()
		got := run(t, "ls", "-A", filepath.Join(dir, "files"))
		if !regexp.MustCompile(`\A` + pattern + `\z`).MatchString(got) {
			t.Fatalf("the files are\n%s\nwant %s", got, pattern)
		}
		return strings.Fields(got)[0]
	}
	must(t, cluster.User("nightly", v1.UserRole_USER_ROLE_VIEWER).Save(filepath.Join(dir, "config.yaml")))
	_, err := cluster.Admin().Management().UpdateUser(t.Context(), &v1.UpdateUserRequest{
		Name: "nightly", Scope: &v1.Scope{Allow: []v1.UserAction{v1.UserAction_USER_ACTION_BACKUP}}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"scope"}},
	})
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "files"), 0o700))
	for name, days := range map[string]int{"curator-a.backup.age": 31, "curator-b.backup.age": 29, "other": 99} {
		path, then := filepath.Join(dir, "files", name), time.Now().AddDate(0, 0, -days)
		must(t, os.WriteFile(path, nil, 0o600))
		must(t, os.Chtimes(path, then, then))
	}

	if err := service(); err == nil || !strings.Contains(err.Error(), "no backup recipients") {
		t.Errorf("got %v", err)
	}
	wantFiles("curator-a.backup.age\ncurator-b.backup.age\nother")

	runIn(t, dir, nil, keygen, "-o", "key")
	run(t, ctl, "--config", cluster.ConfigFile(), "cluster", "config", "--backup-recipient", runIn(t, dir, nil, keygen, "-y", "key"))
	must(t, service())
	const taken = `(curator-\d{8}T\d{6}Z.backup.age\n)+`
	newest := wantFiles(taken + "curator-b.backup.age\nother")
	contains(t, runIn(t, dir, nil, age, "--decrypt", "-i", "key", "files/"+newest), "curator backup 1\n")
	must(t, service("KEEP_DAYS=0"))
	wantFiles(taken + "other")
}
