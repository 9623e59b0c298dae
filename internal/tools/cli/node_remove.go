package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func nodeDecommissionCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "decommission (NODE... | -l SELECTOR | --all)",
		Short: "Have nodes clean up, and take them out of service",
		Long: `Decommission nodes. Once a node has no holds, its agent runs the decommission hook
until it succeeds, and destroys its key. Until the hook starts, --cancel takes the
request back.

Every node is checked before any is changed. The command then shows them, asks, and
acts on just those. With -l or --all, members and nodes in the wrong state are
skipped. --wait fails if a request is cancelled or forced meanwhile.

--force is for a machine that is gone: it is DECOMMISSIONED at once, with its
clean-up unconfirmed. Should it come back it cleans up, so release its holds first.`,
		Example: `  curatorctl node decommission web-1 --wait
  curatorctl node decommission -l rack=r4 --dry-run
  curatorctl node decommission web-1 --cancel
  curatorctl node decommission web-2 --force --yes`,
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodes(stateUp, stateRequested, stateDecommissioning),
	}
	nodes := selectionFlags(e, cmd)
	wait := cmd.Flags().Bool("wait", false, "wait until every node has cleaned up")
	cancel := cmd.Flags().Bool("cancel", false, "take the request back, if the clean-up has not started")
	force := cmd.Flags().Bool("force", false, "do not wait for the agent: the machine is gone")
	dryRun := cmd.Flags().Bool("dry-run", false, "check and list the nodes, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *cancel && (*force || *wait) {
			return usagef("--cancel does not go with --force or --wait")
		}
		if err := nodes.take(args); err != nil {
			return err
		}
		if *cancel {
			return e.cancelDecommission(cmd.Context(), nodes, *dryRun)
		}
		asked, err := e.decommission(cmd.Context(), nodes, *force, *dryRun, *wait && !*force)
		if !*wait || *force || len(asked) == 0 || (err != nil && cmd.Context().Err() != nil) {
			return err
		}
		return errors.Join(err, e.awaitEach(cmd.Context(), asked, e.decommissionProgress))
	}
	return cmd
}

