package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	mayLabel        = v1.UserAction_USER_ACTION_LABEL
	mayAnnotate     = v1.UserAction_USER_ACTION_ANNOTATE
	mayCapacity     = v1.UserAction_USER_ACTION_CAPACITY
	mayRole         = v1.UserAction_USER_ACTION_ROLE
	mayHold         = v1.UserAction_USER_ACTION_HOLD
	mayMaintain     = v1.UserAction_USER_ACTION_MAINTAIN
	mayApprove      = v1.UserAction_USER_ACTION_APPROVE
	mayTicket       = v1.UserAction_USER_ACTION_TICKET
	mayImport       = v1.UserAction_USER_ACTION_IMPORT
	mayReplace      = v1.UserAction_USER_ACTION_REPLACE
	mayDelete       = v1.UserAction_USER_ACTION_DELETE
	mayDecommission = v1.UserAction_USER_ACTION_DECOMMISSION
	mayBackup       = v1.UserAction_USER_ACTION_BACKUP
)

// addUser has by add the user of a request, and returns their config.
func addUser(t testing.TB, c *curatortest.Cluster, by *client.Client, req *v1.AddUserRequest) client.Config {
	t.Helper()
	key := identity.NewKey()
	req.PublicKey = key.Public()
	is(by.Management().AddUser(limit(t), req)).ok(t)
	return withKey(c.AdminConfig(), key)
}

// scoped adds an operator with a scope.
func scoped(t testing.TB, c *curatortest.Cluster, name, selector string, allow ...v1.UserAction) client.Config {
	t.Helper()
	return addUser(t, c, c.Admin(), &v1.AddUserRequest{Name: name, Role: v1.UserRole_USER_ROLE_OPERATOR, Scope: &v1.Scope{Selector: selector, Allow: allow}})
}

func setScope(t testing.TB, c *curatortest.Cluster, name string, scope *v1.Scope) {
	t.Helper()
	is(c.Admin().Management().UpdateUser(limit(t), &v1.UpdateUserRequest{Name: name, Scope: scope, UpdateMask: mask("scope")})).ok(t)
}

func team(name string) map[string]string { return map[string]string{"team": name} }

func listing(name string, keysAndValues ...string) *v1.ImportMachinesRequest {
	return &v1.ImportMachinesRequest{Source: "sheet", Machines: []*v1.ImportMachinesRequest_Machine{{Name: name, Labels: pairs(keysAndValues...)}}}
}

// subject is a node of one team, which is UP, for a row of scopedWrites to prepare.
type subject struct {
	t          *testing.T
	c          *curatortest.Cluster
	admin      v1.ManagementServiceClient
	agent      v1.CuratorServiceClient
	name, team string
	// user will make the request.
	user v1.ManagementServiceClient
}

func (s subject) expected() string {
	is(s.admin.ImportMachines(limit(s.t), listing(s.name+"-listed", "team", s.team))).ok(s.t)
	return s.name + "-listed"
}

func (s subject) pending() string {
	encoded := s.c.Ticket(&v1.CreateTicketRequest{Roles: []v1.Role{workerRole}, Labels: pairs("team", s.team)})
	is(newMachine(s.t, s.c, "").Register(limit(s.t), &v1.RegisterRequest{Name: s.name + "-new", Ticket: encoded})).ok(s.t)
	return s.name + "-new"
}

func (s subject) requested() string {
	is(s.admin.DecommissionNode(limit(s.t), &v1.DecommissionNodeRequest{Id: s.name})).ok(s.t)
	return s.name
}

// inMaintenance also has the hold "own", which each user of the test counts as their own.
func (s subject) inMaintenance() string {
	is(s.admin.HoldNode(limit(s.t), &v1.HoldNodeRequest{Id: s.name, Hold: &v1.Hold{Name: "own", Owner: "controller"}})).ok(s.t)
	is(s.admin.StartMaintenance(limit(s.t), &v1.StartMaintenanceRequest{Id: s.name})).ok(s.t)
	becomes(s.t, "the drain begins", v1.MaintenancePhase_MAINTENANCE_PHASE_DRAINING, func() v1.MaintenancePhase {
		return get(s.t, s.c.Admin(), s.name).GetMaintenance().GetPhase()
	})
	return s.name
}

