package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	viewerRole   = v1.UserRole_USER_ROLE_VIEWER
	operatorRole = v1.UserRole_USER_ROLE_OPERATOR
	adminRole    = v1.UserRole_USER_ROLE_ADMIN
)

func userNames(users []*v1.User) (names []string) {
	for _, u := range users {
		names = append(names, u.Name)
	}
	return names
}

func usersOf(t testing.TB, c *client.Client) []string {
	t.Helper()
	return userNames(is(c.Management().ListUsers(limit(t), &v1.ListUsersRequest{})).ok(t).Users)
}

func ticketsOf(t testing.TB, c *client.Client) (tickets []*v1.Ticket) {
	t.Helper()
	for _, part := range is(collect(c.Management().ListTickets(limit(t), &v1.ListTicketsRequest{}))).ok(t) {
		tickets = append(tickets, part.Tickets...)
	}
	return tickets
}

// madeBy has by add a user, and returns a client of theirs.
func madeBy(t testing.TB, c *curatortest.Cluster, by *client.Client, name string, role v1.UserRole) *client.Client {
	t.Helper()
	return c.Dial(addUser(t, c, by, &v1.AddUserRequest{Name: name, Role: role}))
}

// trimHistory returns once history says nothing of any user, and is kept again.
func trimHistory(t *testing.T, admin *client.Client) {
	t.Helper()
	ctx := limit(t)
	is(admin.Management().UpdateClusterConfig(ctx, &v1.UpdateClusterConfigRequest{
		Config: &v1.ClusterConfig{HistoryMaxAge: durationpb.New(time.Nanosecond)}, UpdateMask: mask("history_max_age"),
	})).ok(t)
	becomes(t, "history is trimmed", 0, func() int {
		parts, err := collect(admin.Management().ListEvents(ctx, &v1.ListEventsRequest{Kinds: []string{"user"}}))
		if err != nil || slices.ContainsFunc(parts, func(p *v1.ListEventsResponse) bool { return len(p.Events) > 0 }) {
			return 1
		}
		return 0
	})
	is(admin.Management().UpdateClusterConfig(ctx, &v1.UpdateClusterConfigRequest{UpdateMask: mask("history_max_age")})).ok(t)
}

