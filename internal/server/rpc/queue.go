package rpc

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// maxHandshakes may be under way. One whose client has been silent for handshakeTurn no longer counts.
	maxHandshakes = 256
	handshakeTurn = 2 * time.Second
	// reservedHandshakes more are for members and users, since slow agents can hold all the others.
	reservedHandshakes = 32
	// maxQueueTime is, with its jitter, below the 15 s after which agents give up, so little is spent on one that has gone.
	maxQueueTime = 11 * time.Second
	// maxPatientTime is the same for agents that offer [identity.PatientProtocol]. If they were turned away as soon, their
	// retries would cost a large fleet about as much as its handshakes.
	maxPatientTime = identity.Patience * 2 / 3
	// The next handshake waits while easyBacklog goroutines wait for each processor, but only for maxYield. So callers
	// that are connected come first, and a member that is always busy still takes new ones.
	easyBacklog = 4
	maxYield    = 10 * time.Millisecond
	yieldStep   = 500 * time.Microsecond
	// With heavyBacklog, agents wait for up to maxAgentYield. Each brings calls and writes that cost several handshakes, so
	// a member with little processor time would otherwise fall ever further behind.
	heavyBacklog  = 24
	maxAgentYield = 100 * time.Millisecond
	// A caller that has waited for slowQueue means that the member is not hearing everyone.
	slowQueue = time.Second
)

// rank orders the callers that wait for a handshake. It rests on their own word, and so grants nothing else.
type rank int

const (
	// rankFirst is for members and users, whose Go client says what they are.
	rankFirst rank = iota
	// rankOther is for clients that are not built on the Go client.
	rankOther
	rankAgent
	ranks
)

var errTurnedAway = errors.New("this member is too busy to take another connection")

// handshakeQueue holds callers back between their ClientHello and the costly part of the handshake. Within a rank the
// newest goes first: under overload the oldest are about to give up, and whoever comes after a storm is not behind it.
type handshakeQueue struct {
	backlog func() int
	wake    chan struct{}

	mu sync.Mutex
	// turns counts the handshakes under way.
	turns int
	// waiting has each rank's *waiters, oldest first.
	waiting [ranks]list.List
	// turnedAway is when a caller last was.
	turnedAway time.Time
}

// applicant is a caller that wants a turn.
type applicant struct {
	rank     rank
	patience time.Duration
	// closed ends the wait.
	closed <-chan struct{}
}

type waiter struct {
	since time.Time
	// admitted is closed, under the queue's lock, when the waiter is taken off its list and given a turn.
	admitted chan struct{}
}

func newHandshakeQueue(backlog func() int) *handshakeQueue {
	return &handshakeQueue{backlog: backlog, wake: make(chan struct{}, 1)}
}

// wait returns when the handshake may go on. The caller must call done after it.
func (q *handshakeQueue) wait(ctx context.Context, a applicant) (done func(), err error) {
	w := &waiter{since: time.Now(), admitted: make(chan struct{})}
	q.mu.Lock()
	place := q.waiting[a.rank].PushBack(w)
	q.mu.Unlock()
	q.notify()
	// The jitter spreads out the return of those that are turned away.
	patience := time.NewTimer(wait.Jitter(a.patience))
	defer patience.Stop()
	select {
	case <-w.admitted:
	case <-patience.C:
	case <-a.closed:
	case <-ctx.Done():
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-w.admitted:
	default:
		q.waiting[a.rank].Remove(place)
		q.turnedAway = time.Now()
		return nil, errTurnedAway
	}
	end := sync.OnceFunc(q.endTurn)
	overdue := time.AfterFunc(handshakeTurn, end)
	return func() {
		overdue.Stop()
		end()
	}, nil
}

func (q *handshakeQueue) endTurn() {
	q.mu.Lock()
	q.turns--
	q.mu.Unlock()
	q.notify()
}

func (q *handshakeQueue) notify() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// run gives out turns until ctx ends.
func (q *handshakeQueue) run(ctx context.Context) {
	var admitted, admittedAgent time.Time
	for ctx.Err() == nil {
		switch r, ok := q.nextRank(); {
		case !ok:
			select {
			case <-q.wake:
			case <-ctx.Done():
			}
		case time.Since(admitted) < maxYield && q.backlog() >= easyBacklog,
			r == rankAgent && time.Since(admittedAgent) < maxAgentYield && q.backlog() >= heavyBacklog:
			time.Sleep(yieldStep)
		default:
			q.admit(r)
			if admitted = time.Now(); r == rankAgent {
				admittedAgent = admitted
			}
		}
	}
}

// nextRank returns the first rank with a waiter, if there is a turn for it.
func (q *handshakeQueue) nextRank() (_ rank, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for r := range ranks {
		if q.waiting[r].Len() > 0 {
			return r, q.turns < maxHandshakes || r == rankFirst && q.turns < maxHandshakes+reservedHandshakes
		}
	}
	return 0, false
}

// admit gives a turn to the newest waiter of a rank, unless all have left.
func (q *handshakeQueue) admit(r rank) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if newest := q.waiting[r].Back(); newest != nil {
		q.turns++
		close(q.waiting[r].Remove(newest).(*waiter).admitted)
	}
}

// noteTurnedAway counts a caller that was refused before it could wait.
func (q *handshakeQueue) noteTurnedAway() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.turnedAway = time.Now()
}

// behind reports whether callers are kept waiting, or have just been turned away.
func (q *handshakeQueue) behind() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for r := range q.waiting {
		if oldest := q.waiting[r].Front(); oldest != nil && time.Since(oldest.Value.(*waiter).since) >= slowQueue {
			return true
		}
	}
	return time.Since(q.turnedAway) < slowQueue
}