func (s subject) onOtherHardware() string {
	for _, serial := range []string{"board-1", "board-2"} {
		is(s.agent.ReportHardware(limit(s.t), &v1.ReportHardwareRequest{Hardware: &v1.Hardware{SystemSerial: serial}})).ok(s.t)
	}
	return s.name
}

// ticket is the user's own if the team is theirs.
func (s subject) ticket() string {
	maker := s.admin
	if s.team == "a" {
		maker = s.user
	}
	return is(maker.CreateTicket(limit(s.t), &v1.CreateTicketRequest{Labels: pairs("team", s.team)})).ok(s.t).Info.Id
}

// scopedWrites has, for each method of operators that a scope can allow, requests that really change something.
var scopedWrites = []struct {
	action  v1.UserAction
	request func(subject) proto.Message
}{
	{mayLabel, func(s subject) proto.Message { return &v1.SetNodeLabelsRequest{Id: s.name, Upsert: pairs("k", "v")} }},
	{mayLabel, func(s subject) proto.Message {
		return bySelector("host="+s.name, pairs("k", "v"))
	}},
	{mayLabel, func(s subject) proto.Message {
		return &v1.UpdateNodeRequest{Node: &v1.Node{Name: s.name}, UpdateMask: mask("labels.host")}
	}},
	{mayCapacity, func(s subject) proto.Message {
		return &v1.UpdateNodeRequest{Node: &v1.Node{Name: s.name, Capacity: []*v1.Capacity{{Name: "cpu", Quantity: "8"}}}, UpdateMask: mask("capacity")}
	}},
	{mayAnnotate, func(s subject) proto.Message {
		return &v1.AnnotateNodeRequest{Id: s.name, Upsert: []*v1.Annotation{{Key: "note", Value: "text"}}}
	}},
	{mayRole, func(s subject) proto.Message {
		return &v1.UpdateNodeRolesRequest{Id: s.name, Add: []v1.Role{workerRole}}
	}},
	{mayHold, func(s subject) proto.Message {
		return &v1.HoldNodeRequest{Id: s.requested(), Hold: &v1.Hold{Name: "h"}}
	}},
	{mayHold, func(s subject) proto.Message { return &v1.ReleaseNodeRequest{Id: s.inMaintenance(), Hold: "own"} }},
	{mayHold, func(s subject) proto.Message {
		return &v1.ReportDrainRequest{Id: s.inMaintenance(), Hold: "own", Done: true}
	}},
	{mayMaintain, func(s subject) proto.Message { return &v1.StartMaintenanceRequest{Id: s.name} }},
	{mayMaintain, func(s subject) proto.Message {
		is(s.agent.UpdateStatus(limit(s.t), &v1.UpdateStatusRequest{Status: &v1.NodeStatus{ExternalAddress: "192.0.2.1", BootId: []byte(s.name), RebootHook: true}})).ok(s.t)
		return &v1.StartMaintenanceRequest{Id: s.name, Reboot: true}
	}},
	{mayMaintain, func(s subject) proto.Message { return &v1.EndMaintenanceRequest{Id: s.inMaintenance()} }},
	{mayApprove, func(s subject) proto.Message { return &v1.ApproveNodeRequest{Id: s.pending()} }},
	{mayApprove, func(s subject) proto.Message { return &v1.RejectNodeRequest{Id: s.pending()} }},
	{mayApprove, func(s subject) proto.Message {
		is(s.admin.ImportMachines(limit(s.t), listing(s.name+"-new", "team", s.team))).ok(s.t)
		return &v1.RejectNodeRequest{Id: s.pending()}
	}},
	{mayTicket, func(s subject) proto.Message { return &v1.CreateTicketRequest{Labels: pairs("team", s.team)} }},
	{mayTicket, func(s subject) proto.Message { return &v1.RevokeTicketRequest{Id: s.ticket()} }},
	{mayTicket, func(s subject) proto.Message { return &v1.ResumeTicketRequest{Id: s.ticket()} }},
	{mayImport, func(s subject) proto.Message { return listing(s.name+"-listed", "team", s.team) }},
	{mayImport, func(s subject) proto.Message { return listing(s.name, "team", "a", "rack", "r1") }},
	{mayImport, func(s subject) proto.Message {
		return &v1.PruneMachinesRequest{Source: "sheet", Ids: []string{s.expected()}}
	}},
	{mayImport, func(s subject) proto.Message { return &v1.RenameNodeRequest{Id: s.name, Name: s.name + "-renamed"} }},
	{mayImport, func(s subject) proto.Message {
		label(s.t, s.c.Admin(), s.name, "team", "a") // only the record that goes is the other team's
		return &v1.JoinNodesRequest{Id: s.name, Other: s.expected()}
	}},
	{mayReplace, func(s subject) proto.Message { return &v1.ReplaceNodeRequest{Id: s.onOtherHardware()} }},
	{mayReplace, func(s subject) proto.Message { return &v1.RequestKeyRotationRequest{Id: s.name} }},
	{mayReplace, func(s subject) proto.Message { return &v1.AcceptHardwareRequest{Id: s.onOtherHardware()} }},
	{mayDelete, func(s subject) proto.Message {
		is(s.admin.ReplaceNode(limit(s.t), &v1.ReplaceNodeRequest{Id: s.name})).ok(s.t) // its ticket goes too
		return &v1.DeleteNodeRequest{Id: s.name, Force: true}
	}},
	{mayDecommission, func(s subject) proto.Message { return &v1.DecommissionNodeRequest{Id: s.name} }},
	{mayDecommission, func(s subject) proto.Message {
		is(s.admin.UpdateNodeRoles(limit(s.t), &v1.UpdateNodeRolesRequest{Id: s.name, Add: []v1.Role{workerRole}})).ok(s.t)
		is(s.admin.StartMaintenance(limit(s.t), &v1.StartMaintenanceRequest{Id: s.name})).ok(s.t)
		return &v1.DecommissionNodeRequest{Id: s.name, Force: true}
	}},
	{mayDecommission, func(s subject) proto.Message { return &v1.CancelDecommissionRequest{Id: s.requested()} }},
	{mayDecommission, func(s subject) proto.Message { return &v1.AttestNodeRequest{Id: s.requested(), Note: "shredded"} }},
}