func TestAScopeMustFitItsRole(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	allow := func(actions ...v1.UserAction) *v1.Scope { return &v1.Scope{Allow: actions} }
	for saying, req := range map[string]*v1.AddUserRequest{
		"an admin cannot":          {Role: adminRole, Scope: allow(mayLabel)},
		"can only allow backup":    {Role: viewerRole, Scope: allow(mayBackup, mayLabel)},
		"reads the whole fleet":    {Role: viewerRole, Scope: &v1.Scope{Selector: "team=a"}},
		"only a viewer":            {Role: operatorRole, Scope: allow(mayBackup)},
		"99 is not an action":      {Role: operatorRole, Scope: allow(99)},
		"is not an action; use":    {Role: operatorRole, Scope: allow(0)},
		"blank":                    {Role: operatorRole, Scope: &v1.Scope{Selector: " "}},
		"may have 1024":            {Role: operatorRole, Scope: &v1.Scope{Selector: strings.Repeat("a,", 600) + "a"}},
		"without the action":       {Role: operatorRole, Scope: &v1.Scope{Allow: []v1.UserAction{mayLabel}, OwnHolds: []string{"h"}}},
		"hold name \"a b\" is not": {Role: operatorRole, Scope: &v1.Scope{OwnHolds: []string{"a b"}}},
	} {
		req.Name, req.PublicKey = "ann", identity.NewKey().Public()
		is(m.AddUser(ctx, req)).refused(t, fault.Invalid, saying)
	}
	level := func() uint32 { return is(m.GetClusterInfo(ctx, &v1.GetClusterInfoRequest{})).ok(t).FeatureLevel }
	req := &v1.AddUserRequest{Name: "ann", Role: operatorRole, PublicKey: identity.NewKey().Public(), Scope: &v1.Scope{}}
	equal(t, nil, is(m.AddUser(ctx, req)).ok(t).User.Scope)
	equal(t, 1, level())
	req.Scope = allow(mayLabel)
	is(m.AddUser(ctx, req)).refused(t, fault.Taken, "already")

	can := func(user *client.Client) (actions []v1.UserAction) {
		for _, a := range []v1.UserAction{mayLabel, mayDelete, mayBackup} {
			if is(user.Management().CheckAccess(ctx, &v1.CheckAccessRequest{Action: a})).ok(t).Allowed {
				actions = append(actions, a)
			}
		}
		return actions
	}
	equal(t, []v1.UserAction{mayLabel}, can(c.Dial(scoped(t, c, "labeller", "", mayLabel))))
	equal(t, 2, level())
	equal(t, []v1.UserAction{mayBackup}, can(c.Dial(addUser(t, c, c.Admin(), &v1.AddUserRequest{Name: "nightly", Role: viewerRole, Scope: allow(mayBackup)}))))
	equal(t, nil, can(madeBy(t, c, c.Admin(), "viewer", viewerRole)))
	equal(t, []v1.UserAction{mayLabel, mayDelete}, can(madeBy(t, c, c.Admin(), "operator", operatorRole)))
	equal(t, []v1.UserAction{mayLabel, mayDelete, mayBackup}, can(c.Admin()))

	is(m.UpdateUser(ctx, &v1.UpdateUserRequest{Name: "labeller", Role: adminRole, UpdateMask: mask("role")})).refused(t, fault.Invalid, "an admin cannot")
	is(m.UpdateUser(ctx, &v1.UpdateUserRequest{Name: "admin", Role: operatorRole, UpdateMask: mask("role")})).refused(t, fault.WrongState, "last admin")
	is(m.UpdateUser(ctx, &v1.UpdateUserRequest{Name: "admin", Ttl: durationpb.New(time.Hour), UpdateMask: mask("ttl")})).refused(t, fault.WrongState, "last admin")
}

func TestAChangeOfRightsReachesOpenConnectionsOnEveryMember(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithMembers(2)), limit(t)
	config := c.User("ann", operatorRole)
	c.AddNode("b", team("b"))
	var ends []func() error
	for _, member := range c.Members() {
		conn := plain(t, config, member.Endpoint())
		watch := is(v1.NewCuratorServiceClient(conn).Watch(ctx, watchAll)).ok(t)
		is(watch.Recv()).ok(t)
		ends = append(ends, func() error { return is(collect(watch, nil)).err })

		m, write := v1.NewManagementServiceClient(conn), &v1.SetNodeLabelsRequest{Id: "b", Upsert: pairs("k", "v")}
		setScope(t, c, "ann", &v1.Scope{Selector: "team=a"})
		equal(t, false, is(m.CheckAccess(ctx, &v1.CheckAccessRequest{Action: mayLabel, Id: "b"})).ok(t).Allowed)
		is(m.SetNodeLabels(ctx, write)).refused(t, fault.Denied, "team=a")
		setScope(t, c, "ann", nil)
		is(m.SetNodeLabels(ctx, write)).ok(t)
	}
	// The streams were opened while the access had no end.
	is(c.Admin().Management().UpdateUser(ctx, &v1.UpdateUserRequest{Name: "ann", Ttl: durationpb.New(time.Second), UpdateMask: mask("ttl")})).ok(t)
	for _, end := range ends {
		is(0, end()).refused(t, fault.UnknownIdentity, "ended at")
	}
}

