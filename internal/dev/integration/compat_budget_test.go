package integration

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const sampleWindow = 365 * 24 * time.Hour

func sampleBudget() *v1.Budget {
	return &v1.Budget{
		Name: "limited", Selector: "pool=limited", Per: []string{"zone"}, MaxOut: atMost(5), MaxWipes: &v1.BudgetLimit{Percent: 100},
		Window: durationpb.New(sampleWindow), WipeDelay: durationpb.New(time.Hour),
	}
}

func (f *sampleFleet) maintained() {
	t := f.t
	start := func(req *v1.StartMaintenanceRequest, phase string) *v1.Maintenance {
		is(f.StartMaintenance(f.ctx, req)).ok(t)
		becomes(t, req.Id+" is "+phase, phase, func() string { return nodeview.PhaseName(get(t, f.admin, req.Id).Maintenance.Phase) })
		return get(t, f.admin, req.Id).Maintenance
	}
	f.enrol("draining")
	for _, hold := range []string{"balancer", "database"} {
		is(f.HoldNode(f.ctx, &v1.HoldNodeRequest{Id: "draining", Hold: &v1.Hold{Name: hold, Owner: hold}})).ok(t)
	}
	start(&v1.StartMaintenanceRequest{Id: "draining", Reason: "swap a disk"}, "DRAINING")
	is(f.ReportDrain(f.ctx, &v1.ReportDrainRequest{Id: "draining", Hold: "balancer", Done: true, Progress: "no connection is left"})).ok(t)
	f.enrol("overdue")
	start(&v1.StartMaintenanceRequest{Id: "overdue", Duration: durationpb.New(time.Millisecond)}, "ACTIVE")
	becomes(t, "it is overdue", true, func() bool { return get(t, f.admin, "overdue").Maintenance.Overdue })

	for _, end := range []struct {
		name   string
		report *v1.ReportRebootRequest
	}{
		{"rebooted", &v1.ReportRebootRequest{Result: &v1.ReportRebootRequest_BootId{BootId: []byte("next")}}},
		{"rebooting", &v1.ReportRebootRequest{Result: &v1.ReportRebootRequest_Error{Error: "exit status 1"}}},
	} {
		m, _ := f.enrol(end.name)
		is(m.UpdateStatus(f.ctx, &v1.UpdateStatusRequest{Status: &v1.NodeStatus{BootId: []byte(end.name), RebootHook: true}})).ok(t)
		is(m.Heartbeat(f.ctx, &v1.HeartbeatRequest{})).ok(t)
		end.report.RequestTime = start(&v1.StartMaintenanceRequest{Id: end.name, Reboot: true, Duration: lifelong}, "ACTIVE").RequestTime
		is(m.BeginReboot(f.ctx, &v1.BeginRebootRequest{RequestTime: end.report.RequestTime, BootId: []byte(end.name)})).ok(t)
		is(m.ReportReboot(f.ctx, end.report)).ok(t)
	}
}

// limited ends with a freeze, so that no leader that opens the sample moves a request on.
func (f *sampleFleet) limited() {
	t := f.t
	is(f.SetBudget(f.ctx, &v1.SetBudgetRequest{Budget: sampleBudget()})).ok(t)
	for _, name := range []string{"written-off", "overridden"} {
		f.enrol(name)
		label(t, f.admin, name, "pool", "limited")
	}
	is(f.DeleteNode(f.ctx, &v1.DeleteNodeRequest{Id: "written-off", Force: true})).ok(t)
	is(f.DecommissionNode(f.ctx, &v1.DecommissionNodeRequest{Id: "overridden"})).ok(t)
	is(f.ReleaseNode(f.ctx, &v1.ReleaseNodeRequest{Id: "overridden", Hold: nodeview.BudgetHold})).ok(t)

	protections := &v1.ClusterConfig{ProtectMembers: true, RequireCleanup: true}
	is(f.UpdateClusterConfig(f.ctx, &v1.UpdateClusterConfigRequest{Config: protections, UpdateMask: mask("protect_members", "require_cleanup")})).ok(t)
	is(f.FreezeCluster(f.ctx, &v1.FreezeClusterRequest{Reason: "a sample"})).ok(t)
	f.enrol("waiting")
	is(f.HoldNode(f.ctx, &v1.HoldNodeRequest{Id: "waiting", Hold: &v1.Hold{Name: nodeview.BudgetHold, Reason: "ask finance"}})).ok(t)
	is(f.StartMaintenance(f.ctx, &v1.StartMaintenanceRequest{Id: "waiting"})).ok(t)
	for _, name := range []string{"held", "forced", "draining", "overridden", "waiting"} {
		becomes(t, name+" is frozen", true, func() bool { return strings.Contains(nodeview.BudgetReason(get(t, f.admin, name)), "a sample") })
	}
}

// checkBudgets reads what only ListBudgets shows. A sample of format 1 has none of it.
func checkBudgets(t *testing.T, admin *client.Client) {
	freeze := is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).Freeze
	if freeze == nil {
		return
	}
	status := is(admin.Management().ListBudgets(limit(t), &v1.ListBudgetsRequest{})).ok(t).Budgets[0]
	equal(t, sampleBudget(), status.Budget)
	if time.Since(freeze.Time.AsTime()) < sampleWindow-time.Hour {
		equal(t, "written-off", status.Wipes.Users[0].Name)
	}
}
