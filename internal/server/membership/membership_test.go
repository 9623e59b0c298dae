package membership

import (
	"log/slog"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Each write here is the first of two steps, as a leader that crashed would leave it.
func TestEtcdFollowsTheRecordsAfterACrashBetweenTheTwo(t *testing.T) {
	etcd := consensustest.Embedded(t)
	s := st.Found(t, etcd)
	st.Run(t, s)
	st.Lead(t, s, etcd)
	addresses := func() map[string]bool {
		peers, err := etcd.Members.Peers(t.Context())
		st.Must(t, err)
		found := map[string]bool{}
		for _, p := range peers {
			found[p.Address] = p.Self
		}
		return found
	}
	edit := func(name string, change func(*node.Node) error) {
		var admin store.Request
		admin.Caller, admin.QuorumChecked = admission.Caller{Kind: admission.User, Role: auth.Admin}, true
		st.Must(t, s.Write(t.Context(), admin, func(tx *store.Tx) error {
			_, n := tx.EditNamed(name)
			return change(n)
		}))
	}
	first, second := testenv.FreeAddr(t), testenv.FreeAddr(t)
	st.Must(t, etcd.Members.AddLearner(t.Context(), first))
	for address, self := range addresses() {
		edit(map[bool]string{true: "leader", false: "other"}[self], func(n *node.Node) error {
			return n.MakeFirstMember(identity.NewKey().Fingerprint(), &storagev1.Node_Member{PeerAddress: address})
		})
	}
	m := New(s.Node("leader").Id, s, etcd, nil, &peer.Contacts{}, slog.New(slog.DiscardHandler))
	expect := func(want string) {
		t.Helper()
		st.Must(t, m.Reconcile(t.Context()))
		other := ""
		for address, self := range addresses() {
			if !self {
				other += address
			}
		}
		if other != want || s.Node("other").Member.MovedFrom != "" {
			t.Fatalf("etcd has %q, want %q; the record has %v", other, want, s.Node("other").Member)
		}
	}

	expect(first)
	edit("other", func(n *node.Node) error { n.Member.MovedFrom, n.Member.PeerAddress = first, second; return nil })
	expect(second)
	edit("other", func(n *node.Node) error { n.RemoveRole(node.ConsensusMember); return nil })
	expect("")
}
