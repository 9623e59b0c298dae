package auth

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A write is let in for an admin, whose rights then shrink: in an earlier commit, or just before it in its own batch.
func TestAQueuedWriteObeysAChangeOfRights(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		key := identity.NewKey()
		admin, err := NewUser("ann", Admin, key.Public(), 0)
		st.Must(t, err)
		put := func(u *storagev1.User) store.Change {
			return func(tx *store.Tx) error { return records.Users.Put(tx, u) }
		}
		st.Write(t, s, st.Put("web", "team", "b"))
		label, relabel := &curatorv1.SetNodeLabelsRequest{}, st.Put("web", "team", "b", "k", "v")
		nothing := func(*store.Tx) error { return nil }
		for name, c := range map[string]struct {
			role    storagev1.UserRole
			scope   *storagev1.Scope
			request proto.Message
			change  store.Change
			want    fault.Reason
		}{
			"still enough":        {Operator, &storagev1.Scope{Selector: "team=b"}, label, relabel, fault.None},
			"another team":        {Operator, &storagev1.Scope{Selector: "team=a"}, label, relabel, fault.Denied},
			"another action":      {Operator, &storagev1.Scope{Allow: []int32{int32(curatorv1.UserAction_USER_ACTION_HOLD)}}, label, relabel, fault.Denied},
			"an unknown action":   {Operator, &storagev1.Scope{Allow: []int32{99}}, label, relabel, fault.Denied},
			"an unreadable scope": {Operator, &storagev1.Scope{Selector: "("}, label, relabel, fault.Denied},
			"a viewer":            {Viewer, nil, label, relabel, fault.Denied},
			"no longer an admin":  {Operator, nil, &curatorv1.AddUserRequest{}, nothing, fault.Denied},
			"a backup":            {Operator, nil, &curatorv1.BackupRequest{}, nothing, fault.Denied},
		} {
			st.Write(t, s, put(admin))
			request := Identify(s.Mirror, Origin{Key: key.Fingerprint()}).Request()
			request.Needs = Needs(c.request)
			shrunk := proto.CloneOf(admin)
			shrunk.Role, shrunk.Scope = c.role, c.scope
			errs := s.WriteEach(t.Context(), request, []store.Change{put(shrunk), c.change})
			st.Must(t, errs[0])
			for _, err := range []error{errs[1], s.Write(t.Context(), request, c.change)} {
				if fault.ReasonOf(err) != c.want || (err == nil) != (c.want == fault.None) {
					t.Errorf("%s: got %v, want %v", name, err, c.want)
				}
			}
		}
	})
}