func TestACascadeTakesWhatThatUserMadeAndNothingElse(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	admin := c.Admin()
	revoke := func(req *v1.RevokeUserRequest) *v1.RevokeUserResponse {
		return is(admin.Management().RevokeUser(ctx, req)).ok(t)
	}
	decommission := func(by *client.Client, name string) {
		c.AddNode(name, nil)
		is(by.Management().DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: name})).ok(t)
	}
	earlier := madeBy(t, c, admin, "alice", adminRole)
	madeBy(t, c, earlier, "earlier-made", viewerRole)
	earlierTicket := ticket(t, earlier)
	decommission(earlier, "earlier")
	equal(t, []string{"earlier-made"}, userNames(revoke(&v1.RevokeUserRequest{Name: "alice"}).Users))

	// Access that has ended and is given again is the same user's.
	is(admin.Management().AddUser(ctx, &v1.AddUserRequest{Name: "alice", Role: adminRole, PublicKey: identity.NewKey().Public(), Ttl: durationpb.New(time.Nanosecond)})).ok(t)
	alice := madeBy(t, c, admin, "alice", adminRole)
	bob := madeBy(t, c, alice, "bob", adminRole)
	is(admin.Management().UpdateUser(ctx, &v1.UpdateUserRequest{Name: "alice", Ttl: durationpb.New(time.Nanosecond), UpdateMask: mask("ttl")})).ok(t)
	alice = madeBy(t, c, admin, "alice", adminRole)
	// A user in between who is gone hides nobody.
	between := madeBy(t, c, bob, "between", adminRole)
	carol := madeBy(t, c, between, "carol", operatorRole)
	tickets := []string{ticket(t, alice), ticket(t, between), ticket(t, carol)}
	is(alice.Management().CreateTicket(ctx, &v1.CreateTicketRequest{Ttl: durationpb.New(time.Nanosecond)})).ok(t)
	revoke(&v1.RevokeUserRequest{Name: "between"})
	decommission(carol, "doomed")

	// The records must be enough, since history is trimmed.
	trimHistory(t, admin)
	events := func(cursor string) (all []*v1.Event, next string) {
		for _, part := range is(collect(admin.Management().ListEvents(ctx, &v1.ListEventsRequest{Cursor: cursor, Kinds: []string{"user", "ticket"}}))).ok(t) {
			all, next = append(all, part.Events...), part.Cursor
		}
		return all, next
	}
	_, cursor := events("")

	plan := revoke(&v1.RevokeUserRequest{Name: "alice", Cascade: true, DryRun: true})
	equal(t, []string{"admin", "alice", "bob", "carol", "earlier-made"}, usersOf(t, admin))
	done := revoke(&v1.RevokeUserRequest{Name: "alice", Cascade: true})
	equal(t, plan, done)
	equal(t, []string{"bob", "carol"}, userNames(done.Users))
	equal(t, 3, len(done.Tickets))
	equal(t, nil, done.UnknownMaker)
	equal(t, []*v1.RevokeUserResponse_PendingDecommission{{NodeId: get(t, admin, "doomed").Id, NodeName: "doomed", RequestedBy: "carol"}}, done.Decommissions)
	equal(t, []string{"admin", "earlier-made"}, usersOf(t, admin))
	for _, encoded := range tickets {
		is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{Name: "late", Ticket: encoded})).refused(t, fault.BadTicket, "revoked")
	}

	var gone []string
	after, _ := events(cursor)
	for _, e := range after {
		equal(t, after[0].Position.Page, e.Position.Page) // one transaction
		equal(t, len(e.Users) == 1, len(e.RevokedKey) > 0)
		for _, u := range e.Users {
			gone = append(gone, fmt.Sprint(u.Name, " ", u.Action))
		}
		for _, deleted := range e.Tickets {
			gone = append(gone, deleted.Action.String())
		}
	}
	equal(t, []string{"alice ACTION_DELETED", "bob ACTION_DELETED", "carol ACTION_DELETED", "ACTION_DELETED", "ACTION_DELETED", "ACTION_DELETED"}, gone)

	// The same again is about the last alice, who has left nothing.
	equal(t, nil, revoke(&v1.RevokeUserRequest{Name: "alice", Cascade: true}).Users)
	is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{Name: "late", Ticket: earlierTicket})).ok(t)
	is(admin.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "nobody", Cascade: true})).refused(t, fault.NotFound, "no user")
}

