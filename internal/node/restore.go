package node

import "time"

// Restore fits a record from a backup, or from the survivor of a lost quorum, for the cluster that goes on from it.
func (n *Node) Restore(now time.Time) {
	// Later versions were handed out and are lost. None may come again, even if one backup is restored twice, and
	// microseconds stay below the 2^53 that JSON readers keep exact.
	n.Version = max(n.Version+1<<32, uint64(max(now.UnixMicro(), 0)))
	if n.State == Requested {
		// This hold is safety itself, so it may pass the limit.
		n.Holds = put(n.Holds, restoredHold, "the cluster was restored, and this request may have been cancelled since; release the hold to go on", noSource)
	}
	if n.HasRole(ConsensusMember) {
		n.retire()
		n.Key = nil
	}
}
