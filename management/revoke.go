package management

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) RevokeUser(ctx context.Context, req *curatorv1.RevokeUserRequest) (*curatorv1.RevokeUserResponse, error) {
	if err := auth.ValidateUserName(req.GetName()); err != nil {
		return nil, err
	}
	if req.GetCascade() {
		return s.revokeWithCascade(ctx, req)
	}
	user, err := store.Apply(ctx, s.store, requestFor(ctx, req), func(tx *store.Tx) (*storagev1.User, error) {
		user := records.Users.Get(tx, req.GetName())
		if user == nil {
			return nil, noSuchUser(req.GetName())
		}
		return user, cmp.Or(checkNotLastAdmin(tx, user.Name), records.Users.Delete(tx, user.Name))
	})
	if err != nil {
		return nil, err
	}
	// The revocation stands. If history cannot be read, the reply names the users whose maker is then not known.
	lineage, _ := history.ReadLineage(ctx, s.store)
	r := revocation{root: records.IDOf(user), wasAdmin: records.HasBeenAdmin(user)}
	return s.revokeResponse(r, lineage.Descendants(s.store, map[records.UserID]bool{r.root: true}, time.Now())), nil
}

// revocation is what a reply needs to know of the user who was named.
type revocation struct {
	root     records.UserID
	wasAdmin bool
	// keptAdmin is spared by a cascade.
	keptAdmin string
}

// revokeWithCascade needs one transaction, unless etcd takes none so large. Then each further one looks again, and so
// finds what has been made meanwhile.
func (s *service) revokeWithCascade(ctx context.Context, req *curatorv1.RevokeUserRequest) (*curatorv1.RevokeUserResponse, error) {
	if _, err := s.store.Sync(ctx); err != nil {
		return nil, err
	}
	lineage, err := history.ReadLineage(ctx, s.store)
	if err != nil {
		return nil, err
	}
	c, request := cascade{name: req.GetName(), lineage: lineage}, requestFor(ctx, req)
	var all records.Descendants
	for limit, started := maxCascadeStep, false; ; {
		step, err := store.Apply(ctx, s.store, request, func(tx *store.Tx) (cascadeStep, error) { return c.step(tx, limit) })
		switch {
		case fault.ReasonOf(err) == fault.Limit && limit > 1:
			limit /= 2
			continue
		case err != nil && started:
			return nil, failureOf([]error{nil, err})
		case err != nil:
			return nil, err
		}
		started, c.revocation, c.taken = true, step.revocation, step.found.IDs
		all.IDs, all.UnknownMaker = step.found.IDs, step.found.UnknownMaker
		all.Users, all.Tickets = append(all.Users, step.found.Users...), append(all.Tickets, step.found.Tickets...)
		if step.last || request.DryRun {
			return s.revokeResponse(c.revocation, all), nil
		}
	}
}

// maxCascadeStep is more records than any etcd takes in one transaction.
const maxCascadeStep = 1 << 14

// cascade is a revocation between two of its transactions.
type cascade struct {
	revocation
	name    string
	lineage records.Lineage
	// taken has the users that earlier steps found. It is nil before the first.
	taken map[records.UserID]bool
}

type cascadeStep struct {
	revocation
	found records.Descendants
	last  bool
}

// step revokes at most limit users and tickets.
func (c cascade) step(tx *store.Tx, limit int) (cascadeStep, error) {
	if c.taken == nil {
		if err := c.findRoot(tx); err != nil {
			return cascadeStep{}, err
		}
		c.taken = map[records.UserID]bool{c.root: true}
	}
	found := c.lineage.Descendants(tx, c.taken, tx.Now())
	c.keptAdmin = c.adminToKeep(tx, found)

	// Admins go first, since they can make more. The caller goes last, to be able to finish.
	var admins, others, caller []store.Change
	for _, u := range found.Users {
		revoke := func(tx *store.Tx) error { return records.Users.Delete(tx, u.Name) }
		switch {
		case u.Name == c.keptAdmin:
		case u.Name == tx.Caller().Name:
			caller = append(caller, revoke)
		case u.Role == auth.Admin:
			admins = append(admins, revoke)
		default:
			others = append(others, revoke)
		}
	}
	for _, t := range found.Tickets {
		others = append(others, func(tx *store.Tx) error { return records.Tickets.Delete(tx, t.Id) })
	}
	changes := slices.Concat(admins, others, caller)
	for _, revoke := range changes[:min(limit, len(changes))] {
		if err := revoke(tx); err != nil {
			return cascadeStep{}, err
		}
	}
	return cascadeStep{revocation: c.revocation, found: found, last: len(changes) <= limit}, nil
}

