package embedded

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/nodecurator/nodecurator/internal/identity"
)

func loneConfig(dir string) Config {
	return Config{Dir: dir, Name: "m", PeerListen: "127.0.0.1:0", PeerAddress: "127.0.0.1:1", PeerCA: identity.NewCA("peers")}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Raft finds the loss itself when it is newer than any mark. The process then has to exit, so this needs another.
func TestALeaderThatKnowsBetterEndsTheMemberWithoutAPanic(t *testing.T) {
	const variable = "EMBEDDED_TEST_FOLDER"
	if dir := os.Getenv(variable); dir != "" {
		e, err := Start(loneConfig(dir))
		must(t, err)
		server := e.Backend.(*Member).server
		must(t, server.Process(t.Context(), &raftpb.Message{
			Type: raftpb.MsgHeartbeat.Enum(), From: new(uint64(1)), To: new(uint64(server.MemberID())), Term: new(uint64(99)), Commit: new(uint64(1000)),
		}))
		_, err = e.Client.Put(t.Context(), "key", "")
		t.Fatal("the member ran on, and a write ended with", err)
	}
	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), variable+"="+dir)
	out, _ := cmd.CombinedOutput()
	const cause = "had acknowledged entry 1000"
	if cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(out, []byte(cause)) || !bytes.Contains(out, []byte("node delete m")) {
		t.Fatalf("it ended with %v, and said:\n%s", cmd.ProcessState, out)
	}
	if _, err := Start(loneConfig(dir)); !strings.Contains(fmt.Sprint(err), cause) {
		t.Fatalf("the next start ended with %v", err)
	}
}

// A panic or a fault in bbolt's own check would end the test's process.
func TestNoBadPageGetsPastTheCheck(t *testing.T) {
	cfg := loneConfig(t.TempDir())
	e, err := Start(cfg)
	must(t, err)
	for i := range 100 {
		_, err := e.Client.Put(t.Context(), fmt.Sprint("key", i), strings.Repeat("v", 500))
		must(t, err)
	}
	must(t, e.Close())
	good, err := os.ReadFile(dataDir(cfg.Dir).database())
	must(t, err)

	path, random, size, refused := filepath.Join(t.TempDir(), "db"), rand.NewChaCha8([32]byte{}), os.Getpagesize(), 0
	const header = 16
	good = good[:(len(bytes.TrimRight(good, "\x00"))/size+2)*size] // the file grows in large steps
	for start := 0; start < len(good); start += size {
		for _, damage := range []func(page []byte){
			func(page []byte) { clear(page) },
			func(page []byte) { _, _ = random.Read(page) },
			func(page []byte) { _, _ = random.Read(page[header:]) },
			func(page []byte) { _, _ = random.Read(page[size/16:]) },
		} {
			bad := bytes.Clone(good)
			damage(bad[start : start+size])
			must(t, os.WriteFile(path, bad, 0o600))
			if _, err := readDB(path); err != nil {
				refused++
				continue
			}
			db, err := bolt.Open(path, 0o600, &bolt.Options{NoFreelistSync: true})
			must(t, err)
			must(t, db.Close())
		}
	}
	must(t, os.WriteFile(path, good, 0o600))
	_, err = readDB(path)
	must(t, err)
	if refused < 40 {
		t.Errorf("only %d damaged files were refused", refused)
	}
}
