package fleet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// InParallel calls at once let the cluster commit them together.
	InParallel = 128
	// grace lets the calls under way at an interruption finish, so that the user learns what became of them.
	grace = time.Second
)

var (
	// ErrNotTried is the outcome for an item that a bulk change never came to.
	ErrNotTried = errors.New("not tried")
	// ErrTimedOut marks a failure to get an answer in time. It stops a bulk change, since the rest would fail too.
	ErrTimedOut = errors.New("timed out")
)

// Skip is the error for a node that a selector matched but a change does not apply to.
type Skip struct{ Reason error }

func (s Skip) Error() string { return s.Reason.Error() }

// Skipped reports whether err is a [Skip].
func Skipped(err error) bool {
	_, skipped := errors.AsType[Skip](err)
	return skipped
}

// Tally counts the outcomes of a bulk change.
type Tally struct {
	Done, Skipped, Failed, NotTried int
	// LastFailure is set if Failed is.
	LastFailure error
	// Stopped is why it started no more, if it did.
	Stopped error
}

func (t *Tally) add(err error) {
	switch {
	case err == nil:
		t.Done++
	case Skipped(err):
		t.Skipped++
	case errors.Is(err, ErrNotTried):
		t.NotTried++
	default:
		t.Failed++
		t.LastFailure = err
	}
}

// Each runs do for 0 to n-1, width at a time, and reports each outcome in that order. It goes on after a failure. It
// starts no more once ctx has ended, or a failure shows that the rest would fail too.
func Each(ctx context.Context, n, width int, do func(context.Context, int) error, report func(int, error)) (tally Tally) {
	calls, cancelCalls := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancelCalls(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, func() { cancelCalls(context.Cause(ctx)) }) })()
	starting, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	results := make([]chan error, n)
	for i := range results {
		results[i] = make(chan error, 1)
	}
	var next atomic.Int64
	var workers sync.WaitGroup
	defer workers.Wait()
	for range min(n, width) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				err := ErrNotTried
				if starting.Err() == nil {
					err = do(calls, i)
				}
				if errors.Is(err, ErrTimedOut) || client.Reason(err) == fault.UnknownIdentity {
					stop(err)
				}
				results[i] <- err
			}
		})
	}
	for i, result := range results {
		err := <-result
		tally.add(err)
		report(i, err)
	}
	tally.Stopped = context.Cause(starting)
	return tally
}

// Preflight checks every node before any is changed, and returns those that check accepts, each once. It returns none
// unless every node was accepted or skipped. report hears of each, with a nil node if get failed.
func Preflight(
	ctx context.Context, count int, get func(context.Context, int) (*curatorv1.Node, error),
	check func(context.Context, *curatorv1.Node) error, report func(int, *curatorv1.Node, error),
) ([]*curatorv1.Node, Tally) {
	var accepted []*curatorv1.Node
	nodes, seen := make([]*curatorv1.Node, count), map[string]bool{}
	tally := Each(ctx, count, InParallel, func(ctx context.Context, i int) (err error) {
		if nodes[i], err = get(ctx, i); err != nil {
			return err
		}
		return check(ctx, nodes[i])
	}, func(i int, err error) {
		if err == nil && !seen[nodes[i].GetId()] {
			seen[nodes[i].GetId()] = true
			accepted = append(accepted, nodes[i])
		}
		report(i, nodes[i], err)
	})
	if tally.Stopped != nil || tally.Failed > 0 {
		return nil, tally
	}
	return accepted, tally
}
