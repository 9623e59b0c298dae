package consensus

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/wait"
)

// Candidate is a member that wants to lead, as the leader key stores it.
type Candidate struct {
	ID       string `json:"id"`
	Endpoint string `json:"endpoint"`
}

// Term is one period of leadership. Only its fence makes it safe: Done can come late.
type Term struct {
	fence    clientv3.Cmp
	ctx      context.Context
	end      context.CancelFunc
	finished chan struct{}
}

// Fence holds until the next claim, by anyone. Every transaction of the term must compare it.
func (t *Term) Fence() clientv3.Cmp { return t.fence }

// Done is closed when the term is known to be over.
func (t *Term) Done() <-chan struct{} { return t.ctx.Done() }

// Resign ends the term, in two seconds at most. With an external etcd it frees the leadership for others. With an
// embedded one that stays with raft's leader; see [Etcd.StepDown].
func (t *Term) Resign() {
	t.end()
	<-t.finished
}

// Elector decides when this process may claim the leader key, and for how long.
type Elector interface {
	// Elect waits for this process's turn, and makes one try at claiming key for c.
	Elect(ctx context.Context, key *LeaderKey, c Candidate) (Claim, error)
	// StepDown hands the leadership to another member, where the end of a term does not do so by itself.
	StepDown(context.Context) error
	// WatchLimit is how long a silent watch can be trusted. Zero means for ever.
	WatchLimit() time.Duration
}

// Claim is a write to the leader key that has landed.
type Claim struct {
	Revision int64
	// Hold returns when the right to lead may be lost, or ctx ends.
	Hold func(ctx context.Context)
	// Release, if set, frees the leadership for others once the term is over.
	Release func()
}

// Campaign blocks until c leads. It fails only when ctx ends, or e is closed or removed. The term outlives ctx.
// Each call claims anew, so once it returns no transaction of an earlier term can land.
func (e *Etcd) Campaign(ctx context.Context, c Candidate) (*Term, error) {
	ctx, cancel := e.Life.bind(ctx)
	defer cancel()
	for ctx.Err() == nil {
		claim, err := e.Backend.Elect(ctx, e.leaderKey(), c)
		if err == nil {
			return e.begin(claim), nil
		}
		e.Log.Debug("not elected", "error", err)
		wait.Sleep(ctx, wait.Jitter(RetryPause))
	}
	return nil, context.Cause(ctx)
}

// begin starts a term that lasts while the claim is held and nobody has replaced it.
func (e *Etcd) begin(claim Claim) *Term {
	key := e.leaderKey()
	t := &Term{fence: key.fence(claim.Revision), finished: make(chan struct{})}
	t.ctx, t.end = context.WithCancel(e.Life.Context())
	started := e.Life.Go(func() {
		defer close(t.finished)
		var holding sync.WaitGroup
		holding.Go(func() {
			claim.Hold(t.ctx)
			t.end()
		})
		key.Follow(t.ctx, func(kv *mvccpb.KeyValue) bool { return kv.GetModRevision() == claim.Revision })
		t.end()
		holding.Wait()
		if claim.Release != nil {
			claim.Release()
		}
	})
	if !started {
		close(t.finished)
	}
	return t
}

// StepDown hands raft's leadership, and with it the term, to the fittest other voter. It does nothing if this member
// does not lead, is the only voter, or uses an external etcd. It takes two seconds at most.
func (e *Etcd) StepDown(ctx context.Context) error { return e.Backend.StepDown(ctx) }

// ObserveLeader reports the current claim and each later one, or the zero Candidate while there is none, until ctx
// or e ends. After an outage it reports only the latest. A claim does not prove that its maker is alive.
func (e *Etcd) ObserveLeader(ctx context.Context, report func(Candidate)) {
	ctx, cancel := e.Life.bind(ctx)
	defer cancel()
	last := int64(-1)
	e.leaderKey().Follow(ctx, func(kv *mvccpb.KeyValue) bool {
		if kv.GetModRevision() != last {
			last = kv.GetModRevision()
			report(CandidateIn(kv))
		}
		return true
	})
}
