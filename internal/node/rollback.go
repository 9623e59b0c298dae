package node

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var rollbackReasons = map[curatorv1.RollbackSign]string{
	curatorv1.RollbackSign_ROLLBACK_SIGN_OLDER_VERSION: "the agent has seen a later state of this record, so a cancel, a hold or a change of machine may be lost",
	curatorv1.RollbackSign_ROLLBACK_SIGN_ONCE_REFUSED:  "the cluster once refused this machine, so it may have been replaced or deleted",
}

// ReportRollback holds a node whose agent has noticed that the record went back in time. The agent takes the same id
// without the hold as an operator's confirmation, so the same report again must not place it anew.
func (n *Node) ReportRollback(id string, sign curatorv1.RollbackSign) error {
	reason, known := rollbackReasons[sign]
	switch {
	case labels.ValidateValue(id) != nil:
		return fault.Field("rollback_id", "rollback id %.70q is not valid; %s", id, keyGrammar)
	case !known:
		return fault.Field("sign", "set sign to ROLLBACK_SIGN_OLDER_VERSION or ROLLBACK_SIGN_ONCE_REFUSED")
	case !n.HasAgent() || n.HasRole(ConsensusMember):
		return n.wrongState("held", "it has no clean-up that a hold could stop")
	case n.RollbackId != id:
		n.RollbackId = id
		n.placeSystemHold(nodeview.RolledBackHold, reason)
	}
	return nil
}
