package replay

import (
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// userFate is what has become of a user since the backup.
type userFate struct {
	rights           *rights
	updated, revoked bool
}

// add takes any change but an update for a revocation. If the name was taken again, the backup's user is gone too.
func (f *userFate) add(change nodeview.UserChange) {
	if u := parseRights(change.Rights); u != nil {
		f.rights.narrow(u)
		f.updated = true
	} else {
		f.revoked = true
	}
}

// applyUsers reports whether it has narrowed anyone's rights.
func (r *Replay) applyUsers() (narrowed bool) {
	hasAdmin := false
	for _, before := range records.Users.All(r.backup) {
		fate, after := r.users[before.Name], before
		if fate.updated {
			after = fate.rights.give(before)
		}
		// A user who is revoked is narrowed too, since their last rights go on binding their tickets.
		if !proto.Equal(before, after) {
			narrowed = true
			r.narrowUser(before, after)
		}
		if fate.revoked {
			records.Users.Remove(r.backup, before.Name)
			r.record(store.Effects{Records: []store.RecordEdit{records.Users.Edit(before.Name, after, nil)}}, "user %s: revoked", before.Name)
			continue
		}
		hasAdmin = hasAdmin || after.Role == auth.Admin && after.ExpireTime == 0
	}
	// To spare the last admin could spare a thief, and the data folder is a way in that no event can close.
	if !hasAdmin {
		r.warnf("No admin is left whose access does not end. Once the member runs, make one with curatord admin-config.")
	}
	return narrowed
}

func (r *Replay) narrowUser(before, after *storagev1.User) {
	records.Users.Add(r.backup, after)
	maker := admission.UserCaller(after)
	for _, t := range r.tickets {
		if t != nil && maker.Made(t) {
			t.MakerRole, t.MakerScope = after.Role, after.Scope
		}
	}
	edit := records.Users.Edit(before.Name, before, after)
	r.record(store.Effects{Records: []store.RecordEdit{edit}}, "user %s: narrowed to %s", before.Name, edit.After)
}
