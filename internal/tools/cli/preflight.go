package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// preflight returns the selected nodes, each once, if check accepts or skips every one of them.
func (e *env) preflight(ctx context.Context, s *selection, check func(context.Context, *curatorv1.Node) error) ([]*curatorv1.Node, error) {
	if _, err := e.connect(ctx); err != nil {
		return nil, err
	}
	total, get := len(s.names), func(ctx context.Context, i int) (*curatorv1.Node, error) { return e.getNode(ctx, s.names[i]) }
	if total == 0 {
		matches, err := e.matches(ctx, s)
		if err != nil {
			return nil, err
		}
		total, get = len(matches), func(_ context.Context, i int) (*curatorv1.Node, error) { return matches[i], nil }
	}

	var refusals []error
	accepted, tally := fleet.Preflight(ctx, total, get, check, func(i int, n *curatorv1.Node, err error) {
		switch {
		case fleet.Skipped(err):
			e.notef("Skipped: %s", about(n.GetName(), err))
		case err != nil && n != nil:
			refusals = append(refusals, errors.New(about(n.GetName(), err)))
		case err != nil:
			refusals = append(refusals, err)
		}
		e.tickf("checked %d of %d", i+1, total)
	})
	e.endProgress()
	switch {
	case tally.Stopped != nil:
		return nil, fmt.Errorf("%s; nothing was changed", message(tally.Stopped))
	case len(refusals) > 0 && total == 1:
		return nil, refusals[0]
	case len(refusals) > 0:
		for _, err := range refusals {
			e.notef("Error: %s", message(err))
		}
		return nil, fmt.Errorf("%d of %s cannot be changed, so nothing was changed", len(refusals), count(total, "node"))
	case len(accepted) == 0:
		return nil, errNoneEligible
	}
	return accepted, nil
}

// unlessIneligible runs try, but skips a node that a selector matched if it is a member, in the wrong state or protected.
func (s *selection) unlessIneligible(n *curatorv1.Node, try func() error) error {
	if !s.byLabel() {
		return try()
	}
	if isMember(n) {
		return fleet.Skip{Reason: fmt.Errorf("%s is a member of the cluster", n.GetName())}
	}
	err := try()
	if client.Reason(err) == fault.WrongState || client.Reason(err) == fault.Policy {
		return fleet.Skip{Reason: err}
	}
	return err
}

// confirmNodes shows nodes and what will happen to them, and asks.
func (e *env) confirmNodes(ctx context.Context, nodes []*curatorv1.Node, consequence, verb string) error {
	e.showNodes(nodes)
	e.notef("%s", consequence)
	return e.confirm(ctx, e.questionAbout(nodes, verb))
}

func (e *env) showNodes(nodes []*curatorv1.Node) {
	t := newTable(e.stderr, "NAME", "ID", "STATE", "HEALTH", "ROLES", "NOTES", "LABELS")
	for _, n := range nodes {
		t.row(n.GetName(), n.GetId(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()), rolesCell(n), notesCell(n), labelsCell(n))
	}
	_ = t.flush() // With --yes nobody need be reading, and otherwise the question fails to appear too.
}

func (e *env) questionAbout(nodes []*curatorv1.Node, verb string) string {
	what := count(len(nodes), "node")
	if len(nodes) == 1 {
		what = nodes[0].GetName()
	}
	return e.inCluster(verb + " " + what + "?")
}

// confirmCleanup precedes a change that lets the pending decommission of n go ahead. Unless it can ask, it only says
// what will follow.
func (e *env) confirmCleanup(ctx context.Context, n *curatorv1.Node, consequence, verb string) error {
	nodes := []*curatorv1.Node{n}
	if e.willAsk() {
		e.showNodes(nodes)
	}
	e.notef("%s", consequence)
	e.warnOfMachines(nodes)
	return e.confirmAtTerminal(ctx, e.questionAbout(nodes, verb))
}

func changedSinceShown(n *curatorv1.Node, what string) error {
	return fmt.Errorf("%s was left alone, because its %s changed meanwhile; run the command again", n.GetName(), what)
}