// notForScopes are the methods of operators that no action covers.
var notForScopes = []protoreflect.Name{"FreezeCluster"}

func TestEachWriteNeedsItsActionAndANodeInScope(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	// With a budget, each request has the cluster's hold come and go.
	wide := &v1.Budget{Name: "wide", MaxWipes: atMost(100), Window: durationpb.New(time.Hour)}
	is(c.Admin().Management().SetBudget(ctx, &v1.SetBudgetRequest{Budget: wide})).ok(t)
	only, allBut := map[v1.UserAction]*grpc.ClientConn{}, map[v1.UserAction]*grpc.ClientConn{}
	dialScoped := func(name string, allow ...v1.UserAction) *grpc.ClientConn {
		scope := &v1.Scope{Selector: "team=a", Allow: allow}
		if slices.Contains(allow, mayHold) {
			scope.OwnHolds = []string{"own"}
		}
		return plain(t, addUser(t, c, c.Admin(), &v1.AddUserRequest{Name: name, Role: v1.UserRole_USER_ROLE_OPERATOR, Scope: scope}), c.Members()[0].Endpoint())
	}
	methods, covered := map[protoreflect.FullName]protoreflect.MethodDescriptor{}, slices.Clone(notForScopes)
	for _, m := range everyMethod() {
		methods[m.Input().FullName()] = m
	}
	for i, row := range scopedWrites {
		action := nodeview.ActionName(row.action)
		if only[row.action] == nil {
			only[row.action] = dialScoped("only-"+action, row.action)
			allBut[row.action] = dialScoped("no-"+action, slices.DeleteFunc(nodeview.Actions(), func(a v1.UserAction) bool { return a == row.action || a == mayBackup })...)
		}
		requestFor := func(team string) proto.Message {
			name := fmt.Sprint(team, i)
			n := c.AddNode(name, map[string]string{"team": team, "host": name})
			return row.request(subject{t, c, c.Admin().Management(), c.Dial(n.Config).Curator(), name, team, v1.NewManagementServiceClient(only[row.action])})
		}
		own, foreign := requestFor("a"), requestFor("b")
		m := methods[proto.MessageName(own)]
		covered = append(covered, m.Name())
		for _, err := range []error{invoke(ctx, allBut[row.action], m, own), invoke(ctx, only[row.action], m, foreign)} {
			if text := fmt.Sprint(err); client.Reason(err) != fault.Denied || !strings.Contains(text, "the action "+action) || !strings.Contains(text, "team=a") {
				t.Errorf("row %d, %s: got %v, want a refusal that names the action and the scope", i, m.Name(), err)
			}
		}
		if err := invoke(ctx, only[row.action], m, own); err != nil {
			t.Errorf("row %d, %s: %v", i, m.Name(), err)
		}
	}
	for _, m := range everyMethod() {
		if m.IsStreamingClient() {
			continue // which only carries the calls of other methods
		}
		if proto.GetExtension(m.Options(), v1.E_Permission) == v1.Permission_PERMISSION_OPERATE && !slices.Contains(covered, m.Name()) {
			t.Errorf("decide which action %s needs: add it to auth.Needs and scopedWrites, or to notForScopes", m.Name())
		}
	}
}

