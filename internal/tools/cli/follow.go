package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// follow calls look with the current fleet, and again after changes, until it returns true. It rides out any
// outage. If ctx ends first, the error is its cause.
func (e *env) follow(ctx context.Context, options client.CacheOptions, look func(*fleet.View) bool) error {
	c, err := e.connect(ctx)
	if err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	f := fleet.NewView(func([]string) {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	options.OnUpdate, options.OnDisconnect = e.reportOutages(func(client.Update) {})

	errDone := errors.New("done")
	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return f.Follow(running, c, options) })
	tasks.Go(func() error {
		for {
			select {
			case <-running.Done():
				return nil
			case <-changed:
			}
			start := time.Now()
			if f.Current() && look(f) {
				return errDone
			}
			// A look costs as much as the fleet is large, so a busy fleet gets fewer of them.
			wait.Sleep(running, min(time.Second, 4*time.Since(start)))
		}
	})
	switch err := tasks.Wait(); {
	case errors.Is(err, errDone):
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return err
	}
}

// reportOutages returns callbacks for a cache that say when it loses the cluster and finds it again.
func (e *env) reportOutages(onUpdate func(client.Update)) (func(client.Update), func(error)) {
	lost := false
	return func(update client.Update) {
			if lost && update.Synced {
				lost = false
				e.notef("Connected again.")
			}
			onUpdate(update)
		}, func(err error) {
			if !lost {
				lost = true
				e.notef("Connection lost, trying again: %s", message(err))
			}
		}
}

// step is how a job on one node stands. One of done, err and waitingFor is set.
type step struct {
	done       string
	err        error
	waitingFor string
	// stuck says that the wait is no ordinary one, and is worth a line that stays on a terminal.
	stuck bool
}

// awaitEach waits until judge finds each node done or failed. A node that has been deleted is nil now.
func (e *env) awaitEach(ctx context.Context, nodes []*curatorv1.Node, judge func(ctx context.Context, before, now *curatorv1.Node) step) error {
	var options client.CacheOptions
	if len(nodes) == 1 {
		options.Node = nodes[0].GetId()
	}
	left := nodes
	said, explainer := map[string]string{}, e.explainWaits(nodes)
	var waits []string
	var failures []error
	err := e.follow(ctx, options, func(f *fleet.View) bool {
		var still []*curatorv1.Node
		waits = waits[:0]
		for _, n := range left {
			now := f.WithHealth(n.GetId())
			switch s := judge(ctx, n, now); {
			case s.done != "":
				e.resultf("%s %s", n.GetName(), s.done)
			case s.err != nil:
				failures = append(failures, s.err)
				if len(nodes) > 1 {
					e.notef("Error: %s", message(s.err))
				}
			default:
				wait := n.GetName() + " is waiting for " + s.waitingFor + explainer.suffix(ctx, now)
				if said[n.GetId()] != wait && (s.stuck || !e.live) {
					e.notef("%s", wait)
				}
				said[n.GetId()], still, waits = wait, append(still, n), append(waits, wait)
			}
		}
		left = still
		if len(left) > 0 && len(nodes) == 1 {
			e.tickf("%s", waits[0])
		} else if len(left) > 0 {
			e.tickf("%d of %d left: %s", len(left), len(nodes), waits[0])
		}
		return len(left) == 0
	})
	e.endProgress()
	switch {
	case err != nil && len(waits) == 0:
		return fmt.Errorf("%s; what was requested still stands", message(err))
	case err != nil:
		return fmt.Errorf("%s with %d of %d left; what was requested still stands:\n  %s", message(err), len(left), len(nodes), firstFew(waits, 20, "\n  "))
	case len(failures) > 0 && len(nodes) == 1:
		return failures[0]
	case len(failures) > 0:
		return fmt.Errorf("%d of %s did not finish", len(failures), count(len(nodes), "node"))
	}
	return nil
}

// firstFew joins up to most items, and counts the rest.
func firstFew(items []string, most int, separator string) string {
	if len(items) <= most {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
}
