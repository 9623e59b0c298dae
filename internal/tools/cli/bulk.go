package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// change makes one change to each target, and prints the line that it returns. It goes on after a failure, and
// its error says how far it got.
func (e *env) change(ctx context.Context, targets []target, width int, do func(context.Context, target) (string, error)) error {
	lines := make([]string, len(targets))
	tally := fleet.Each(ctx, len(targets), width, func(ctx context.Context, i int) (err error) {
		lines[i], err = do(ctx, targets[i])
		return err
	}, func(i int, err error) {
		switch {
		case err == nil:
			e.resultf("%s", lines[i])
		case fleet.Skipped(err):
			e.notef("Skipped: %s", about(targets[i].name, err))
		case !errors.Is(err, fleet.ErrNotTried) && len(targets) > 1:
			e.notef("Error: %s", about(targets[i].name, err))
		}
		e.tickf("%d of %d", i+1, len(targets))
	})
	e.endProgress()
	switch {
	case tally.NotTried > 0:
		return fmt.Errorf("%s; %d of %d done, %d failed and %d not tried", message(tally.Stopped), tally.Done, len(targets), tally.Failed, tally.NotTried)
	case tally.Failed > 0 && len(targets) == 1:
		return tally.LastFailure
	case tally.Failed > 0:
		return fmt.Errorf("%d of %d done and %d failed", tally.Done, len(targets), tally.Failed)
	case tally.Done == 0:
		return errNoneEligible
	}
	return nil
}

// changeNodes is change for records that have been read. It also returns those that it changed.
func (e *env) changeNodes(ctx context.Context, nodes []*curatorv1.Node, do func(context.Context, *curatorv1.Node) (string, error)) ([]*curatorv1.Node, error) {
	return e.changeNodesAt(ctx, nodes, fleet.InParallel, do)
}

// changeNodesAt is changeNodes for width nodes at a time.
func (e *env) changeNodesAt(ctx context.Context, nodes []*curatorv1.Node, width int, do func(context.Context, *curatorv1.Node) (string, error)) ([]*curatorv1.Node, error) {
	position := make(map[string]int, len(nodes))
	for i, n := range nodes {
		position[n.GetId()] = i
	}
	changed := make([]*curatorv1.Node, len(nodes))
	err := e.change(ctx, pinned(nodes), width, func(ctx context.Context, t target) (string, error) {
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
