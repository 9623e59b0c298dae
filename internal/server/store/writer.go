package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

const (
	// maxQueued is how many writes may wait, which is about a second's work.
	maxQueued     = 20_000
	commitTimeout = 10 * time.Second
	// A term that ends in a handover still gets the answer to its last commit, so that no outcome is left unknown.
	lastCommitGrace = 500 * time.Millisecond
)

// ErrNotLeader says that this member does not lead. Nothing was written.
var ErrNotLeader = fault.New(fault.NotServing, "the cluster is choosing a new leader; try again")

var (
	errOverloaded = fault.New(fault.Overloaded, "%d writes are waiting already, which is the limit; try again shortly", maxQueued)
	errUnknown    = fault.New(fault.OutcomeUnknown, "the outcome is unknown: etcd did not confirm the write, which may still take effect; check before you repeat it")
	errDeposed    = errors.New("another member has taken over")
)

// queued is a change that waits for the writer.
type queued struct {
	ctx     context.Context
	request *Request
	change  Change
	done    *sync.WaitGroup

	wrote bool
	err   error
}

// writer is the one goroutine that changes records, for one term.
type writer struct {
	store *Store
	fence clientv3.Cmp
	wake  chan struct{}
	// replaced is the space of the versions that have become old since the writer last compacted etcd.
	replaced int64
	shedding sync.Once

	mu     sync.Mutex
	queue  []*queued
	closed bool
}

// Leading reports whether this member takes writes, as far as it knows.
func (s *Store) Leading() bool { return s.writer.Load() != nil }

// Lead takes writes until the term or ctx ends, and calls begin once it has caught up, just before the first.
// It also returns when the outcome of a commit is unknown. Nothing more may be decided then until the election
// has been won anew, which moves the fence so that the commit cannot land later.
func (s *Store) Lead(ctx context.Context, term *consensus.Term, begin func()) error {
	w := &writer{store: s, fence: term.Fence(), wake: make(chan struct{}, 1)}
	// etcdCtx outlives ctx and the term by lastCommitGrace.
	etcdCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel()
	ended := make(chan struct{})
	watcher.Go(func() {
		defer cancel()
		select {
		case <-term.Done():
		case <-ctx.Done():
		case <-etcdCtx.Done():
		}
		close(ended)
		select {
		case <-time.After(lastCommitGrace):
		case <-etcdCtx.Done():
		}
	})

	if err := w.catchUp(etcdCtx); err != nil {
		return err
	}
	begin()
	s.writer.Store(w)
	defer w.close()
	return w.run(etcdCtx, ended)
}

// catchUp waits for all that earlier terms committed. Nothing can follow, once the fence is seen to hold.
func (w *writer) catchUp(ctx context.Context) error {
	ctx, cancel := w.store.load.WithTimeout(ctx, commitTimeout)
	defer cancel()
	revision, fenced, err := w.store.readHead(ctx, w.fence)
	if err != nil {
		return err
	}
	if !fenced {
		return errDeposed
	}
	return w.store.waitFor(ctx, revision)
}

func (w *writer) enqueue(requests []queued) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return ErrNotLeader
	}
	if len(w.queue) >= maxQueued {
		return errOverloaded
	}
	for i := range requests {
		w.queue = append(w.queue, &requests[i])
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
	return nil
}

// hasMore reports whether more than one write is waiting, those of the commit under way included. The writer may be nil.
func (w *writer) hasMore() bool {
	return w != nil && w.queued() > 1
}

func (w *writer) queued() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.queue)
}

// run commits, as one batch, whatever arrived during the previous commit.
func (w *writer) run(ctx context.Context, ended <-chan struct{}) error {
	var crowd gatherer
	for leftOver := false; ; {
		select {
		case <-ended:
			return nil
		default:
		}
		if w.queued() == 0 {
			select {
			case <-w.wake:
			case <-ended:
			}
			continue
		}
		if !leftOver && w.store.busy() {
			time.Sleep(busyPause - time.Since(crowd.noted))
		} else if !leftOver {
			crowd.wait(w.queued, w.wake)
		}
		w.mu.Lock()
		waiting := w.queue // enqueue only appends, so this part of the array is the writer's
		w.mu.Unlock()

		if err := w.shedHistory(ctx); err != nil {
			return err
		}
		b, taken := w.store.decide(waiting)
		err := w.commit(ctx, b, taken)
		crowd.note(w.queued())
		leftOver = taken < len(waiting)
		for _, r := range waiting[:taken] {
			if err != nil {
				r.err = ErrNotLeader
				if r.wrote && !errors.Is(err, errDeposed) {
					r.err = errUnknown
				}
			}
			r.done.Done()
		}
		w.mu.Lock()
		clear(w.queue[:taken])
		w.queue = w.queue[taken:]
		w.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (w *writer) commit(ctx context.Context, b *batch, requests int) error {
	s := w.store
	ctx, cancel := s.load.WithTimeout(ctx, commitTimeout)
	defer cancel()
	// The head is compared too: whatever else goes wrong, a batch lands only on the state that it was decided on.
	conditions := []clientv3.Cmp{w.fence, clientv3.Compare(clientv3.ModRevision(s.key(headKey)), "=", b.headRevision)}

	ops := b.seal()
	if len(ops) == 0 {
		_, held, err := s.readHead(ctx, conditions...)
		if err == nil && !held {
			return errDeposed
		}
		return err
	}
	w.makeRoom(ctx, b)
	s.inFlight.Store(b.delta)
	defer s.inFlight.Store(nil)
	started := time.Now()
	reply, err := s.etcd.Client.Txn(ctx).If(conditions...).Then(ops...).Commit()
	if err != nil {
		return fmt.Errorf("the outcome of a commit is unknown: %w", err)
	}
	if !reply.Succeeded {
		return errDeposed
	}
	s.apply(b.delta, reply.Header.Revision, w.hasMore())
	s.onCommit(requests, time.Since(started))
	return nil
}

func (w *writer) close() {
	w.store.writer.Store(nil)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	for _, r := range w.queue {
		r.err = ErrNotLeader
		r.done.Done()
	}
	w.queue = nil
}
