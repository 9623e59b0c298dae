package embedded

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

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

// stoppedMember returns the folder of a member with a few pages of keys, and its database without the unused end.
func stoppedMember(t *testing.T) (Config, []byte) {
	t.Helper()
	cfg, size := loneConfig(t.TempDir()), os.Getpagesize()
	e, err := Start(cfg)
	must(t, err)
	for i := range 100 {
		_, err := e.Client.Put(t.Context(), fmt.Sprint("key", i), strings.Repeat("v", 500))
		must(t, err)
	}
	must(t, e.Close())
	good, err := os.ReadFile(dataDir(cfg.Dir).database())
	must(t, err)
	return cfg, good[:(len(bytes.TrimRight(good, "\x00"))/size+2)*size] // the file grows in large steps
}

// A panic or a fault in bbolt's own check would end the test's process.
func TestNoBadPageGetsPastTheCheck(t *testing.T) {
	_, good := stoppedMember(t)
	path, random, size, refused := filepath.Join(t.TempDir(), "db"), rand.NewChaCha8([32]byte{}), os.Getpagesize(), 0
	damages := []func(page []byte){
		func(page []byte) { clear(page) },
		func(page []byte) { _, _ = random.Read(page) },
		func(page []byte) { _, _ = random.Read(page[pageHeaderBytes:]) },
		func(page []byte) { _, _ = random.Read(page[size/16:]) },
		func(page []byte) { copy(page[pageHeaderBytes+8:], page[:8]) }, // a branch is its own child
	}
	for i := range pageHeaderBytes + elementBytes {
		damages = append(damages, func(page []byte) { page[i] ^= 0x41 })
	}
	for start := 0; start < len(good); start += size {
		for _, damage := range damages {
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
	_, err := readDB(path)
	must(t, err)
	if refused < 400 {
		t.Errorf("only %d damaged files were refused", refused)
	}
}

func TestWrongBookkeepingIsDamage(t *testing.T) {
	cfg, good := stoppedMember(t)
	last := func(change func(*mvccpb.KeyValue)) func(*bolt.Tx) error {
		return func(tx *bolt.Tx) error {
			keys, kv := tx.Bucket(schema.Key.Name()), new(mvccpb.KeyValue)
			revision, version := keys.Cursor().Last()
			must(t, proto.Unmarshal(version, kv))
			change(kv)
			version, err := proto.Marshal(kv)
			return errors.Join(err, keys.Put(revision, version))
		}
	}
	for cause, c := range map[string]struct {
		damage      func(*bolt.Tx) error
		salvageable bool
	}{
		"a wrong revision":    {last(func(kv *mvccpb.KeyValue) { kv.ModRevision++ }), true},
		"keys cannot be read": {last(func(kv *mvccpb.KeyValue) { kv.Key = nil }), false},
		"its buckets is lost": {func(tx *bolt.Tx) error { return tx.DeleteBucket(schema.Key.Name()) }, false},
		"acknowledged entry 65536": {func(tx *bolt.Tx) error {
			// With no members listed, it is not taken for the only voter, whose database is never ahead.
			members := tx.Bucket(schema.Members.Name())
			self, _ := members.Cursor().First()
			return errors.Join(members.Delete(self),
				tx.Bucket(schema.Meta.Name()).Put(schema.MetaConsistentIndexKeyName, binary.BigEndian.AppendUint64(nil, 1<<16)))
		}, true},
	} {
		dir := dataDir(cfg.Dir)
		must(t, os.WriteFile(dir.database(), good, 0o600))
		db, err := bolt.Open(dir.database(), 0o600, &bolt.Options{NoFreelistSync: true})
		must(t, err)
		must(t, errors.Join(db.Update(c.damage), db.Close()))
		_, err = cfg.inspect(openLedger(dir.ledger(), nil))
		if damage, ok := errors.AsType[*DamageError](err); !ok || !strings.Contains(damage.cause, cause) || damage.salvageable != c.salvageable {
			t.Errorf("want %q, and salvageable %v: %v", cause, c.salvageable, err)
		}
	}
}

func TestOnlyAMissingOrUnreadableFileIsDamage(t *testing.T) {
	for err, want := range map[error]bool{
		syscall.ENOMEM:                     false, // from mapping the file
		&os.PathError{Err: syscall.EACCES}: false,
		&os.PathError{Err: syscall.ENOENT}: true,
		&os.PathError{Err: syscall.EIO}:    true,
	} {
		if _, damaged := errors.AsType[*DamageError](Config{}.unreadable("database", "db", err)); damaged != want {
			t.Errorf("%v: damaged is %v", err, damaged)
		}
	}
}
