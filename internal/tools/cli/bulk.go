package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// inParallel calls at once let the cluster commit them together.
	inParallel = 32
	// grace lets the calls under way at Ctrl-C finish, so that the user learns what became of them.
	grace = time.Second
)

var errNotTried = errors.New("not tried")

// inOrder runs do for 0 to n-1, width at a time, and reports each result in that order. It starts no more once ctx
// has ended or a failure shows that the rest would fail too; it then returns why, and reports [errNotTried].
func inOrder(ctx context.Context, n, width int, do func(context.Context, int) error, report func(int, error)) error {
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
				err := errNotTried
				if starting.Err() == nil {
					err = do(calls, i)
				}
				if errors.Is(err, errTimedOut) || client.Reason(err) == fault.UnknownIdentity {
					stop(err)
				}
				results[i] <- err
			}
		})
	}
	for i, result := range results {
		report(i, <-result)
	}
	return context.Cause(starting)
}

// skip is the error for a node that a selector matched but the change does not apply to.
type skip struct{ error }

// change makes one change to each target, and prints the line that it returns. It goes on after a failure, and
// its error says how far it got.
func (e *env) change(ctx context.Context, targets []target, width int, do func(context.Context, target) (string, error)) error {
	lines := make([]string, len(targets))
	var done, failed, untried int
	var last error
	stopped := inOrder(ctx, len(targets), width, func(ctx context.Context, i int) (err error) {
		lines[i], err = do(ctx, targets[i])
		return err
	}, func(i int, err error) {
		_, skipped := errors.AsType[skip](err)
		switch {
		case err == nil:
			done++
			e.resultf("%s", lines[i])
		case skipped:
			e.notef("Skipped: %s", about(targets[i].name, err))
		case errors.Is(err, errNotTried):
			untried++
		default:
			failed++
			if last = err; len(targets) > 1 {
				e.notef("Error: %s", about(targets[i].name, err))
			}
		}
		e.tickf("%d of %d", i+1, len(targets))
	})
	e.endProgress()
	switch {
	case untried > 0:
		return fmt.Errorf("%s; %d of %d done, %d failed and %d not tried", message(stopped), done, len(targets), failed, untried)
	case failed > 0 && len(targets) == 1:
		return last
	case failed > 0:
		return fmt.Errorf("%d of %d done and %d failed", done, len(targets), failed)
	case done == 0:
		return errNoneEligible
	}
	return nil
}

// changeNodes is change for records that have been read. It also returns those that it changed.
func (e *env) changeNodes(ctx context.Context, nodes []*curatorv1.Node, do func(context.Context, *curatorv1.Node) (string, error)) ([]*curatorv1.Node, error) {
	position := make(map[string]int, len(nodes))
	for i, n := range nodes {
		position[n.GetId()] = i
	}
	changed := make([]*curatorv1.Node, len(nodes))
	err := e.change(ctx, pinned(nodes), inParallel, func(ctx context.Context, t target) (string, error) {
		i := position[t.id]
		line, err := do(ctx, nodes[i])
		if err == nil {
			changed[i] = nodes[i]
		}
		return line, err
	})
	return slices.DeleteFunc(changed, func(n *curatorv1.Node) bool { return n == nil }), err
}

var errNoneEligible = errors.New("every node that matches was skipped; nothing was changed")

// about returns the message of err, with the name that it is about in front.
func about(name string, err error) string {
	text := message(err)
	if strings.HasPrefix(text, name+" ") {
		return text
	}
	return name + ": " + text
}
