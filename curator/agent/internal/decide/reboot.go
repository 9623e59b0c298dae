package decide

import (
	"bytes"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A reboot has these steps, and this is what the next start does after a crash that follows each:
//
//	Reboot        the record has the boot that is to end   runs the hook, if the boot is still that one
//	              the start of the hook is saved           never runs the hook again for this request
//	RunReadyHook  the ready hook succeeds in a new boot    runs it again
//	FinishReboot  the maintenance is over                  nothing

// Interrupted is the failure of a reboot hook whose end no agent saw. It may yet reboot the machine.
const Interrupted = "the agent stopped while the reboot hook ran, so it does not run the hook again; reboot the machine by hand, or cancel"

// RebootRequest returns the time of the request for the node's reboot, once that is ACTIVE, and else the zero time.
func RebootRequest(n *curatorv1.Node) time.Time {
	if m := n.GetMaintenance(); m.GetReboot() != nil && m.GetPhase() == curatorv1.MaintenancePhase_MAINTENANCE_PHASE_ACTIVE {
		return m.GetRequestTime().AsTime()
	}
	return time.Time{}
}

// Started returns the saved start of the reboot hook, if that was for the node's present request.
func Started(n *curatorv1.Node, saved statefile.State) *statefile.Reboot {
	if saved.Reboot != nil && saved.Reboot.Request.Equal(RebootRequest(n)) {
		return saved.Reboot
	}
	return nil
}

func (p *plan) addReboot(n *curatorv1.Node, l *Local) {
	request := RebootRequest(n)
	if request.IsZero() || len(l.BootID) == 0 {
		return
	}
	reboot, started := n.GetMaintenance().GetReboot(), Started(n, l.Saved)
	begun, idle := len(reboot.GetBootId()) > 0, l.Running == ""
	mayBegin := !nodeview.HasHold(n, nodeview.BudgetHold) && l.onBoundHardware()
	// Once the reboot hook has succeeded, the machine is about to go down. Reporting another hook's failure then would
	// let an operator cancel, and the next machine go too early.
	hookSucceeded := started != nil && started.Ended && bytes.Equal(started.BootID, l.BootID)
	p.add(!hookSucceeded && l.RebootFailure != "" && l.RebootFailure != reboot.GetLastError(), ReportRebootFailure, "a hook has failed")
	switch {
	case begun && !bytes.Equal(reboot.GetBootId(), l.BootID):
		p.add(l.readyFor.Equal(request), FinishReboot, "the machine is back and ready")
		p.add(!l.readyFor.Equal(request) && idle, RunReadyHook, "the machine is back")
	case started != nil && !begun:
		p.add(mayBegin, Reboot, "the hook has run, and the cluster has forgotten that")
	case started != nil:
		p.add(idle && !started.Ended && reboot.GetLastError() != Interrupted, ReportRebootFailure, "a run of the hook was cut short")
	default:
		// The changed hook is the machine's chance to drain its own services.
		drained := !l.HasHooks || Digest(n) == l.offered || Digest(n) == l.Saved.Applied
		p.add(idle && drained && mayBegin, Reboot, "a reboot is requested, and the node is drained")
	}
}
