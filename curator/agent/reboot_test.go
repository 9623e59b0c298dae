package agent_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// newBoot is all that a reboot does here: the next agent finds another boot id.
func (m *machine) newBoot() { m.cfg.HostRoot = testenv.HostRoot(m.t, "serial-of-"+m.name) }

// rebootHook installs one that only leaves a line for each run, for wantOneReboot.
func (m *machine) rebootHook(then string) {
	m.newBoot()
	m.hook("reboot", "echo >>reboots\n"+then)
}

func (m *machine) wantOneReboot() {
	m.t.Helper()
	if got := len(m.read("reboots")); got != 1 {
		m.t.Fatalf("the reboot hook ran %d times", got)
	}
}

func (m *machine) requestReboot() {
	m.t.Helper()
	m.await("its hook to be known", func(n *curatorv1.Node) bool { return n.GetStatus().GetRebootHook() })
	m.must(m.ops.StartMaintenance(m.t.Context(), &curatorv1.StartMaintenanceRequest{Id: m.name, Reboot: true}))
}

func (m *machine) awaitRebootError(text string) {
	m.t.Helper()
	m.await(text, func(n *curatorv1.Node) bool {
		return strings.Contains(n.GetMaintenance().GetReboot().GetLastError(), text)
	})
}

// comeBack boots a machine that has gone down, and waits until its reboot is over.
func (m *machine) comeBack() {
	m.t.Helper()
	m.newBoot()
	m.start()
	m.awaitRebooted()
}

func (m *machine) awaitRebooted() {
	m.t.Helper()
	m.await("the reboot to end", func(n *curatorv1.Node) bool { return n.GetMaintenance() == nil && n.GetRebootTime() != nil })
	m.wantWipes(0)
}

