package records

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// UserID tells a user from the others who have had the name. The zero value stands for a member.
type UserID struct {
	Name  string
	Since int64
}

// IDOf returns a user's id.
func IDOf(u *storagev1.User) UserID { return UserID{u.Name, admission.UserSince(u)} }

func makerID(m *storagev1.Maker) UserID { return UserID{m.Name, m.Since} }

// nearMakers is how far back a chain keeps revoked makers. Without a bound it would grow with each admin's successor.
const nearMakers = 32

// makersFor returns the makers of what the caller makes. The caller's own are among them, so that the chain outlasts
// a revocation of the caller. So are revoked ones, since a cascade can start from them.
func makersFor(tx *store.Tx) []*storagev1.Maker {
	caller := tx.Caller()
	if caller.Kind != admission.User {
		return []*storagev1.Maker{{}}
	}
	makers := []*storagev1.Maker{{Name: caller.Name, Since: caller.Since}}
	for _, m := range Users.Get(tx, caller.Name).GetMakers() {
		u := Users.Get(tx, m.Name)
		onRecord := u != nil && IDOf(u) == makerID(m)
		if m.Name != "" && makerID(m) != makerID(makers[0]) && (onRecord || len(makers) < nearMakers) {
			makers = append(makers, m)
		}
	}
	return makers
}

// AddUser stores a user whom the caller makes. One who replaces a record of that name is the same user, with a new key.
func AddUser(tx *store.Tx, u *storagev1.User) error {
	u.Makers, u.FirstCreateTime, u.FormerAdmin = makersFor(tx), 0, false
	if old := Users.Get(tx, u.Name); old != nil {
		u.FirstCreateTime, u.FormerAdmin = admission.UserSince(old), HasBeenAdmin(old)
	}
	if u.Scope != nil {
		if err := tx.UseFeature(node.Scopes); err != nil {
			return err
		}
	}
	return Users.Put(tx, u)
}

// HasBeenAdmin reports whether a user can have made others.
func HasBeenAdmin(u *storagev1.User) bool {
	return u.FormerAdmin || u.Role == storagev1.UserRole_USER_ROLE_ADMIN
}

// AddTicket stores a ticket that the caller makes.
func AddTicket(tx *store.Tx, t *storagev1.Ticket) error {
	maker := Users.Get(tx, tx.Caller().Name)
	t.Makers, t.MakerRole, t.MakerScope = makersFor(tx), maker.GetRole(), maker.GetScope()
	return Tickets.Put(tx, t)
}

// TicketMaker returns the rights that bind a ticket: its maker's, or the last that a revoked maker had. It returns the
// zero Caller if they are not known.
func TicketMaker(tx *store.Tx, t *storagev1.Ticket) admission.Caller {
	if u := Users.Get(tx, t.CreatedBy); u != nil {
		var key identity.Fingerprint
		copy(key[:], u.Key)
		if maker := tx.UserByKey(key); maker.Made(t) {
			return maker
		}
	}
	if t.MakerRole == storagev1.UserRole_USER_ROLE_UNSPECIFIED {
		return admission.Caller{}
	}
	return admission.UserCaller(&storagev1.User{Name: t.CreatedBy, Role: t.MakerRole, Scope: t.MakerScope})
}

// CopyRightsToTickets notes a user's rights in their live tickets, so that revoking the user gives no ticket back what
// an update took from it.
func CopyRightsToTickets(ctx context.Context, s *store.Store, u *storagev1.User) error {
	maker := admission.UserCaller(u)
	var changes []store.Change
	for _, listed := range Tickets.All(s) {
		if !maker.Made(listed) || !Live(listed, time.Now()) {
			continue
		}
		changes = append(changes, func(tx *store.Tx) error {
			t, latest := proto.CloneOf(Tickets.Get(tx, listed.Id)), Users.Get(tx, u.Name)
			if t == nil {
				return nil
			}
			if latest == nil || IDOf(latest) != IDOf(u) {
				latest = u
			}
			t.MakerRole, t.MakerScope = latest.Role, latest.Scope
			return Tickets.Put(tx, t)
		})
	}
	return s.WriteAll(ctx, store.TheCluster, changes)
}
