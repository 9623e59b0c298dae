package integration

import (
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func atMost(n uint32) *v1.BudgetLimit { return &v1.BudgetLimit{Count: n} }

func (l *lone) setBudget(b *v1.Budget) {
	b.Name = "test"
	is(l.SetBudget(limit(l.t), &v1.SetBudgetRequest{Budget: b})).ok(l.t)
}

func (l *lone) operator() v1.ManagementServiceClient {
	config, key := l.adminConfig, identity.NewKey()
	added := is(l.AddUser(limit(l.t), &v1.AddUserRequest{Name: "oncall", Role: v1.UserRole_USER_ROLE_OPERATOR, PublicKey: key.Public()})).ok(l.t)
	config.Certificate, config.Key = added.CertificatePem, string(key.PEM())
	return dial(l.t, config).Management()
}

// awaitWait returns once the node has the hold "budget" for that cause.
func (l *lone) awaitWait(name string, cause v1.Wait_Cause) {
	l.t.Helper()
	becomes(l.t, name+" waits", cause.String(), func() string {
		for _, w := range is(l.Forecast(limit(l.t), &v1.ForecastRequest{Ids: []string{name}})).ok(l.t).Waits {
			if w.Reason == nodeview.BudgetReason(get(l.t, l.admin, name)) {
				return w.Cause.String()
			}
		}
		return "nothing"
	})
}

func (l *lone) awaitState(name, want string) {
	l.t.Helper()
	becomes(l.t, name+" is "+want, want, func() string { return state(l.t, l.admin, name) })
}

func TestMaxWipesOutlastsDeletionsRestartsAndRestores(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	oncall := l.operator()
	l.setBudget(&v1.Budget{MaxWipes: atMost(2), Window: durationpb.New(time.Hour)})
	var wipes atomic.Int32
	for _, name := range []string{"a", "b", "c"} {
		keepRunning(t, l.machine(name, ticket(t, l.admin), &wipes))
		awaitHealthy(t, l.admin, name)
		is(oncall.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: name})).ok(t)
	}
	for _, name := range []string{"a", "b"} {
		l.awaitState(name, "DECOMMISSIONED")
		is(oncall.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: name})).ok(t)
	}
	d := l.enrol("d")
	spent := func() {
		t.Helper()
		is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "d", Force: true})).refused(t, fault.Policy, "the budget test")
		is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "d", Force: true})).refused(t, fault.Policy, "the budget test")
		is(l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "d"})).refused(t, fault.Policy, "the budget test")
		equal(t, uint32(2), is(l.ListBudgets(ctx, &v1.ListBudgetsRequest{})).ok(t).Budgets[0].Wipes.Used)
	}
	spent()
	l.restart(func(dir string) string { return dir })
	spent()
	l.awaitWait("c", v1.Wait_CAUSE_MAX_WIPES)
	equal(t, int32(2), wipes.Load())

	is(oncall.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "c", Hold: "budget"})).refused(t, fault.Denied, "admin")
	is(oncall.HoldNode(ctx, &v1.HoldNodeRequest{Id: "c", Hold: &v1.Hold{Name: "budget"}})).refused(t, fault.Invalid, "another name")
	backup := takeBackup(t, l.admin)
	is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "c", Hold: "budget"})).ok(t)
	l.awaitState("c", "DECOMMISSIONED")
	equal(t, int32(3), wipes.Load())

	l.restore(backup)
	spent()
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "d"})).ok(t)
	is(d.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.Held, "budget")
}

