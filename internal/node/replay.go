package node

import (
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// These rules repeat, on a record from a backup, what a file of events says happened later. Nothing vouches for that
// file. So none of them gives a machine access, brings a clean-up nearer, or says that one has run.

// ReplayCancel takes back a request that has not begun, and reports whether it could. A forced one is for
// [Node.HoldCancelled], since its cancel would put the machine back in service.
func (n *Node) ReplayCancel() bool {
	if n.State != Requested || n.CancelDecommission() != nil {
		return false
	}
	// It may be from an earlier restore. [Node.Restore] places it again if a maintenance needs it.
	n.dropSystemHold(restoredHold)
	return true
}

// HoldCancelled stops a forced decommission that is said to be cancelled, and reports whether there was one to stop. The
// hold of the restore is not enough: it does not tell this node from those that are still to be wiped, and can be
// released on all at once.
func (n *Node) HoldCancelled() bool {
	if n.State != Decommissioned || !n.AwaitsCleanup() {
		return false
	}
	n.placeSystemHold(nodeview.RolledBackHold, "saved events say that this decommission was cancelled after the backup, so cancel it again first")
	return true
}

// ReplayRevocation shuts out the machine that has the node's key. It reports whether the record stays, as [Node.Reject] does.
func (n *Node) ReplayRevocation() (stays bool) {
	if stays, err := n.Reject(); err == nil {
		return stays
	}
	n.revokeKey()
	return true
}

// ReplayRetirement takes a machine out of service that is said to be clean, or forced out. Without its key it can never
// be asked to clean up, and its clean-up stays unconfirmed until an operator attests it.
func (n *Node) ReplayRetirement(now time.Time) {
	n.revokeKey()
	if n.State == Decommissioned && !n.cleaning() {
		return
	}
	if n.Decommission == nil {
		n.Decommission = n.newDecommission(releasedByCluster, now)
	}
	d := n.Decommission
	d.Begun = n.cleanupBegun()
	// If the events were wrong, an operator can cancel, and then replace the machine.
	undo, failure := d.Undo, d.LastError
	if n.Active() && !d.Begun {
		undo = &storagev1.Node_Undo{Roles: n.Roles}
	}
	n.finish(CleanupUnconfirmed)
	d.Forced, d.Undo, d.LastError = true, undo, failure
}
