package records_test

import (
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// These records are as a leader of feature level 1 writes them, and history says nothing.
func TestWithoutMakersOrHistoryOnlyTicketsCanBeTold(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		alice := &storagev1.User{Name: "alice", CreateTime: 10}
		for _, u := range []*storagev1.User{alice, {Name: "bob", CreateTime: 20}} {
			st.Write(t, s, func(tx *store.Tx) error { return records.Users.Put(tx, u) })
		}
		for id, created := range map[string]int64{"earlier": 5, "hers": 15} {
			st.Write(t, s, func(tx *store.Tx) error {
				return records.Tickets.Put(tx, &storagev1.Ticket{Id: id, CreatedBy: "alice", CreateTime: created, ExpireTime: 100})
			})
		}
		d := records.Lineage{}.Descendants(s, map[records.UserID]bool{records.IDOf(alice): true}, time.Unix(0, 50))
		// The first of those with no known maker is the cluster's first admin.
		if len(d.Users) != 1 || len(d.Tickets) != 1 || d.Tickets[0].Id != "hers" || len(d.UnknownMaker) != 2 || d.UnknownMaker[1].Name != "bob" {
			t.Errorf("found %v", d)
		}
	})
}
