package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/internal/wait"
)

// Once reconciles every Node and record one time, after waiting at most timeout for both sides to answer. It takes no
// lease and waits for no pod. Its error lists what is left undone.
func (c *Controller) Once(ctx context.Context, timeout time.Duration) error {
	return c.withCaches(ctx, func(ctx context.Context) error {
		if err := c.waitReady(ctx, timeout); err != nil {
			return err
		}
		names := c.names()
		errs := make([]error, len(names))
		pass := func(limit int, include func(name string) bool) {
			var group errgroup.Group
			group.SetLimit(limit)
			for i, name := range names {
				if include(name) {
					group.Go(func() error {
						errs[i] = c.stepUntilCurrent(ctx, name)
						return nil
					})
				}
			}
			_ = group.Wait()
		}
		if c.DryRun != nil {
			pass(1, func(string) bool { return true }) // one at a time, so that the output is sorted
		} else {
			// The Nodes go first, so that a record is released in the pass that deletes its Node of another name.
			nodes, _ := c.index.names()
			isNode := func(name string) bool {
				_, found := slices.BinarySearch(nodes, name)
				return found
			}
			pass(workers, isNode)
			pass(workers, func(name string) bool { return !isNode(name) })
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		return summarize(names, errs)
	})
}

// stepUntilCurrent steps until the decision for name has been made on current data.
func (c *Controller) stepUntilCurrent(ctx context.Context, name string) error {
	limit, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return wait.Retry(limit, wait.Backoff(10*time.Millisecond, 5*time.Second), func() error {
		err := c.step(ctx, name)
		if outdated(err) {
			return err
		}
		return wait.Permanent(err)
	})
}

// summarize lists the names that failed, those with the same cause on one line.
func summarize(names []string, errs []error) error {
	var causes []string
	byCause, failed := map[string][]string{}, 0
	for i, err := range errs {
		if err == nil {
			continue
		}
		cause := err.Error()
		if byCause[cause] == nil {
			causes = append(causes, cause)
		}
		byCause[cause] = append(byCause[cause], names[i])
		failed++
	}
	if failed == 0 {
		return nil
	}
	var lines strings.Builder
	for _, cause := range causes {
		fmt.Fprintf(&lines, "\n  %s: %s", listSome(byCause[cause], 10), cause)
	}
	return fmt.Errorf("work is left on %s:%s", count(failed, "node"), &lines)
}
