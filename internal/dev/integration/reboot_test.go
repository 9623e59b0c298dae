package integration

import (
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// rebooter is a healthy node with a reboot hook, whose agent the test plays. It needs a long heartbeat time-out.
type rebooter struct {
	v1.CuratorServiceClient
	l    *lone
	name string
}

func (l *lone) rebooter(name string) rebooter {
	r, ctx := rebooter{l.enrol(name), l, name}, limit(l.t)
	is(r.UpdateStatus(ctx, &v1.UpdateStatusRequest{Status: &v1.NodeStatus{BootId: []byte(name), RebootHook: true}})).ok(l.t)
	is(r.Heartbeat(ctx, &v1.HeartbeatRequest{})).ok(l.t)
	awaitHealthy(l.t, l.admin, name)
	return r
}

func (r rebooter) request() {
	is(r.l.StartMaintenance(limit(r.l.t), &v1.StartMaintenanceRequest{Id: r.name, Reboot: true})).ok(r.l.t)
}

func (r rebooter) maintenance() *v1.Maintenance {
	return get(r.l.t, r.l.admin, r.name).GetMaintenance()
}

func (r rebooter) begin() result[*v1.BeginRebootResponse] {
	becomes(r.l.t, "the phase of "+r.name, "ACTIVE", func() string { return nodeview.PhaseName(r.maintenance().GetPhase()) })
	return is(r.BeginReboot(limit(r.l.t), &v1.BeginRebootRequest{RequestTime: r.maintenance().GetRequestTime(), BootId: []byte(r.name)}))
}

func (r rebooter) failHook() {
	failure := &v1.ReportRebootRequest{RequestTime: r.maintenance().GetRequestTime(), Result: &v1.ReportRebootRequest_Error{Error: "inhibited"}}
	is(r.ReportReboot(limit(r.l.t), failure)).ok(r.l.t)
}

func TestAnOperatorCanEditANodeThatWasReplacedDuringItsReboot(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	oncall, a := l.operator(), l.rebooter("a")
	a.request()
	a.begin().ok(t)
	is(l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "a"})).ok(t)
	is(oncall.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "a", Upsert: pairs("disk", "new")})).ok(t)
}

func TestAnOperatorCannotFreeThePlaceOfAMachineThatIsGoingDown(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	oncall, a, b := l.operator(), l.rebooter("a"), l.rebooter("b")
	a.request()
	b.request()
	a.begin().ok(t)
	is(oncall.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: "a", OnlyReboot: true})).refused(t, fault.WrongState, "about to go down")
	is(oncall.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "a", Force: true})).refused(t, fault.WrongState, "about to go down")
	is(oncall.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "a", Force: true})).refused(t, fault.WrongState, "about to go down")
	is(oncall.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "a"})).refused(t, fault.WrongState, "about to go down")
	l.awaitWait("b", v1.Wait_CAUSE_ONE_AT_A_TIME)

	a.failHook()
	a.begin().ok(t)
	is(oncall.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: "a", OnlyReboot: true})).refused(t, fault.WrongState, "about to go down")

	a.failHook()
	is(oncall.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: "a", OnlyReboot: true})).ok(t)
	b.begin().ok(t)
	is(l.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: "b", OnlyReboot: true})).ok(t)
}

func TestARebootHookThatFailedDoesNotRunAgainDuringAFreeze(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	a := l.rebooter("a")
	a.request()
	a.begin().ok(t)
	a.failHook()
	is(l.FreezeCluster(ctx, &v1.FreezeClusterRequest{Reason: "an incident"})).ok(t)
	a.begin().refused(t, fault.Held, "an incident")
	is(l.UnfreezeCluster(ctx, &v1.UnfreezeClusterRequest{})).ok(t)
	a.begin().ok(t)
}

func TestARestoreResumesNoDrainOrRebootThatWasCalledOff(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	a, _ := l.rebooter("a"), l.enrol("web")
	a.request()
	a.begin().ok(t)
	a.failHook()
	is(l.HoldNode(ctx, &v1.HoldNodeRequest{Id: "web", Hold: &v1.Hold{Name: "lb", Owner: "balancer"}})).ok(t)
	is(l.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: "web"})).ok(t)
	becomes(t, "the phase", "DRAINING", func() string { return nodeview.PhaseName(get(t, l.admin, "web").Maintenance.Phase) })
	l.restore(takeBackup(t, l.admin))

	equal(t, true, nodeview.HasHold(get(t, l.admin, "web"), nodeview.BudgetHold))
	l.awaitWait("web", v1.Wait_CAUSE_DOUBT)
	a.begin().refused(t, fault.Held, nodeview.RestoredHold)
	for _, name := range []string{"a", "web"} {
		is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: name, Hold: nodeview.RestoredHold})).ok(t)
	}
	a.begin().ok(t)
	becomes(t, "the drain goes on", false, func() bool { return nodeview.HasHold(get(t, l.admin, "web"), nodeview.BudgetHold) })
}
