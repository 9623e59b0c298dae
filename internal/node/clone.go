package node

import (
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// statusSettles is how long a status must stand to count as the machine's own. A clone is flagged well within it.
const statusSettles = 5 * time.Minute

// HasAgent reports whether a machine with the node's key is expected to be heard from.
func (n *Node) HasAgent() bool { return n.Active() && n.Key != nil || n.AwaitsCleanup() }

// FlagClone records whether two live agents hold the node's identity. The flag goes when one of them falls silent,
// but that may be the original, so the node also gets a hold that stays until an operator releases it.
func (n *Node) FlagClone(cloned bool, now time.Time) {
	was := n.Cloned
	n.Cloned = cloned && n.HasAgent()
	if was == n.Cloned {
		return
	}
	// Also as the flag goes, since an older leader placed the hold only during a decommission.
	n.placeSystemHold(clonedHold, "two machines had this identity; make sure that only the right one is left")
	if n.DisplacedStatus != nil && !settled(n.Status, now) {
		n.Status = n.DisplacedStatus
	}
	n.DisplacedStatus = nil
}

// wasCloned reports whether a clone has been flagged, and no operator has said since that only one machine is left.
func (n *Node) wasCloned() bool {
	hold := n.hold(clonedHold)
	return n.Cloned || hold != nil && placedByCluster(hold)
}

func (n *Node) checkNeverCloned() error {
	if n.wasCloned() {
		return fault.New(fault.WrongState, "two machines have had the identity of %[1]s, so a new key could go to the copy; "+
			"stop the agent on the copy and run curatorctl node release %[1]s cloned, or shut both out with curatorctl node replace %[1]s", n.Name)
	}
	return nil
}

func settled(status *storagev1.Node_Status, now time.Time) bool {
	return now.Sub(time.Unix(0, status.GetTime())) >= statusSettles
}

// displaceStatus keeps the status that next is about to replace, if next may be a clone's. A clone writes its status
// before its heartbeats give it away.
func (n *Node) displaceStatus(next *storagev1.Node_Status, now time.Time) {
	old, kept := n.Status, n.DisplacedStatus
	switch {
	case old == nil || n.Member != nil:
	case kept != nil && next.Address == kept.Address && !settled(old, now):
		n.DisplacedStatus = nil // the machine that was there first is back
	case next.Address != old.Address && next.RunId != old.RunId && (kept == nil || settled(old, now)):
		n.DisplacedStatus = old
	case settled(old, now):
		n.DisplacedStatus = nil
	}
}
