package store

import (
	"context"
	"errors"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/load"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// A member checks its quorum this often when no caller makes it.
	probeInterval = 500 * time.Millisecond
	// A follower's read takes two round trips, and two more if etcd is busy with another's. They may be 600 ms each.
	readIndexTimeout = 3 * time.Second
	// offlineAfter outlasts an election, and ends streams well within 5 s of losing the quorum.
	offlineAfter     = 4 * time.Second
	watchdogInterval = 100 * time.Millisecond
)

var errNoQuorum = fault.New(fault.NotServing, "this member cannot reach a quorum; see curatorctl cluster status")

// barrier shares one read of etcd among all who ask while the previous one is under way.
type barrier struct {
	wanted chan struct{}

	mu sync.Mutex
	// next has not started, so its answer will be newer than the call of anyone who waits for it.
	next *readIndexRequest
	// online ends when the member has been without a quorum for offlineAfter, and is replaced when it is back.
	online    context.Context
	goOffline context.CancelCauseFunc
	// confirmed measures the time since etcd last answered a read with a quorum. If it counted from the start of that
	// read, two slow reads in a row would look like a lost quorum. If it counted from when the mirror had caught up, a
	// lagging member would keep its streams open for too long.
	confirmed load.Stopwatch
}

// readIndexRequest is one read of the head's revision, and the wait for the mirror to reach it.
type readIndexRequest struct {
	done    chan struct{}
	leading bool
	err     error
}

func newBarrier() *barrier {
	b := &barrier{wanted: make(chan struct{}, 1), next: &readIndexRequest{done: make(chan struct{})}}
	b.online, b.goOffline = context.WithCancelCause(context.Background())
	b.goOffline(fault.New(fault.NotServing, "this member is starting, and has no quorum yet"))
	return b
}

// Sync returns once the mirror holds every write that was acknowledged before the call, which makes the reads that
// follow linearizable. It also reports whether this member was the leader at some moment during the call.
func (s *Store) Sync(ctx context.Context) (leading bool, err error) {
	b := s.barrier
	b.mu.Lock()
	r := b.next
	b.mu.Unlock()
	select {
	case b.wanted <- struct{}{}:
	default:
	}
	select {
	case <-r.done:
		return r.leading, r.err
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// Online returns a context that has ended, with the cause for callers, if this member has no quorum, and that ends
// when it loses it. Without a quorum the mirror would go quiet, which looks just like a fleet at rest.
func (s *Store) Online() context.Context {
	s.barrier.mu.Lock()
	defer s.barrier.mu.Unlock()
	return s.barrier.online
}

func (s *Store) runBarrier(ctx context.Context) error {
	b := s.barrier
	defer b.stop()
	if s.WaitLoaded(ctx) != nil {
		return nil
	}
	var watchdog sync.WaitGroup
	defer watchdog.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog.Go(func() {
		for wait.Sleep(ctx, watchdogInterval) {
			if b.goOfflineIfSilent() {
				s.log.Warn("this member has lost its quorum, and serves nothing until it is back")
			}
		}
	})
	probe := time.NewTicker(probeInterval)
	defer probe.Stop()
	for first := true; ; {
		b.mu.Lock()
		r := b.next
		b.next = &readIndexRequest{done: make(chan struct{})}
		b.mu.Unlock()

		leading, answered, err := s.catchUp(ctx)
		r.leading = leading
		if err != nil {
			r.err = errNoQuorum
		} else {
			cameBack := b.confirm(answered)
			if cameBack && !first {
				s.log.Info("this member has its quorum again")
			}
			first = false
		}
		close(r.done)
		if errors.Is(err, errReplaced) {
			return err
		}
		if s.busy() {
			time.Sleep(busyPause)
		}
		select {
		case <-b.wanted:
		case <-probe.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// catchUp waits for the head's revision rather than etcd's, which also moves for keys that the mirror never sees.
func (s *Store) catchUp(ctx context.Context) (leading bool, answered load.Stopwatch, err error) {
	ctx, cancel := s.load.WithTimeout(ctx, readIndexTimeout)
	defer cancel()
	for ; ctx.Err() == nil; wait.Sleep(ctx, retryPause) {
		_, known := s.currentHead()
		var fence []clientv3.Cmp
		if w := s.writer.Load(); w != nil {
			fence = append(fence, w.fence)
		}
		revision, fenced, err := s.readHead(ctx, fence...)
		if err != nil {
			continue
		}
		answered = s.load.Start()
		if revision < known {
			return false, answered, errReplaced
		}
		return fenced && fence != nil, answered, s.waitFor(ctx, revision)
	}
	return false, answered, ctx.Err()
}

// readHead returns the head's revision, or 0 if there is none, and whether the conditions held. It is linearizable.
func (s *Store) readHead(ctx context.Context, conditions ...clientv3.Cmp) (revision int64, held bool, err error) {
	get := clientv3.OpGet(s.key(headKey))
	reply, err := s.etcd.Client.Txn(ctx).If(conditions...).Then(get).Else(get).Commit()
	if err != nil {
		return 0, false, err
	}
	for _, kv := range reply.Responses[0].GetResponseRange().GetKvs() {
		revision = kv.ModRevision
	}
	return revision, reply.Succeeded, nil
}

// confirm notes a read that had a quorum, and reports whether that brings the member online.
func (b *barrier) confirm(since load.Stopwatch) (cameBack bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.confirmed, cameBack = since, b.online.Err() != nil
	if cameBack {
		b.online, b.goOffline = context.WithCancelCause(context.Background())
	}
	return cameBack
}

func (b *barrier) goOfflineIfSilent() (wentOffline bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.online.Err() != nil || b.confirmed.Elapsed() < offlineAfter {
		return false
	}
	b.goOffline(errNoQuorum)
	return true
}

// stop fails the waiting request and, since that is never replaced, every later call too.
func (b *barrier) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.next.err = fault.New(fault.NotServing, "this member is stopping")
	b.goOffline(b.next.err)
	close(b.next.done)
}
