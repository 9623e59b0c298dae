package store_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

func history(t *testing.T, s *store.Store, ref string, since time.Time) (lines []string) {
	st.Must(t, s.History(t.Context(), ref, since, func(_ time.Time, e *storagev1.HistoryPage_Entry) bool {
		for _, c := range e.Changes {
			lines = append(lines, fmt.Sprintf("%s %s %s>%s", c.Kind, c.Key, c.OldValue, c.NewValue))
		}
		return true
	}))
	return lines
}

func TestHistoryOutlivesItsNodeAndSharesItsCommit(t *testing.T) {
	leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		st.Write(t, s, st.Put("a", "k", "1"), st.Put("aa"))
		id, between := s.Node("a").Id, time.Now()
		st.Write(t, s, st.Put("a", "k", "2"), st.Delete("a"))

		want := []string{"state  UP>", "label k 2>", "label k 1>2", "state  >UP", "label k >1"}
		if diff := cmp.Diff(want, history(t, s, "a", time.Time{})) + cmp.Diff(want, history(t, s, id, time.Time{})) +
			cmp.Diff(want[:3], history(t, s, "", between)); diff != "" {
			t.Error(diff)
		}
		pages, err := etcd.Client.Get(t.Context(), etcd.Prefix+"history/", clientv3.WithPrefix())
		if st.Must(t, err); pages.Kvs[len(pages.Kvs)-1].ModRevision != s.Revision() {
			t.Error("the last page has a commit of its own")
		}
	})
}

func TestHistoryIsBoundedBySizeAndByAge(t *testing.T) {
	leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		trimTo := func(bytes int64, age time.Duration) (pages int64) {
			st.Write(t, s, func(tx *store.Tx) error {
				config := proto.CloneOf(tx.Cluster().Config)
				config.HistoryMaxBytes, config.HistoryMaxAge = bytes, int64(age)
				return tx.Configure(config)
			})
			st.Must(t, s.TrimHistory(t.Context()))
			reply, err := etcd.Client.Get(t.Context(), etcd.Prefix+"history/", clientv3.WithPrefix(), clientv3.WithCountOnly())
			st.Must(t, err)
			return reply.Count
		}
		for i := range 300 {
			st.Write(t, s, st.Put("a", "k", fmt.Sprint(i)))
		}
		if pages := trimTo(1<<20, time.Hour); pages != 302 || len(history(t, s, "a", time.Time{})) != 301 {
			t.Errorf("%d pages are left within the bounds", pages)
		}
		if pages := trimTo(6000, time.Hour); pages != 10 || !slices.Contains(history(t, s, "a", time.Time{}), "label k 298>299") {
			t.Errorf("%d pages are left in 6000 bytes", pages)
		}
		if pages := trimTo(6000, time.Nanosecond); pages != 0 {
			t.Errorf("%d old pages are left", pages)
		}
	})
}
