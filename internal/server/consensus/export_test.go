package consensus

import (
	"context"
	"time"
)

// MaintainQuickly is Maintain on a schedule that suits a test.
func (e *Etcd) MaintainQuickly(ctx context.Context) {
	e.maintainOn(ctx, schedule{tick: 20 * time.Millisecond, keep: 100 * time.Millisecond, wasteBytes: 1 << 20, wasteFor: 50 * time.Millisecond})
}

// UpkeepStep returns one step of an upkeep for which a compaction is always due.
func (e *Etcd) UpkeepStep() func(context.Context) error {
	step := newUpkeep(e, schedule{wasteBytes: 1 << 30})
	return func(ctx context.Context) error {
		step.nextCompact = time.Time{}
		return step.step(ctx)
	}
}

// Crash stops a member without a handover.
func (e *Etcd) Crash() {
	e.closeOnce.Do(func() {
		e.Life.end(ErrClosed)
		e.Backend.Close()
		e.Life.running.Wait()
		_ = e.Client.Close()
	})
}

// LeadsRaft rests on an embedded etcd being compacted by raft's leader alone.
func (e *Etcd) LeadsRaft() bool { return e.Backend.Compacts() }

// Defragment reports whether the member found it safe to defragment, and did.
func (e *Etcd) Defragment(ctx context.Context) bool {
	return e.Backend.Replicas(ctx)[0].Defragment(ctx, false) == nil
}

// ClaimLate sends the claim of a candidate that saw the leader key at an earlier revision.
func (e *Etcd) ClaimLate(ctx context.Context, c Candidate, saw int64) error {
	_, err := e.leaderKey().Claim(ctx, c, saw, 0)
	return err
}
