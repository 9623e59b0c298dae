package records

import (
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// FollowNodeIn drops the records beside a node that a change to a snapshot has outdated. after is nil for a deletion.
// The first leader's [Reconcile] issues any receipt that is owed.
func FollowNodeIn(s *store.Snapshot, id string, after *node.Node) {
	if after == nil {
		factSheets.Remove(s, id)
		Outages.Remove(s, id)
	}
	if after == nil || after.Decommission == nil {
		dossiers.Remove(s, id)
	}
	if after == nil || !after.Erasing() {
		erasures.Remove(s, id)
	}
}
