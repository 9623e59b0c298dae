package embedded

import (
	"context"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/nodecurator/nodecurator/internal/wait"
)

// etcd first compacts raft's log in memory once it has applied this many entries.
const firstLogCompaction = 100

// campaignIfSoleVoter spares the only voter the election time-out at its start, by sending it the message with which a
// leader tells its successor to campaign at once. Raft ignores that while a change of membership is left to replay.
//
// It is safe only where the log cannot have been compacted, as before the server starts. During a replay etcd may
// compact entries before raft knows them to be applied, and a candidate that then looks for them panics.
func (m *Member) campaignIfSoleVoter(ctx context.Context) {
	if self := uint64(m.server.MemberID()); m.isVoter() && len(m.otherVoters()) == 0 {
		_ = m.server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
	}
}

// campaignAfterReplay tries again for a young log, which still has the founding to replay. One too long for that, but
// without a snapshot yet, waits for the ordinary election.
func (m *Member) campaignAfterReplay(ctx context.Context) {
	for pause := 2 * time.Millisecond; m.server.Lead() == 0 && wait.Sleep(ctx, pause); pause = min(2*pause, raftTick) {
		if committed := m.server.CommittedIndex(); committed > 0 && committed < firstLogCompaction {
			m.campaignIfSoleVoter(ctx)
		}
	}
}

// awaitOwnLog holds calls back until the only voter has applied an entry of its new term. Raft lets a lone leader
// answer reads before that, and after a crash those can miss the last write that it acknowledged.
func (m *Member) awaitOwnLog(ctx context.Context) error {
	if isClosed(m.applied) || len(m.otherVoters()) > 0 {
		return nil
	}
	select {
	case <-m.applied:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
