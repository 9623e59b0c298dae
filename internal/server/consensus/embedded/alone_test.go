package embedded

import (
	"context"
	"errors"
	"os"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// A copy of a running member's folder is what kill -9 would leave: the last write is in raft's log, but neither
// marked as committed there nor in the database.
func TestALoneMemberReadsItsLastWriteAfterACrash(t *testing.T) {
	cfg := loneConfig(t.TempDir())
	e, err := Start(cfg)
	must(t, err)
	defer func() { must(t, e.Close()) }()
	for writes := int64(1); writes <= 5; writes++ {
		cfg.Dir = t.TempDir()
		crashImage(t, e.Backend.(*Member), cfg.Dir)
		must(t, e.Close())
		e, err = Start(cfg)
		must(t, err)

		var got *clientv3.GetResponse
		testenv.Eventually(t, "a read", func() (err error) {
			got, err = e.Client.Get(t.Context(), "key")
			return err
		})
		if !isClosed(e.Backend.(*Member).server.ReadyNotify()) {
			t.Fatal("a read was answered before the member had applied an entry of its new term")
		}
		if len(got.Kvs) != 1 || got.Kvs[0].Version != writes {
			t.Fatalf("after %d writes: %v", writes, got.Kvs)
		}
	}
}

// crashImage makes one more write, and copies the member's folder to dir while the database cannot change.
func crashImage(t *testing.T, m *Member, dir string) {
	if _, err := m.client.Put(t.Context(), "key", ""); err != nil {
		t.Fatal(err)
	}
	tx := m.server.Backend().BatchTx()
	tx.Lock()
	defer tx.Unlock()
	if err := os.CopyFS(dir, os.DirFS(m.server.Cfg.DataDir)); err != nil {
		t.Fatal(err)
	}
}

// The window above lasts for one fsync, which a test seldom hits. This one holds it open.
func TestALoneMemberAnswersNothingUntilItHasAppliedItsLog(t *testing.T) {
	e, err := Start(loneConfig(t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close() //nolint:errcheck // nothing was written
	m, applied := e.Backend.(*Member), make(chan struct{})
	m.applied = applied
	// An answer that comes in spite of a context that has ended was never held back.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := m.kv.Range(ended, &pb.RangeRequest{Key: []byte("key"), Serializable: true}); !errors.Is(err, context.Canceled) {
		t.Errorf("a read before the log was applied ended with %v", err)
	}
	if err := m.kv.ready(ended); !errors.Is(err, context.Canceled) {
		t.Errorf("calls are let through before the log is applied: %v", err)
	}
	close(applied)
	if err := m.kv.ready(ended); err != nil {
		t.Errorf("calls are held back after the log is applied: %v", err)
	}
}