func TestNobodyMovesANodeIntoOrOutOfTheirScope(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Dial(scoped(t, c, "ann", "team=a,!frozen")).Management()
	c.AddNode("a", map[string]string{"team": "a", "rack": "r1"})
	c.AddNode("b", map[string]string{"team": "b", "rack": "r1"})
	for _, req := range []*v1.ImportMachinesRequest{listing("a-listed", "team", "a"), listing("b-listed", "team", "b")} {
		req.Machines[0].ExternalId = req.Machines[0].Name
		is(c.Admin().Management().ImportMachines(ctx, req)).ok(t)
	}
	fleet := func() []*v1.Node { return is(c.Admin().ListNodes(ctx, &v1.ListNodesRequest{Selector: "team"})).ok(t) }
	before := fleet()

	bulk := func(selector string, upsert ...string) error {
		return is(collect(m.SetLabelsBySelector(ctx, bySelector(selector, pairs(upsert...))))).err
	}
	both, adopt, rename := listing("fresh", "team", "a"), listing("b-listed", "team", "a"), listing("mine", "team", "a")
	both.Machines = append(both.Machines, listing("other", "team", "b").Machines...)
	adopt.Source, adopt.TakeOver = "ann", true
	rename.Machines[0].ExternalId, rename.Machines[0].NodeId = "b-listed", get(t, c.Admin(), "b-listed").Id
	for what, err := range map[string]error{
		"into":                is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "b", Upsert: pairs("team", "a")})).err,
		"out of":              is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "a", Upsert: pairs("team", "b")})).err,
		"by a negative term":  is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "a", Upsert: pairs("frozen", "yes")})).err,
		"by replacing":        is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "a", Replace: true})).err,
		"by a mask":           is(m.UpdateNode(ctx, &v1.UpdateNodeRequest{Node: &v1.Node{Name: "a"}, UpdateMask: mask("labels")})).err,
		"a dry run":           is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "b", Upsert: pairs("k", "v"), DryRun: true})).err,
		"a change of nothing": is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "b", Delete: []string{"absent"}})).err,
		"a wrong state":       is(m.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "b-listed"})).err,
		"in bulk":             bulk("rack=r1", "k", "v"),
		"out of, in bulk":     bulk("team=a", "team", "b"),
		"half an import":      is(m.ImportMachines(ctx, both)).err,
		"out of, by import":   is(m.ImportMachines(ctx, listing("a-listed", "team", "b"))).err,
		"an adoption":         is(m.ImportMachines(ctx, adopt)).err,
		"a rename by import":  is(m.ImportMachines(ctx, rename)).err,
		"half a pruning":      is(m.PruneMachines(ctx, &v1.PruneMachinesRequest{Source: "sheet", Ids: []string{"a-listed", "b-listed"}})).err,
		"only a mark":         is(m.PruneMachines(ctx, &v1.PruneMachinesRequest{Source: "sheet", Ids: []string{"b-listed"}, OnlyMark: true})).err,
	} {
		if client.Reason(err) != fault.Denied || !strings.Contains(err.Error(), "team=a,!frozen") {
			t.Errorf("%s: %v", what, err)
		}
	}
	equal(t, before, fleet())
	is(m.GetNode(ctx, &v1.GetNodeRequest{Id: "b"})).ok(t)
}