func TestACascadeTellsWhoMadeAUser(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	admin := c.Admin()
	revoke := func(name string) { is(admin.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: name})).ok(t) }
	expire := func(by *client.Client, name string) {
		is(by.Management().UpdateUser(ctx, &v1.UpdateUserRequest{Name: name, Ttl: durationpb.New(time.Nanosecond), UpdateMask: mask("ttl")})).ok(t)
	}
	editor := madeBy(t, c, admin, "editor", adminRole)
	madeBy(t, c, admin, "edited", operatorRole)
	between := madeBy(t, c, madeBy(t, c, admin, "gone", adminRole), "between", adminRole)
	trimHistory(t, admin)

	// An update is all that history has of this user.
	expire(editor, "edited")

	// The link is made after the first user has left, and then leaves too.
	revoke("gone")
	madeBy(t, c, between, "heir", adminRole)
	revoke("between")

	// Two users give each other new keys.
	first := madeBy(t, c, madeBy(t, c, admin, "founder", adminRole), "first", adminRole)
	revoke("founder")
	second := madeBy(t, c, first, "second", adminRole)
	expire(second, "first")
	madeBy(t, c, second, "first", adminRole)

	// Someone else gives a user the key with which they make another.
	madeBy(t, c, madeBy(t, c, admin, "sponsor", adminRole), "renewed", adminRole)
	expire(admin, "renewed")
	madeBy(t, c, madeBy(t, c, admin, "renewed", adminRole), "innocent", viewerRole)
	revoke("renewed")

	for name, want := range map[string][]string{"editor": nil, "gone": {"heir"}, "founder": {"first", "second"}, "sponsor": nil} {
		plan := is(admin.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: name, Cascade: true, DryRun: true})).ok(t)
		if got := userNames(plan.Users); !slices.Equal(got, want) {
			t.Errorf("a cascade from %s takes %v, want %v", name, got, want)
		}
	}
}

func TestCheckAccessKnowsThatMembersAreForAdmins(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := madeBy(t, c, c.Admin(), "operator", operatorRole).Management()
	id := is(c.Admin().ListNodes(ctx, &v1.ListNodesRequest{})).ok(t)[0].Id
	for action, err := range map[v1.UserAction]error{
		mayLabel:   is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: id, Upsert: pairs("k", "v")})).err,
		mayApprove: is(m.ApproveNode(ctx, &v1.ApproveNodeRequest{Id: id})).err,
		mayReplace: is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: id})).err,
		mayDelete:  is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: id, Force: true})).err,
	} {
		req := &v1.CheckAccessRequest{Action: action, Id: id}
		if reply := is(m.CheckAccess(ctx, req)).ok(t); reply.Allowed == (client.Reason(err) == fault.Denied) {
			t.Errorf("%v: the answer is {%v}, and the call gives %v", action, reply, err)
		}
		equal(t, true, is(c.Admin().Management().CheckAccess(ctx, req)).ok(t).Allowed)
	}
}

func TestACascadeKeepsTheLastAdminAndOutgrowsATransaction(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	is(c.Admin().Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "admin", Cascade: true})).refused(t, fault.WrongState, "last admin")
	older, caller := madeBy(t, c, c.Admin(), "older", adminRole), madeBy(t, c, c.Admin(), "caller", adminRole)
	var group errgroup.Group
	group.SetLimit(100)
	for range 1100 { // etcd takes 1,024 operations
		group.Go(func() error { return is(older.Management().CreateTicket(ctx, &v1.CreateTicketRequest{})).err })
	}
	must(t, group.Wait())

	done := is(caller.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "admin", Cascade: true})).ok(t)
	equal(t, "caller", done.KeptAdmin)
	equal(t, []string{"caller", "older"}, userNames(done.Users))
	equal(t, 1100, len(done.Tickets))
	equal(t, []string{"caller"}, usersOf(t, caller))
	equal(t, nil, ticketsOf(t, caller))

	// Whoever revokes themselves leaves the oldest.
	heir := madeBy(t, c, caller, "z-heir", adminRole)
	madeBy(t, c, caller, "younger", adminRole)
	equal(t, "z-heir", is(caller.Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "caller", Cascade: true})).ok(t).KeptAdmin)
	equal(t, []string{"z-heir"}, usersOf(t, heir))
}