func TestAForcedDecommissionCountsOnceAndWaitsOutTheDelay(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	l.setBudget(&v1.Budget{MaxWipes: atMost(1), Window: durationpb.New(time.Hour), WipeDelay: durationpb.New(time.Hour)})
	a, _ := l.enrol("a"), l.enrol("b")
	force := func(name string) result[*v1.DecommissionNodeResponse] {
		return is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: name, Force: true}))
	}
	force("b").ok(t)
	force("a").refused(t, fault.Policy, "1 node to be wiped in 1h")
	equal(t, 0, len(is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "b"})).ok(t).Node.Holds))
	force("a").ok(t)
	is(a.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.Held, "budget")

	l.setBudget(&v1.Budget{MaxWipes: atMost(1), Window: durationpb.New(time.Hour)})
	becomes(t, "the agent begins", true, func() bool { return is(a.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).err == nil })
	equal(t, uint32(1), is(l.ListBudgets(ctx, &v1.ListBudgetsRequest{})).ok(t).Budgets[0].Wipes.Used)
}

func TestAFreezeStopsARequestThatWasMadeBeforeIt(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	oncall, a := l.operator(), l.enrol("a")
	l.enrol("b")
	is(oncall.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "a"})).ok(t)
	is(oncall.FreezeCluster(ctx, &v1.FreezeClusterRequest{})).refused(t, fault.Invalid, "reason")
	is(oncall.FreezeCluster(ctx, &v1.FreezeClusterRequest{Reason: "an incident"})).ok(t)
	is(a.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.Held, "an incident")
	is(oncall.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "b"})).ok(t)
	l.restart(func(dir string) string { return dir })
	l.awaitWait("a", v1.Wait_CAUSE_FROZEN)
	l.awaitWait("b", v1.Wait_CAUSE_FROZEN)
	is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "a", Hold: "budget"})).refused(t, fault.Policy, "an incident")

	equal(t, "oncall", is(l.UnfreezeCluster(ctx, &v1.UnfreezeClusterRequest{})).ok(t).Previous.FrozenBy)
	becomes(t, "the agent begins", true, func() bool { return is(a.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).err == nil })
	equal(t, "ACTIVE", nodeview.PhaseName(get(t, l.admin, "b").Maintenance.Phase))
}

func TestTheStandardPolicyProtectsMembersAndWantsACleanUp(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	var wipes atomic.Int32
	host := l.machine("host", ticket(t, l.admin), &wipes)
	host.HostRoot = l.config.HostRoot
	keepRunning(t, host)
	keepRunning(t, agent.Config{Name: "hookless", Ticket: ticket(t, l.admin), StateDir: t.TempDir(), HostRoot: testenv.HostRoot(t, "HOOKLESS")})
	awaitHealthy(t, l.admin, "host")
	awaitHealthy(t, l.admin, "hookless")
	is(l.ProtectCluster(ctx, &v1.ProtectClusterRequest{})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "host"})).refused(t, fault.Policy, "runs the member m")
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "host", Force: true})).refused(t, fault.Policy, "runs the member m")
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "hookless"})).refused(t, fault.Policy, "no clean-up hook")

	// An agent of the first release does not say whether it has a hook.
	old := l.enrol("old")
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "old"})).ok(t)
	l.awaitWait("old", v1.Wait_CAUSE_WIPE_DELAY)
	is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "old", Hold: "budget"})).ok(t)
	becomes(t, "the agent begins", true, func() bool { return is(old.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).err == nil })
	noHook := &v1.ReportCleanupRequest{Result: &v1.ReportCleanupRequest_Success{Success: v1.Cleanup_CLEANUP_NO_HOOK}}
	is(old.ReportCleanup(ctx, noHook)).refused(t, fault.Policy, "requires one")
	n := get(t, l.admin, "old")
	equal(t, "DECOMMISSIONING", nodeview.StateName(n.State))
	complains(t, errors.New(n.Decommission.LastError), "no clean-up hook")

	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "old", Force: true})).ok(t)
	is(old.ReportCleanup(ctx, noHook)).refused(t, fault.Policy, "write the machine off with node delete")
	is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "old"})).ok(t)
}