func TestNoActionDoesTheWorkOfAnother(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	admin, m := c.Admin().Management(), c.Dial(scoped(t, c, "importer", "", mayImport, mayTicket, mayReplace, mayCapacity)).Management()
	s := subject{t: t, c: c, admin: admin, name: "a", agent: c.Dial(c.AddNode("a", nil).Config).Curator()}
	label(t, c.Admin(), "a", "rack", "r1")
	takeOver := listing("a", "rack", "r2")
	takeOver.TakeOver = true
	s.onOtherHardware()
	s.requested()

	writes := map[v1.UserAction]func() error{
		mayLabel: func() error { return is(m.ImportMachines(ctx, takeOver)).err },
		mayRole: func() error {
			return is(m.CreateTicket(ctx, &v1.CreateTicketRequest{Roles: []v1.Role{workerRole}})).err
		},
		mayApprove:      func() error { return is(m.CreateTicket(ctx, &v1.CreateTicketRequest{AutoApprove: true})).err },
		mayDecommission: func() error { return is(m.AcceptHardware(ctx, &v1.AcceptHardwareRequest{Id: "a"})).err },
	}
	for needed, write := range writes {
		is(0, write()).refused(t, fault.Denied, "the action "+nodeview.ActionName(needed))
	}
	is(m.UpdateNode(ctx, &v1.UpdateNodeRequest{Node: &v1.Node{Name: "a"}, UpdateMask: mask("capacity", "labels.rack")})).refused(t, fault.Denied, "the action label")
	for needed, write := range writes {
		setScope(t, c, "importer", &v1.Scope{Allow: []v1.UserAction{mayImport, mayTicket, mayReplace, needed}})
		must(t, write())
	}
}

func TestAScopedUserLeavesOtherPeoplesHoldsAlone(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	admin, m := c.Admin().Management(), c.Dial(scoped(t, c, "ann", "team=a")).Management()
	hold := func(by v1.ManagementServiceClient, id string, h *v1.Hold) error {
		return is(by.HoldNode(ctx, &v1.HoldNodeRequest{Id: id, Hold: h})).err
	}
	release := func(id, name string) error {
		return is(m.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: id, Hold: name, Owner: "controller"})).err
	}
	c.AddNode("held", team("a"))
	c.AddNode("queued", team("a"))
	doubted := c.Dial(c.AddNode("doubted", team("a")).Config).Curator()
	is(doubted.ReportRollback(ctx, &v1.ReportRollbackRequest{RollbackId: "r", Sign: v1.RollbackSign_ROLLBACK_SIGN_OLDER_VERSION})).ok(t)
	subject{t: t, c: c, admin: admin, name: "held"}.inMaintenance()
	// The cluster's hold "budget" displaces an operator's of that name.
	must(t, hold(admin, "queued", &v1.Hold{Name: "budget"}))
	is(admin.FreezeCluster(ctx, &v1.FreezeClusterRequest{Reason: "test"})).ok(t)
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "queued"})).ok(t)

	for what, err := range map[string]error{
		"a release in the owner's name": release("held", "own"),
		"another reason":                hold(m, "held", &v1.Hold{Name: "own", Reason: "mine"}),
		"the same again":                hold(m, "held", &v1.Hold{Name: "own", Owner: "controller"}),
		"a report of its drain":         is(m.ReportDrain(ctx, &v1.ReportDrainRequest{Id: "held", Hold: "own", Done: true})).err,
		"a forced deletion":             is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "held", Force: true})).err,
		"the cluster's":                 release("doubted", "rolled-back"),
		"a reason for the cluster's":    hold(m, "doubted", &v1.Hold{Name: "rolled-back"}),
		"a replacement":                 is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "doubted"})).err,
		"the hold budget":               release("queued", "budget"),
		"a displaced one":               is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "queued", Force: true})).err,
	} {
		if client.Reason(err) != fault.Denied || !strings.Contains(err.Error(), "hold") {
			t.Errorf("%s: %v", what, err)
		}
	}
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "held", Force: true})).refused(t, fault.Held, "own")
	equal(t, "admin", is(m.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "queued"})).ok(t).Node.Holds[0].PlacedBy)

	must(t, hold(m, "held", &v1.Hold{Name: "mine"}))
	must(t, release("held", "mine"))
	// Whoever places the same hold again relies on it too.
	must(t, hold(m, "held", &v1.Hold{Name: "mine"}))
	must(t, hold(admin, "held", &v1.Hold{Name: "mine"}))
	is(0, release("held", "mine")).refused(t, fault.Denied, "admin's")

	setScope(t, c, "ann", &v1.Scope{Selector: "team=a", OwnHolds: []string{"own", "rolled-back"}})
	must(t, release("held", "own"))
	is(0, release("doubted", "rolled-back")).refused(t, fault.Denied, "the cluster placed")
}