func TestReboot(t *testing.T) {
	c := newCases(t)
	// With a budget that covers them, the cases need not go one at a time.
	all := &curatorv1.Budget{Name: "all", MaxOut: &curatorv1.BudgetLimit{Count: 100}}
	if _, err := c.cluster.Admin().Management().SetBudget(t.Context(), &curatorv1.SetBudgetRequest{Budget: all}); err != nil {
		t.Fatal(err)
	}

	c.run("it comes after the changed hook, and ends when a new boot is ready", func(t *testing.T, m *machine) {
		m.wipeHook("")
		m.hook("changed", `if grep -q '"ACTIVE"'; then [ -e may-drain ] || { echo busy; exit 1; }; echo >>drains; fi`)
		m.rebootHook("[ -s drains ] || echo >>too-early")
		m.hook("ready", "[ -e ready ] || { echo no link yet; exit 1; }")
		r := m.boot()
		m.requestReboot()
		m.awaitRebootError("busy")
		m.write("may-drain", "", 0o600)
		m.awaitText("state/state.json", `"ended": true`)

		// An agent that restarts in the same boot neither runs the hook again nor ends the maintenance.
		r.stop()
		r = m.boot()
		m.awaitCalls("Heartbeat", 5)
		r.stop()
		m.newBoot()
		m.start()
		m.awaitRebootError("no link yet")
		m.write("ready", "", 0o600)
		m.awaitRebooted()
		m.wantOneReboot()
		if m.read("too-early") != "" {
			t.Error("the machine was rebooted before its changed hook had drained it")
		}
	})

	c.run("a hook that fails runs again", func(_ *testing.T, m *machine) {
		m.rebootHook("[ -e may-reboot ] || { echo inhibited; exit 1; }")
		r := m.boot()
		m.requestReboot()
		m.awaitRebootError("inhibited")
		m.awaitText("reboots", "\n\n")
		m.write("may-reboot", "", 0o600)
		m.awaitText("state/state.json", `"ended": true`)
		m.await("the error to go", func(n *curatorv1.Node) bool { return n.GetMaintenance().GetReboot().GetLastError() == "" })
		r.stop()
		m.comeBack()
	})

	c.run("a changed hook that fails during the shutdown is no failure of the reboot", func(t *testing.T, m *machine) {
		m.hook("changed", "if grep -q too-late; then echo >>failures; exit 1; fi")
		m.rebootHook("")
		r := m.boot()
		m.requestReboot()
		m.awaitText("state/state.json", `"ended": true`)
		late := []*curatorv1.Label{{Key: "news", Value: "too-late"}}
		m.must(m.ops.SetNodeLabels(t.Context(), &curatorv1.SetNodeLabelsRequest{Id: m.name, Upsert: late}))
		m.awaitText("failures", "\n\n\n")
		m.await("no error, which would let an operator give its place away", func(n *curatorv1.Node) bool {
			return n.GetMaintenance().GetReboot().GetLastError() == ""
		})
		r.stop()
		m.comeBack()
	})

	c.run("a hook that is cut short does not run again", func(_ *testing.T, m *machine) {
		m.rebootHook("await never")
		r := m.boot()
		m.requestReboot()
		m.awaitText("reboots", "\n")
		r.stop()
		r = m.start()
		m.awaitRebootError("does not run the hook again")
		r.stop()
		m.comeBack()
		m.wantOneReboot()
	})

	c.run("a disk that forgets the hook does not reboot again", func(_ *testing.T, m *machine) {
		m.rebootHook("")
		r := m.boot()
		before := m.read("state/state.json")
		m.requestReboot()
		m.awaitText("reboots", "\n")
		r.stop()
		m.write("state/state.json", before, 0o600)
		m.comeBack()
		m.wantOneReboot()
	})

	for _, h := range mishaps {
		c.run(h.name, func(_ *testing.T, m *machine) {
			m.rebootHook("")
			r := m.suffer(h, "BeginReboot", 1, m.requestReboot)
			m.awaitText("reboots", "\n")
			r.stop()
			m.newBoot()
			m.suffer(h, "ReportReboot", 1, func() {})
			m.awaitRebooted()
			m.wantOneReboot()
		})
	}

	c.run("without a hook it is refused, and a maintenance runs only the changed hook", func(t *testing.T, m *machine) {
		m.newBoot()
		m.wipeHook("")
		m.hook("changed", "cat >seen")
		m.boot()
		request := &curatorv1.StartMaintenanceRequest{Id: m.name, Reboot: true, Reason: "swap a disk", Duration: durationpb.New(time.Hour)}
		if _, err := m.ops.StartMaintenance(t.Context(), request); client.Reason(err) != fault.WrongState {
			t.Errorf("a reboot without a hook: %v", err)
		}
		request.Reboot = false
		m.must(m.ops.StartMaintenance(t.Context(), request))
		m.awaitText("seen", `"ACTIVE"`)
		m.must(m.ops.EndMaintenance(t.Context(), &curatorv1.EndMaintenanceRequest{Id: m.name}))
		m.until("the hook sees the end", func() bool { return m.read("seen") != "" && !strings.Contains(m.read("seen"), "maintenance") })
		m.wantWipes(0)
	})
}

func TestAHookThatIsAddedLateSatisfiesAClusterThatRequiresOne(t *testing.T) {
	t.Parallel()
	m := newMachine(t, newCluster(t))
	m.newBoot()
	m.wipeHook("")
	m.hook("changed", `if grep -q '"DECOMMISSIONING"' && [ ! -e removed ]; then rm hooks/decommission; touch removed; fi`)
	m.must(m.ops.ProtectCluster(t.Context(), &curatorv1.ProtectClusterRequest{}))
	r := m.boot()
	m.await("its hook to be known", func(n *curatorv1.Node) bool { return n.GetStatus() != nil })
	m.decommission()
	m.must(m.ops.DeleteBudget(t.Context(), &curatorv1.DeleteBudgetRequest{Name: "protect"}))
	m.await("the refusal", func(n *curatorv1.Node) bool {
		return strings.Contains(n.GetDecommission().GetLastError(), "requires one")
	})
	m.wipeHook("")
	r.succeeds()
	m.wantCleanup(curatorv1.Cleanup_CLEANUP_DONE)
	m.wantWipes(1)
}
