package node

import (
	"slices"
	"time"

	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Turn is a request's place in the queue for the budgets. Package budget decides when it is granted.
type Turn = storagev1.Node_Turn

// releasedByCluster stands where a released hold names a user, whose name can have no space.
const releasedByCluster = "the cluster"

// awaitingTurn is the reason of the hold "budget" until the scheduler has given its own.
const awaitingTurn = "it waits for its turn"

// WipePending reports whether a decommission stands whose clean-up can still be kept from beginning.
func (n *Node) WipePending() bool {
	return n.State == Requested || n.Key != nil && n.forcedAndWaiting()
}

// Queued reports whether the node has a request with a step left that a budget or a freeze can put off.
func (n *Node) Queued() bool {
	m := n.Maintenance
	return n.WipePending() || m != nil && (m.Phase != InMaintenance || n.Rebooting() && !n.RebootBegun())
}

// Disrupted reports whether a decommission or a maintenance is requested or under way.
func (n *Node) Disrupted() bool {
	return n.Maintenance != nil || n.WipePending() || n.cleaning() && n.Key != nil
}

// TakenOut reports whether a request has been let through and has not ended.
func (n *Node) TakenOut() bool {
	return n.Disrupted() && (n.MaintenancePhase() > Waiting || n.Turn().GetGranted() || n.Decommission != nil && n.cleanupBegun())
}

// ForcedOut reports whether the machine was taken out of service without a turn, and is yet to be wiped or replaced.
func (n *Node) ForcedOut() bool {
	return n.State == Decommissioned && n.WipePending() || n.ReplacementTicket != ""
}

// Turn returns that of the node's latest request, or nil. A decommission can follow a maintenance, but not the reverse.
func (n *Node) Turn() *Turn {
	if n.Decommission != nil {
		return n.Decommission.Turn
	}
	return n.Maintenance.GetTurn()
}

// RequestTime returns when the node's latest request was made.
func (n *Node) RequestTime() time.Time {
	if n.Decommission != nil {
		return time.Unix(0, n.Decommission.RequestTime)
	}
	return time.Unix(0, n.Maintenance.GetRequestTime())
}

// LabelSets returns the node's labels, and those that it had at each request that stands, where they differ.
func (n *Node) LabelSets() []LabelSet {
	sets := []LabelSet{n.Labels}
	for _, turn := range [...]*Turn{n.Decommission.GetTurn(), n.Maintenance.GetTurn()} {
		if turn != nil && !slices.EqualFunc(turn.Labels, n.Labels, func(a, b *Pair) bool { return a.Key == b.Key && a.Value == b.Value }) {
			sets = append(sets, turn.Labels)
		}
	}
	return sets
}

// LabelSet is the labels of a node at one time.
type LabelSet []*Pair

// Label returns the value of a label.
func (s LabelSet) Label(key string) (string, bool) {
	if i, found := find(s, key); found {
		return s[i].Value, true
	}
	return "", false
}

// WaitReason returns the reason of the cluster's hold "budget", or nothing if the node does not have that.
func (n *Node) WaitReason() string { return n.budgetHold().GetValue() }

func (n *Node) budgetHold() *Pair {
	if hold := n.hold(budgetHold); hold != nil && placedByCluster(hold) {
		return hold
	}
	return nil
}

// Doubts names the holds that the cluster has placed, and that only an operator releases.
func (n *Node) Doubts() (names []string) {
	for _, hold := range n.Holds {
		if placedByCluster(hold) && hold.Key != budgetHold {
			names = append(names, hold.Key)
		}
	}
	return names
}

// JoinQueue gives a queued request a turn to wait for, unless it has one.
func (n *Node) JoinQueue() {
	if !n.Queued() || n.Turn() != nil {
		return
	}
	turn := &Turn{Labels: slices.Clone(n.Labels)}
	if n.Decommission != nil {
		n.Decommission.Turn = turn
	} else {
		n.Maintenance.Turn = turn
	}
	n.Wait(awaitingTurn)
}

// Wait holds a queued request for a reason. A turn that was granted stays so, since the drain may have begun.
func (n *Node) Wait(reason string) {
	n.JoinQueue()
	turn := n.Turn()
	if own := n.hold(budgetHold); own != nil && !placedByCluster(own) {
		turn.DisplacedHold = own
	}
	if turn.Provisional {
		turn.Granted, turn.Provisional = false, false
	}
	n.setHold(&Pair{Key: budgetHold, Value: reason, Source: byCluster})
}

// Proceed grants a queued request its turn, and takes a maintenance as far as its controllers have come.
func (n *Node) Proceed(provisional bool, now time.Time) {
	n.JoinQueue()
	n.grantTurn(releasedByCluster)
	n.Turn().Provisional = provisional
	if m := n.Maintenance; m != nil {
		if m.Phase == Waiting {
			m.Phase, m.StartTime = Draining, now.UnixNano()
		}
		if m.Phase == Draining && n.Drained() {
			m.Phase, m.ActiveTime = InMaintenance, now.UnixNano()
		}
	}
}

// overrideTurn is the early release of the hold. The cluster's next [Node.Proceed] moves a maintenance on.
func (n *Node) overrideTurn(by string) {
	n.grantTurn(by)
	n.Turn().Provisional, n.Turn().Overridden = false, true
}

func (n *Node) grantTurn(by string) {
	n.Turn().Granted = true
	n.liftBudgetHold(by)
}

// leaveQueue comes before the latest request is dropped.
func (n *Node) leaveQueue() { n.liftBudgetHold(releasedByCluster) }

// liftBudgetHold lists the hold as released, since an agent takes one that has merely gone for a sign of a rollback.
func (n *Node) liftBudgetHold(by string) {
	if n.budgetHold() == nil {
		return
	}
	n.release(budgetHold, by, "")
	if turn := n.Turn(); turn.GetDisplacedHold() != nil {
		n.setHold(turn.DisplacedHold)
		turn.DisplacedHold = nil
	}
}
