package membership

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/internal/fault"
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

// CheckLevels asks every member for its feature level, and records the answers.
func (m *Manager) CheckLevels(ctx context.Context) error {
	var asked errgroup.Group
	for _, e := range m.store.Members() {
		asked.Go(func() error {
			reply, err := m.probe(ctx, e, statusProbe)
			if err != nil || reply.NodeId != e.Id {
				return fault.New(fault.MemberTooOld, "this raises the feature level, and %s does not answer, so its curatord may be too old for that; "+
					"start or remove it first, and see curatorctl cluster upgrade", e.Name)
			}
			return m.RecordLevel(ctx, e.Id, node.AnnouncedLevel(reply.FeatureLevel))
		})
	}
	return asked.Wait()
}
