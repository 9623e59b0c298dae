package records

import (
	"maps"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Lineage is who made what, as far as history tells. It stands in where a record names no makers. The zero value
// knows nothing.
type Lineage struct {
	UserMakers   map[UserID]UserID
	TicketMakers map[string]UserID
	// LastRevoked has the user who was last revoked under each name.
	LastRevoked map[string]UserID
}

// Descendants is what some users made, directly or through others.
type Descendants struct {
	// IDs has those users and all whom they made, on record or not.
	IDs map[UserID]bool
	// Users are those on record, by name, the first users included.
	Users []*storagev1.User
	// Tickets are their live tickets.
	Tickets []*storagev1.Ticket
	// UnknownMaker has the other users of whom neither the record nor history says who made them.
	UnknownMaker []*storagev1.User
}

// Descendants finds what the users in roots made.
func (l Lineage) Descendants(from store.Reader, roots map[UserID]bool, now time.Time) Descendants {
	users := Users.All(from)
	d := Descendants{IDs: reachable(roots, l.madeBy(users))}
	for _, u := range users {
		if _, told := l.UserMakers[IDOf(u)]; d.IDs[IDOf(u)] {
			d.Users = append(d.Users, u)
		} else if !told && len(u.Makers) == 0 {
			d.UnknownMaker = append(d.UnknownMaker, u)
		}
	}
	for _, t := range Tickets.All(from) {
		if Live(t, now) && slices.ContainsFunc(l.ticketMakers(from, t), func(id UserID) bool { return d.IDs[id] }) {
			d.Tickets = append(d.Tickets, t)
		}
	}
	return d
}

// madeBy returns the users whom each user made.
func (l Lineage) madeBy(users []*storagev1.User) map[UserID][]UserID {
	made := map[UserID][]UserID{}
	for _, u := range users {
		for _, m := range u.Makers {
			made[makerID(m)] = append(made[makerID(m)], IDOf(u))
		}
	}
	for id, maker := range l.UserMakers {
		made[maker] = append(made[maker], id)
	}
	return made
}

func reachable(roots map[UserID]bool, made map[UserID][]UserID) map[UserID]bool {
	found := maps.Clone(roots)
	for queue := slices.Collect(maps.Keys(roots)); len(queue) > 0; queue = queue[1:] {
		for _, id := range made[queue[0]] {
			if !found[id] {
				found[id], queue = true, append(queue, id)
			}
		}
	}
	return found
}

func (l Lineage) ticketMakers(from store.Reader, t *storagev1.Ticket) (ids []UserID) {
	for _, m := range t.Makers {
		ids = append(ids, makerID(m))
	}
	if id, told := l.TicketMakers[t.Id]; told {
		ids = append(ids, id)
	}
	if len(ids) > 0 {
		return ids
	}
	// History has lost the entry, so the name and the time must tell.
	id := l.LastRevoked[t.CreatedBy]
	if u := Users.Get(from, t.CreatedBy); u != nil {
		id = IDOf(u)
	}
	if id.Since > 0 && (admission.Caller{Name: id.Name, Since: id.Since}).Made(t) {
		return []UserID{id}
	}
	return nil
}