func TestAMaintenanceWaitsForEachControllerAndWipesNothing(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	web := l.enrol("web", workerRole)
	for _, hold := range []*v1.Hold{{Name: "lb", Owner: "balancer"}, {Name: "db", Owner: "database"}, {Name: "audit"}} {
		is(l.HoldNode(ctx, &v1.HoldNodeRequest{Id: "web", Hold: hold})).ok(t)
	}
	drained := func(hold string) result[*v1.ReportDrainResponse] {
		return is(l.ReportDrain(ctx, &v1.ReportDrainRequest{Id: "web", Hold: hold, Done: true}))
	}
	awaitPhase := func(want string) {
		t.Helper()
		becomes(t, "the phase", want, func() string { return nodeview.PhaseName(get(t, l.admin, "web").GetMaintenance().GetPhase()) })
	}
	drained("lb").refused(t, fault.WrongState, "still in service")
	for range 2 { // no report passes from one maintenance to the next
		is(l.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "web", Reason: "a disk", Duration: durationpb.New(time.Millisecond)})).ok(t)
		awaitPhase("DRAINING")
		drained("audit").refused(t, fault.WrongState, "with an owner")
		equal(t, "DRAINING", nodeview.PhaseName(drained("lb").ok(t).Node.Maintenance.Phase))
		drained("db").ok(t)
		awaitPhase("ACTIVE")
		becomes(t, "it is overdue", true, func() bool { return get(t, l.admin, "web").Maintenance.Overdue })
		is(web.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.WrongState, "no decommission")
		n := is(l.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: "web"})).ok(t).Node
		equal(t, nil, n.Maintenance)
		equal(t, []string{"UP", "kubernetes-worker"}, append([]string{nodeview.StateName(n.State)}, nodeview.RoleNames(n)...))
		equal(t, 3, len(n.Holds))
	}
}

func TestANodeThatIsDownInMaintenanceIsNotCountedAsTimedOut(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	l.config.MetricsListen = testenv.FreeAddr(t)
	l.restart(func(dir string) string { return dir })
	l.enrol("off")
	shows := func(lines ...string) {
		t.Helper()
		for _, line := range lines {
			becomes(t, line, true, func() bool {
				_, metrics := fetch(t, l.config, "/metrics")
				return strings.Contains(metrics, "\ncurator_"+line+"\n")
			})
		}
	}
	shows(`node_health{health="HEARTBEAT_TIMEOUT"} 1`)
	is(l.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "off"})).ok(t)
	shows(`node_health{health="HEARTBEAT_TIMEOUT"} 0`, `node_health{health="DOWN_IN_MAINTENANCE"} 1`, "maintenance_overdue_nodes 0")
	is(l.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "off", Duration: durationpb.New(time.Millisecond)})).ok(t)
	shows("maintenance_overdue_nodes 1")
}

func TestAForcedNodeThatStillRunsKeepsItsPlace(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	l.rebooter("a")
	l.rebooter("b")
	l.setBudget(&v1.Budget{MaxOut: atMost(1), WipeDelay: durationpb.New(time.Hour)})
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "a", Force: true})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "b", Force: true})).refused(t, fault.Policy, "1 node out at once")
	is(l.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "b"})).ok(t)
	l.awaitWait("b", v1.Wait_CAUSE_MAX_OUT)
	equal(t, "a (forced out)", nodeview.UsersInWords(is(l.ListBudgets(ctx, &v1.ListBudgetsRequest{})).ok(t).Budgets[0].Groups[0]))
}

func TestReplacementsAtOnceKeepToMaxOut(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	names := strings.Fields("a b c d e f g h")
	for _, name := range names {
		l.rebooter(name)
	}
	l.setBudget(&v1.Budget{MaxOut: atMost(1)})
	var replaced atomic.Int32
	var calls sync.WaitGroup
	for _, name := range names {
		calls.Go(func() {
			if _, err := l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: name}); err == nil {
				replaced.Add(1)
			}
		})
	}
	calls.Wait()
	equal(t, int32(1), replaced.Load())
}
