package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// vet returns the selected nodes, each once, if check accepts or skips every one of them.
func (e *env) vet(ctx context.Context, s *selection, check func(context.Context, *curatorv1.Node) error) ([]*curatorv1.Node, error) {
	if _, err := e.connect(ctx); err != nil {
		return nil, err
	}
	nodes := make([]*curatorv1.Node, len(s.names))
	if len(s.names) == 0 {
		var err error
		if nodes, err = e.matches(ctx, s); err != nil {
			return nil, err
		}
	}
	var accepted []*curatorv1.Node
	var refusals []error
	seen := map[string]bool{}
	stopped := inOrder(ctx, len(nodes), inParallel, func(ctx context.Context, i int) (err error) {
		if nodes[i] == nil {
			if nodes[i], err = e.getNode(ctx, s.names[i]); err != nil {
				return err
			}
		}
		return check(ctx, nodes[i])
	}, func(i int, err error) {
		switch _, skipped := errors.AsType[skip](err); {
		case skipped:
			e.notef("Skipped: %s", about(nodes[i].GetName(), err))
		case err != nil && nodes[i] != nil:
			refusals = append(refusals, errors.New(about(nodes[i].GetName(), err)))
		case err != nil:
			refusals = append(refusals, err)
		case !seen[nodes[i].GetId()]:
			seen[nodes[i].GetId()] = true
			accepted = append(accepted, nodes[i])
		}
		e.tickf("checked %d of %d", i+1, len(nodes))
	})
	e.endProgress()
	switch {
	case stopped != nil:
		return nil, fmt.Errorf("%s; nothing was changed", message(stopped))
	case len(refusals) > 0 && len(nodes) == 1:
		return nil, refusals[0]
	case len(refusals) > 0:
		for _, err := range refusals {
			e.notef("Error: %s", message(err))
		}
		return nil, fmt.Errorf("%d of %s cannot be changed, so nothing was changed", len(refusals), count(len(nodes), "node"))
	case len(accepted) == 0:
		return nil, errNoneEligible
	}
	return accepted, nil
}

// unlessIneligible runs try, but skips a node that a selector matched if it is a member or in the wrong state.
func (s *selection) unlessIneligible(n *curatorv1.Node, try func() error) error {
	if !s.byLabel() {
		return try()
	}
	if isMember(n) {
		return skip{fmt.Errorf("%s is a member of the cluster", n.GetName())}
	}
	err := try()
	if client.Reason(err) == fault.WrongState {
		return skip{err}
	}
	return err
}

// confirmNodes shows nodes and what will happen to them, and asks.
func (e *env) confirmNodes(ctx context.Context, nodes []*curatorv1.Node, consequence, verb string) error {
	t := newTable(e.stderr, "NAME", "ID", "STATE", "HEALTH", "ROLES", "NOTES", "LABELS")
	for _, n := range nodes {
		t.row(n.GetName(), n.GetId(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()), rolesCell(n), notesCell(n), labelsCell(n))
	}
	_ = t.flush() // With --yes nobody need be reading, and otherwise the question fails to appear too.
	e.notef("%s", consequence)
	what := count(len(nodes), "node")
	if len(nodes) == 1 {
		what = nodes[0].GetName()
	}
	return e.confirm(ctx, verb+" "+what+"?")
}