func TestATicketIsBoundByItsMakersRights(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	admin, m := c.Admin().Management(), c.Dial(c.User("ann", v1.UserRole_USER_ROLE_OPERATOR)).Management()
	enrol := func(encoded, name string, own ...string) result[*v1.RegisterResponse] {
		return is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{Name: name, Ticket: encoded, Labels: pairs(own...)}))
	}
	create := func(req *v1.CreateTicketRequest) string { return is(m.CreateTicket(ctx, req)).ok(t).Ticket }
	c.AddNode("old-b", team("b"))
	c.AddNode("old-a", team("a"))
	is(admin.ImportMachines(ctx, listing("listed-b", "team", "b"))).ok(t)
	is(admin.ImportMachines(ctx, listing("unlabelled"))).ok(t)
	is(admin.ImportMachines(ctx, listing("listed-a", "team", "a"))).ok(t)
	forA, forB := create(&v1.CreateTicketRequest{Labels: pairs("team", "a")}), create(&v1.CreateTicketRequest{Labels: pairs("team", "b")})
	approving := create(&v1.CreateTicketRequest{Labels: pairs("team", "a"), AutoApprove: true})
	replacing := is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "old-b"})).ok(t).Ticket

	setScope(t, c, "ann", &v1.Scope{Selector: "team=a,!frozen", Allow: []v1.UserAction{mayTicket, mayReplace}})
	is(m.CreateTicket(ctx, &v1.CreateTicketRequest{})).refused(t, fault.Denied, "labels do not match")
	enrol(is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "old-a"})).ok(t).Ticket, "old-a").ok(t)
	enrol(forA, "listed-a").ok(t)
	bound := func(fresh string) {
		t.Helper()
		enrol(forB, fresh).refused(t, fault.BadTicket, "labels do not match")
		enrol(approving, fresh).refused(t, fault.BadTicket, "the action approve")
		enrol(replacing, "old-b").refused(t, fault.BadTicket, "the action replace on old-b")
		enrol(forA, "listed-b").refused(t, fault.BadTicket, "the action ticket on listed-b")
		enrol(forA, "unlabelled").refused(t, fault.BadTicket, "the action ticket on unlabelled")
		enrol(forA, fresh, "frozen", "yes").refused(t, fault.BadTicket, "team=a,!frozen")
		equal(t, []string{"team"}, enrol(forA, fresh, "team", "b").ok(t).OverriddenLabels)
	}
	bound("first")
	// Neither the maker's leaving nor a successor with more rights widens a ticket.
	is(admin.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "ann"})).ok(t)
	successor := c.Dial(scoped(t, c, "ann", "team")).Management()
	bound("second")
	is(successor.RevokeTicket(ctx, &v1.RevokeTicketRequest{Id: forA})).refused(t, fault.Denied, "another user")

	forMember := ticket(t, c.Dial(c.User("bob", v1.UserRole_USER_ROLE_ADMIN)), memberRole)
	is(admin.UpdateUser(ctx, &v1.UpdateUserRequest{Name: "bob", Role: v1.UserRole_USER_ROLE_OPERATOR, UpdateMask: mask("role")})).ok(t)
	is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{Name: "m", Ticket: forMember, Member: idleMember(t)})).refused(t, fault.BadTicket, "only an admin")
}