// findRoot finds the user who has the name, or else the last to have had it.
func (c *cascade) findRoot(tx *store.Tx) error {
	if u := records.Users.Get(tx, c.name); u != nil {
		c.root, c.wasAdmin = records.IDOf(u), records.HasBeenAdmin(u)
		return checkNotLastAdmin(tx, c.name)
	}
	id, revoked := c.lineage.LastRevoked[c.name]
	if !revoked {
		return noSuchUser(c.name)
	}
	c.root, c.wasAdmin = id, true // for all that is known
	return nil
}

// adminToKeep returns "" if a lasting admin is left anyway. Otherwise it picks the caller, or else the oldest.
func (c cascade) adminToKeep(tx *store.Tx, found records.Descendants) string {
	var oldest *storagev1.User
	callerLasts := false
	for _, u := range records.Users.All(tx) {
		switch id := records.IDOf(u); {
		case !lastingAdmin(u) || id == c.root:
		case !found.IDs[id]:
			return ""
		case u.Name == tx.Caller().Name:
			callerLasts = true
		case oldest == nil || u.CreateTime < oldest.CreateTime:
			oldest = u
		}
	}
	if callerLasts {
		return tx.Caller().Name
	}
	return oldest.GetName()
}

// revokeResponse lists each user and ticket once, however many steps have found it.
func (s *service) revokeResponse(r revocation, found records.Descendants) *curatorv1.RevokeUserResponse {
	reply := &curatorv1.RevokeUserResponse{KeptAdmin: r.keptAdmin, Complete: true}
	for _, u := range distinct(found.Users, (*storagev1.User).GetName) {
		if records.IDOf(u) != r.root {
			reply.Users = append(reply.Users, userProto(u))
		}
	}
	for _, t := range distinct(found.Tickets, (*storagev1.Ticket).GetId) {
		listed := ticketProto(t)
		listed.Labels = nil
		reply.Tickets = append(reply.Tickets, listed)
	}
	for _, u := range found.UnknownMaker {
		if r.wasAdmin && u.CreateTime > r.root.Since {
			reply.UnknownMaker = append(reply.UnknownMaker, u.Name)
		}
	}
	reply.Decommissions = s.pendingDecommissions(found.IDs)
	return reply
}

// distinct sorts a list by a key, and keeps one item for each.
func distinct[Item any](items []Item, key func(Item) string) []Item {
	slices.SortFunc(items, func(a, b Item) int { return cmp.Compare(key(a), key(b)) })
	return slices.CompactFunc(items, func(a, b Item) bool { return key(a) == key(b) })
}

// pendingDecommissions returns those that the users asked for. A request has only a name, so its time must tell whose it is.
func (s *service) pendingDecommissions(users map[records.UserID]bool) (pending []*curatorv1.RevokeUserResponse_PendingDecommission) {
	since := map[string]int64{}
	for id := range users {
		if earlier, found := since[id.Name]; !found || id.Since < earlier {
			since[id.Name] = id.Since
		}
	}
	for _, n := range s.store.Disrupted() {
		by, at := n.Decommission.GetRequestedBy(), n.Decommission.GetRequestTime()
		holder := records.Users.Get(s.store, by)
		successors := holder != nil && !users[records.IDOf(holder)] && at >= records.IDOf(holder).Since
		if from, theirs := since[by]; theirs && at >= from && !successors && n.WipePending() {
			pending = append(pending, &curatorv1.RevokeUserResponse_PendingDecommission{NodeId: n.Id, NodeName: n.Name, RequestedBy: by})
		}
	}
	return distinct(pending, (*curatorv1.RevokeUserResponse_PendingDecommission).GetNodeName)
}
