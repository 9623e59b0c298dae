package admission

import (
	"errors"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// ErrNoCensus refuses a write that the budgets bear on, until it is made again with a [Request.Census] for the policy
// as it is now.
var ErrNoCensus = errors.New("the budgets cannot be checked before the fleet is counted")

func (w Write) ledger() (*budget.Ledger, error) {
	if w.Census == nil || w.Census.Policy() != w.Fleet.Policy() {
		return nil, ErrNoCensus
	}
	return w.Census.Ledger(w.Fleet.BudgetRecords()), nil
}

func (w Write) edits() bool { return w.Before != nil && w.After != nil }

// sameRequest reports whether the node has a queued request before the write, and that one still after it.
func (w Write) sameRequest() bool {
	return w.edits() && w.Before.Queued() && w.After.Disrupted() && w.After.RequestTime().Equal(w.Before.RequestTime())
}

// overrides reports whether a user releases the hold "budget".
func (w Write) overrides() bool {
	return w.sameRequest() && w.Caller.Kind != Cluster && w.Before.WaitReason() != "" && w.After.WaitReason() == ""
}

// advances reports whether the write takes a queued request a step towards disrupting the node.
func (w Write) advances() bool {
	if !w.sameRequest() {
		return false
	}
	before, after := w.Before.Turn(), w.After.Turn()
	return after.GetGranted() && (!before.GetGranted() || before.GetProvisional() && !after.GetProvisional()) ||
		w.Before.WaitReason() != "" && w.After.WaitReason() == "" || w.After.MaintenancePhase() > w.Before.MaintenancePhase()
}

// freesPlace reports whether the write deletes a node in maintenance, ends the maintenance, or takes the node's key.
func (w Write) freesPlace() bool {
	return w.After == nil || w.After.Maintenance == nil || w.Before.Key != nil && w.After.Key == nil
}

// beginsReboot reports whether the write approves a run of the reboot hook. A retry counts too, since a machine whose
// hook has failed is still up.
func (w Write) beginsReboot() bool {
	return w.edits() && w.After.RebootBegun() && (w.Action == BeginReboot || !w.Before.RebootBegun())
}

func adminReleasesBudgetHold(w Write) error {
	if w.overrides() {
		return w.Caller.RequireAdmin("release the hold budget, which the cluster releases by itself")
	}
	return nil
}

// protectedMachines refuses at the request what could never be let through.
func protectedMachines(w Write) error {
	if !w.edits() || w.Fleet.Policy().Empty() {
		return nil
	}
	policy := w.Fleet.Policy()
	if noHook := storagev1.Cleanup_CLEANUP_NO_HOOK; policy.RequireCleanup && w.After.Decommission.GetCleanup() == noHook && w.Before.Decommission.GetCleanup() != noHook {
		writeOff := "node decommission --force"
		if w.Before.State == node.Decommissioned {
			writeOff = "node delete"
		}
		return fault.New(fault.Policy, "%s has no clean-up hook, and the cluster requires one; add the hook, or write the machine off with %s", w.Before.Name, writeOff)
	}
	forced := budget.Forces(w.Before, w.After) && w.After.Decommission != nil
	if !forced && !w.enters(node.Requested) {
		return nil
	}
	if wait := policy.Protects(w.Before, w.Fleet.Members(), !forced); wait != nil {
		return fault.New(fault.Policy, "%s cannot be decommissioned: %s", w.Before.Name, wait.Reason)
	}
	return nil
}

// newRequestsQueue keeps a handler from letting a request skip the queue.
func newRequestsQueue(w Write) error {
	if !w.edits() || !w.After.Queued() || w.Before.Queued() && w.After.RequestTime().Equal(w.Before.RequestTime()) {
		return nil
	}
	if w.Fleet.Policy().Governs(w.After) && (w.After.WaitReason() == "" || w.After.Turn().GetGranted()) {
		return fault.New(fault.Denied, "a request for %s must wait for its turn", w.Before.Name)
	}
	return nil
}

// forcedWithinBudget refuses, past a budget, the changes that cannot wait.
func forcedWithinBudget(w Write) error {
	if !budget.Forces(w.Before, w.After) || !w.Fleet.Policy().Governs(w.Before) {
		return nil
	}
	l, err := w.ledger()
	if err != nil {
		return err
	}
	if wait := l.ForcedVerdict(w.Before); wait != nil {
		return fault.New(fault.Policy, "%s cannot be taken out by force now, since %s; wait, or ask an admin to change that (see curatorctl budget list)", w.Before.Name, wait.Reason)
	}
	return nil
}

// turnsWithinBudget checks each step of a request on the records as they are, since the scheduler plans on older ones.
func turnsWithinBudget(w Write) error {
	begins := budget.Begins(w.Before, w.After) || w.beginsReboot()
	if !begins && !w.advances() || !w.Fleet.Policy().Governs(w.Before) {
		return nil
	}
	if !begins && !w.overrides() && w.Caller.Kind != Cluster {
		return fault.New(fault.Denied, "only the cluster gives %s its turn", w.Before.Name)
	}
	l, err := w.ledger()
	if err != nil {
		return err
	}
	judged, turn := w.Before, w.Before.Turn()
	if w.overrides() {
		judged = w.After
	}
	switch wait := l.Verdict(judged); {
	case wait != nil && w.overrides():
		return fault.New(fault.Policy, "a release lets %s pass the budgets, but it must wait all the same: %s", w.Before.Name, wait.Reason)
	case wait != nil:
		return fault.New(fault.Held, "%s must wait: %s", w.Before.Name, wait.Reason)
	case begins && (!turn.GetGranted() || turn.GetProvisional()), !begins && w.After.Turn().GetProvisional() != l.Provisional(judged):
		// Unlike HELD, this has an agent ask again soon, as the change that ends the wait is not one that it can see.
		return fault.New(fault.WrongState, "%s must wait for its turn", w.Before.Name)
	}
	return nil
}

// rebootKeepsPlace keeps the next machine from going while this one still looks healthy. Only an admin can say that a
// hook which has succeeded will not reboot it after all.
func rebootKeepsPlace(w Write) error {
	if w.Before == nil || !w.Before.GoingDown() || w.Caller.Kind != User || w.Caller.isAdmin() || !w.freesPlace() {
		return nil
	}
	l, err := w.ledger()
	if err != nil || l.IsDown(w.Before) {
		return err
	}
	return fault.New(fault.WrongState, "%s has begun its reboot and is about to go down, so it keeps its place; "+
		"wait until it is down or back, or ask an admin to end its maintenance", w.Before.Name)
}

// healthyAfterReboot keeps a machine's place until its heartbeats arrive again.
func healthyAfterReboot(w Write) error {
	if w.edits() && w.After.RebootTime > w.Before.RebootTime && (w.Heartbeats == nil || !w.Heartbeats.IsHealthy(w.Before.Id)) {
		return fault.New(fault.WrongState, "%s is not HEALTHY yet", w.Before.Name)
	}
	return nil
}
