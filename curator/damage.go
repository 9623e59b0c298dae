package curator

import (
	"context"
	"errors"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
)

var errDamaged = fault.DespiteQuorum("%v; remove this member with curatorctl node role remove consensus-member, delete its node, and join it again "+
	"with an empty data folder. If it is the only one, restore a backup, or keep the records as they are with curatord recover", store.ErrDamaged)

// runStore runs the store. A member whose database is damaged stays up, to say so to whoever asks. It still votes,
// since raft's log has checksums of its own, but it gives up any leadership, also of raft, so as to spread nothing.
func (m *member) runStore(ctx context.Context) error {
	err := m.store.Run(ctx)
	if !errors.Is(err, store.ErrDamaged) {
		return err
	}
	m.log.Error("this member neither serves nor leads", "reason", errDamaged)
	m.markDamaged(errDamaged)
	for ; ctx.Err() == nil; wait.Sleep(ctx, checkInterval) {
		if err := m.etcd.Backend.Drain(ctx); err != nil {
			m.log.Debug("nobody took the leadership over", "error", err)
		}
	}
	return nil
}
