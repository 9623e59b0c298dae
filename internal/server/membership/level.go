package membership

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// RecordLevel stores the feature level that a member supports, unless its record has that already.
//
// Each leader hears it again with the member's heartbeats, since an announcement to an older leader leaves the record
// as it was: too low after an upgrade, and too high after a rollback.
func (m *Manager) RecordLevel(ctx context.Context, id string, level node.FeatureLevel) error {
	if e := m.store.Node(id); e == nil || e.FeatureLevel() == level {
		return nil
	}
	return m.store.Write(ctx, store.TheCluster, func(tx *store.Tx) error {
		if n := tx.Node(id); n != nil {
			tx.Edit(n).SetFeatureLevel(level)
		}
		return nil
	})
}
