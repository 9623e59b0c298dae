package cli

import (
	"context"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// unfinished reports whether n has a decommission, forced or not, whose clean-up is not confirmed.
func unfinished(n *curatorv1.Node) bool {
	return n.GetState() == stateRequested || n.GetState() == stateDecommissioning || nodeview.Unconfirmed(n)
}

// cancelDecommission does not check every node first: it races the agents, and each node that it saves counts.
func (e *env) cancelDecommission(ctx context.Context, s *selection, dryRun bool) error {
	if _, err := e.connect(ctx); err != nil {
		return err
	}
	targets := named(s.names)
	if s.byLabel() {
		if err := e.checkNegations(ctx, s, warnOfSuspectKey); err != nil {
			return err
		}
		nodes, err := e.matches(ctx, s)
		if err != nil {
			return err
		}
		for _, n := range nodes {
			switch {
			case unfinished(n): // even if it has begun, so that the user hears that it is too late
				targets = append(targets, target{id: n.GetId(), name: n.GetName()})
			case n.GetState() == stateDecommissioned:
				e.notef("Skipped: %s %s", n.GetName(), stateInWords(n))
			}
		}
		if len(targets) == 0 {
			e.notef("Nothing to do: no such node has a decommission under way.")
			return nil
		}
	}
	return e.takeBack(ctx, targets, func(ctx context.Context, t target) (string, error) {
		return cancelOne(ctx, e.timedManagement(), t.id, dryRun)
	})
}

func cancelOne(ctx context.Context, m curatorv1.ManagementServiceClient, id string, dryRun bool) (string, error) {
	resp, err := m.CancelDecommission(ctx, &curatorv1.CancelDecommissionRequest{Id: id, DryRun: dryRun})
	if client.Reason(err) == fault.WrongState {
		// A forced node that is not known to have begun is refused only if an older server has had a part in it.
		got, _ := m.GetNode(ctx, &curatorv1.GetNodeRequest{Id: id})
		if n, d := got.GetNode(), got.GetNode().GetDecommission(); nodeview.Unconfirmed(n) && !d.GetBegun() && d.GetLastError() == "" {
			return "", fmt.Errorf("%[1]s is DECOMMISSIONED: it is too late to cancel, because the server that forced it is too old to take back --force; "+
				"to keep the machine from cleaning up when it comes back, run curatorctl node delete %[1]s and enrol it anew", n.GetName())
		}
	}
	if err != nil {
		return "", err
	}
	n := resp.GetNode()
	line := n.GetName() + " is UP"
	if dryRun {
		line = n.GetName() + " would be UP"
	}
	if len(n.GetKeyFingerprint()) == 0 && !n.GetReplacementPending() {
		line += ", but has no key; give it a machine with curatorctl node replace " + n.GetName()
	}
	return line, nil
}
