package node

import (
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// MakeFirstMember makes a fresh record, or that of a former member, the first member of a new or restored cluster.
func (n *Node) MakeFirstMember(key identity.Fingerprint, at *storagev1.Node_Member) error {
	if n.Version != 0 && n.Member == nil {
		return fault.New(fault.Taken, "the name %s belongs to a node that is no member; choose another with --name", n.Name)
	}
	n.Version++
	n.State, n.Key, n.Member, n.Decommission = Up, key[:], at, nil
	n.grant(ConsensusMember)
	return nil
}

const restoredMaintenance = "the cluster was restored, and this maintenance may have been done or called off since"

// Restore fits a record from a backup, or from the survivor of a lost quorum, for the cluster that goes on from it.
func (n *Node) Restore(now time.Time) {
	n.setVersion(versionAfterRestore(n.Version, now))
	n.RestoredVersion = n.Version
	if n.HeldByRestore() {
		n.placeSystemHold(restoredHold, "the cluster was restored, and this decommission may have been called off since")
		// Whoever releases the hold makes the request anew, so its agent need not take it for one that it saw cancelled.
		n.Decommission.RequestVersion = n.Version
	}
	// Even a reboot that has begun is held, since its hook may have failed and would run again.
	if phase := n.MaintenancePhase(); phase == Waiting || phase == Draining || n.Rebooting() {
		n.placeSystemHold(restoredHold, restoredMaintenance)
	}
	if n.MaintenancePhase() == Draining && n.budgetHold() == nil {
		n.Wait(awaitingTurn) // controllers pause for this hold, and must not get ahead of the scheduler
	}
	if n.HasRole(ConsensusMember) {
		n.dropSystemHold(restoredHold)
		n.retire()
		n.Key = nil
	}
}

// HeldByRestore reports whether the node has a decommission that a restore holds. A request is held even without a key,
// since controllers would drain for it.
func (n *Node) HeldByRestore() bool { return n.AwaitsCleanup() || n.State == Requested }

// versionAfterRestore is past the versions that were handed out and are lost. None may come again, even if one backup is
// restored twice, so it is the time unless the clock is wrong. Microseconds stay below the 2^53 that JSON readers keep exact.
func versionAfterRestore(version uint64, now time.Time) uint64 {
	const jump = 1 << 32
	if micros := uint64(max(now.UnixMicro(), 0)); micros > max(version, 2*jump) {
		return micros
	}
	return version + jump
}