// decommission returns the nodes whose request stands.
func (e *env) decommission(ctx context.Context, s *selection, force, dryRun, wait bool) ([]*curatorv1.Node, error) {
	var finished atomic.Bool
	nodes, err := e.preflight(ctx, s, func(ctx context.Context, n *curatorv1.Node) error {
		// A wait must fail for a machine that may still hold its data.
		if s.byLabel() && n.GetState() == stateDecommissioned && (!wait || !nodeview.Unconfirmed(n)) {
			finished.Store(true)
			return fleet.Skip{Reason: fmt.Errorf("%s %s", n.GetName(), stateInWords(n))}
		}
		return s.unlessIneligible(n, func() error {
			_, err := call(ctx, e, e.client.Management().DecommissionNode, &curatorv1.DecommissionNodeRequest{Id: n.GetId(), Force: force, DryRun: true})
			return err
		})
	})
	if errors.Is(err, errNoneEligible) && finished.Load() {
		e.notef("Nothing left to do.") // as a second run of the same command finds
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if dryRun {
		for _, n := range nodes {
			if n.GetState() == stateDecommissioned {
				e.resultf("%s is DECOMMISSIONED already", n.GetName())
			} else {
				e.resultf("%s would be decommissioned", n.GetName())
			}
		}
		return nil, nil
	}
	consequence := "Each machine will run its clean-up hook, which may wipe it for good."
	if force {
		consequence = "Each is DECOMMISSIONED at once, which cannot be undone. A machine that is still running, or comes back, runs its clean-up hook."
	}
	if err := e.confirmNodes(ctx, nodes, consequence, "Decommission"); err != nil {
		return nil, err
	}
	return e.changeNodes(ctx, nodes, func(ctx context.Context, n *curatorv1.Node) (string, error) {
		now, err := fleet.DecommissionAsShown(ctx, e.timedManagement(), n, force)
		return n.GetName() + " " + stateInWords(now), err
	})
}

// stateInWords returns "is DECOMMISSIONED (clean-up done)" or the like.
func stateInWords(n *curatorv1.Node) string {
	text := "is " + nodeview.StateName(n.GetState())
	if cleanup, ok := cleanupWords[n.GetDecommission().GetCleanup()]; ok {
		text += " (" + cleanup + ")"
	}
	return text
}

// decommissionProgress counts a node as done only if its clean-up is confirmed, since a script may go on to
// give the machine away.
func (e *env) decommissionProgress(ctx context.Context, before, now *curatorv1.Node) step {
	name := before.GetName()
	switch {
	case now == nil && e.cleanedUp(ctx, before.GetId()):
		return step{done: "was DECOMMISSIONED, and then deleted"}
	case now == nil:
		return step{err: fmt.Errorf("%s was deleted before it confirmed its clean-up", name)}
	case nodeview.Unconfirmed(now):
		return step{err: fmt.Errorf("%s was decommissioned by force, and has not confirmed its clean-up", name)}
	case now.GetState() == stateDecommissioned:
		return step{done: stateInWords(now)}
	case now.GetState() != stateRequested && now.GetState() != stateDecommissioning:
		return step{err: fmt.Errorf("%s is %s: its decommission was cancelled", name, nodeview.StateName(now.GetState()))}
	}
	return step{
		waitingFor: nodeview.WaitingFor(now),
		stuck:      notesCell(now) != "" || now.GetHealth() == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT,
	}
}

// cleanedUp asks the history about a deleted node, because a watch may skip its last version.
func (e *env) cleanedUp(ctx context.Context, id string) bool {
	entries, _ := e.history(ctx, &curatorv1.ListHistoryRequest{Id: id})
	return slices.ContainsFunc(entries, fleet.ConfirmsCleanup)
}

// cancelDecommission does not check every node first: it races the agents, and each node that it saves counts.
func (e *env) cancelDecommission(ctx context.Context, s *selection, dryRun bool) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	targets := named(s.names)
	if s.byLabel() {
		nodes, err := e.matches(ctx, s)
		if err != nil {
			return err
		}
		// One that is DECOMMISSIONING stays in, so that the user hears that it is too late.
		targets = pinned(slices.DeleteFunc(nodes, func(n *curatorv1.Node) bool {
			return n.GetState() != stateRequested && n.GetState() != stateDecommissioning
		}))
		if len(targets) == 0 {
			e.notef("Nothing to do: no such node has a decommission under way.")
			return nil
		}
	}
	return e.change(ctx, targets, fleet.InParallel, func(ctx context.Context, t target) (string, error) {
		resp, err := call(ctx, e, m.CancelDecommission, &curatorv1.CancelDecommissionRequest{Id: t.id, DryRun: dryRun})
		if dryRun {
			return resp.GetNode().GetName() + " would be UP", err
		}
		return resp.GetNode().GetName() + " is UP", err
	})
}

func nodeDeleteCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NODE...",
		Short: "Delete the records of nodes",
		Long: `Delete the records of nodes that are EXPECTED, NEW, STANDBY or DECOMMISSIONED and
have no roles. Any other needs --force. Deleting never starts a clean-up: the
machine's agent just stops. Its history stays.

Every node is checked before any is deleted. The command then shows them, and asks.`,
		Example: `  curatorctl node delete web-1 web-2
  curatorctl node delete lost-1 --force --yes`,
		Args:              arguments(1, -1),
		ValidArgsFunction: e.completeNodes(),
	}
	force := cmd.Flags().Bool("force", false, "also delete nodes that are in service or have roles")
	dryRun := cmd.Flags().Bool("dry-run", false, "check and list the nodes, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		request := func(ctx context.Context, id string, dryRun bool) error {
			_, err := call(ctx, e, e.client.Management().DeleteNode, &curatorv1.DeleteNodeRequest{Id: id, Force: *force, DryRun: dryRun})
			return err
		}
		nodes, err := e.preflight(ctx, &selection{names: args}, func(ctx context.Context, n *curatorv1.Node) error { return request(ctx, n.GetId(), true) })
		if err != nil {
			return err
		}
		if *dryRun {
			for _, n := range nodes {
				e.resultf("%s would be deleted", n.GetName())
			}
			return nil
		}
		if err := e.confirmNodes(ctx, nodes, "Each record is gone for good and its machine is shut out. No clean-up runs.", "Delete"); err != nil {
			return err
		}
		width := fleet.InParallel
		if slices.ContainsFunc(nodes, isMember) {
			width = 1
		}
		return e.change(ctx, pinned(nodes), width, func(ctx context.Context, t target) (string, error) {
			return t.name + " deleted", request(ctx, t.id, false)
		})
	}
	return cmd
}
