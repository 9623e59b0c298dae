package decide

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// HasKey reports whether the record exists, and is held by that key.
func HasKey(n *curatorv1.Node, key identity.Fingerprint) bool {
	return bytes.Equal(n.GetKeyFingerprint(), key[:])
}

// InService reports whether the cluster takes the node's heartbeats and writes.
func InService(n *curatorv1.Node) bool {
	switch n.GetState() {
	case curatorv1.NodeState_NODE_STATE_UP, curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED, curatorv1.NodeState_NODE_STATE_DECOMMISSIONING:
		return true
	default:
		return false
	}
}

// CleanupOwed reports whether the cluster waits for the machine to clean up.
func CleanupOwed(n *curatorv1.Node) bool {
	return n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONING || nodeview.Unconfirmed(n)
}

// NeedsApproval reports whether an agent has reason to call BeginDecommission.
func NeedsApproval(n *curatorv1.Node) bool { return mayBegin(n) || CleanupOwed(n) && !blocked(n) }

func mayBegin(n *curatorv1.Node) bool {
	return n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED && !blocked(n)
}

// blocked reports whether the cluster is bound to refuse a clean-up.
func blocked(n *curatorv1.Node) bool { return len(n.GetHolds()) > 0 || n.GetCloned() }

// drainInDoubt reports whether a restore has brought back a maintenance that may be long over.
func drainInDoubt(n *curatorv1.Node) bool {
	return n.GetMaintenance().GetPhase() > curatorv1.MaintenancePhase_MAINTENANCE_PHASE_WAITING && nodeview.HasHold(n, nodeview.RestoredHold)
}

func confirmed(n *curatorv1.Node) bool {
	return n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONED && !CleanupOwed(n)
}

// Digest covers what the changed hook is run for.
func Digest(n *curatorv1.Node) string {
	text := fmt.Appendf(nil, "%d %q %q", n.GetState(), nodeview.RoleNames(n), nodeview.Labels(n)) // fmt sorts a map
	if m := n.GetMaintenance(); m != nil {                                                        // only then, so that the digest that an older agent saved still matches
		text = fmt.Appendf(text, " %d %d", m.GetPhase(), m.GetRequestTime().AsTime().UnixNano())
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
