package consensus

import (
	"context"
	"time"
)

// MaintainQuickly is Maintain on a schedule that suits a test.
func (e *Etcd) MaintainQuickly(ctx context.Context) {
	e.maintainOn(ctx, schedule{tick: 20 * time.Millisecond, keep: 100 * time.Millisecond, wasteBytes: 1 << 20, wasteFor: 50 * time.Millisecond})
}

// Crash stops a member without a handover.
func (e *Etcd) Crash() {
	e.closeOnce.Do(func() {
		e.end(ErrClosed)
		e.member.stop()
		e.running.Wait()
		_ = e.Client.Close()
	})
}

func (e *Etcd) LeadsRaft() bool          { return e.member.isLeader() }
func (e *Etcd) RaftIndex() uint64        { return e.member.server.CommittedIndex() }
func (e *Etcd) SetDefragmenting(on bool) { e.member.defragmenting.Store(on) }

// Defragment reports whether the member found it safe to defragment, and did.
func (e *Etcd) Defragment(ctx context.Context) bool { return e.defragmentSelf(ctx, false) == nil }

// ClaimLate sends the claim of a candidate that saw the leader key at an earlier revision.
func (e *Etcd) ClaimLate(ctx context.Context, c Candidate, saw int64) error {
	_, err := e.claim(ctx, c, saw, 0)
	return err
}
