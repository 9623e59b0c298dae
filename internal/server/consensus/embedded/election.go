package embedded

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

// Elect makes raft's leader the cluster's, so a failover costs one election and no lease.
func (m *Member) Elect(ctx context.Context, key *consensus.LeaderKey, c consensus.Candidate) (consensus.Claim, error) {
	changed := m.server.LeaderChangedNotify()
	for !m.isLeader() {
		select {
		case <-changed:
			changed = m.server.LeaderChangedNotify()
		case <-ctx.Done():
			return consensus.Claim{}, ctx.Err()
		}
	}
	if m.stopping.Load() {
		return consensus.Claim{}, consensus.ErrClosed
	}
	ctx, cancel := m.Attempt(ctx)
	defer cancel()
	current, _, err := key.Read(ctx)
	if err != nil {
		return consensus.Claim{}, err
	}
	if !m.isLeader() {
		return consensus.Claim{}, consensus.ErrOutrun
	}
	revision, err := key.Claim(ctx, c, current.GetModRevision(), clientv3.NoLease)
	return consensus.Claim{Revision: revision, Hold: func(ctx context.Context) { m.whileLeader(ctx, changed) }}, err
}

// whileLeader polls as well, because etcd announces a new leader but not the loss of one.
func (m *Member) whileLeader(ctx context.Context, changed <-chan struct{}) {
	for m.isLeader() {
		select {
		case <-changed:
			return
		case <-ctx.Done():
			return
		case <-time.After(raftTick):
		}
	}
}

// WatchLimit is zero, since a watch inside the process cannot freeze by itself.
func (*Member) WatchLimit() time.Duration { return 0 }

// StepDown hands raft's leadership to the fittest other voter, if this member has it.
func (m *Member) StepDown(ctx context.Context) error {
	voters := m.otherVoters()
	if !m.isLeader() || len(voters) == 0 {
		return nil
	}
	ctx, cancel := m.Attempt(ctx)
	defer cancel()
	if err := m.moveLeader(ctx, voters); err != nil && m.isLeader() {
		return err
	}
	return nil
}

// Attempt ends early when raft changes its leader, which is when proposals get lost.
func (m *Member) Attempt(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, consensus.AttemptTimeout)
	changed := m.server.LeaderChangedNotify()
	go func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}
