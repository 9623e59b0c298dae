package embedded

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func startLone(t *testing.T) *Member {
	e, err := Start(loneConfig(t.TempDir()))
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e.Backend.(*Member)
}

func writeMebibyte(ctx context.Context, m *Member, key string) error {
	_, err := m.client.Txn(ctx).Then(clientv3.OpPut(key, strings.Repeat("x", 1<<20))).Commit()
	return err
}

// No upkeep runs here.
func TestHeavyWritesCompactByThemselvesButSpareAPagedRead(t *testing.T) {
	m := startLone(t)
	write := func() {
		for i := range 2 * minStepBytes >> 20 {
			must(t, writeMebibyte(t.Context(), m, "ab"[i%2:][:1]))
		}
	}
	must(t, errors.Join(writeMebibyte(t.Context(), m, "a"), writeMebibyte(t.Context(), m, "b")))
	page, err := m.client.Get(t.Context(), "a", clientv3.WithFromKey(), clientv3.WithLimit(1))
	must(t, err)
	nextPage := func() error {
		_, err := m.client.Get(t.Context(), "b", clientv3.WithRev(page.Header.Revision))
		return err
	}
	if m.kv.flow.lastPage.IsZero() {
		t.Fatal("the page was not noticed")
	}
	m.kv.flow.lastPage = time.Now().Add(time.Hour) // however slow this machine is
	write()
	write()
	must(t, nextPage())

	m.kv.flow.lastPage = time.Time{}
	write()
	testenv.Eventually(t, "a compaction", func() error {
		if err := nextPage(); !errors.Is(err, rpctypes.ErrCompacted) {
			return errors.Join(errors.New("the old revision is not gone"), err)
		}
		return nil
	})
}

func TestWritesAreRationedOnlyWhileEtcdKeepsItsLog(t *testing.T) {
	m := startLone(t)
	flow := m.kv.flow
	flow.snapshotLimit = rate.NewLimiter(1, 1<<20)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	flow.observe("sending merged snapshot")
	must(t, writeMebibyte(ctx, m, "key"))
	if writeMebibyte(ctx, m, "key") == nil {
		t.Error("a write past the ration was not held back")
	}
	_, err := m.client.Txn(ctx).Then(clientv3.OpGet("key")).Commit()
	must(t, err)
	flow.observe("sent merged snapshot")
	must(t, writeMebibyte(ctx, m, "key"))
}
