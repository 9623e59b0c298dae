package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

type decommissionFlags struct {
	wait, cancel, force, dryRun bool
	// expect counts only if expectGiven.
	expect      uint
	expectGiven bool
}

func nodeDecommissionCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "decommission (NODE... | -l SELECTOR | --all)",
		Short: "Have nodes clean up, and take them out of service",
		Long: `Decommission nodes. Once a node has no holds, its agent runs the decommission hook
and the eraser, whichever it has, until they succeed, and destroys its key. Until the
agent is approved to begin, --cancel takes the request back, forced or not. Afterwards
"node receipt" shows what was done.

Every node is checked before any is changed. The command then shows them and the disks
that would be erased, warns of machines that have no clean-up or that run a member,
asks, and acts on just those. For more than 10 nodes, or for several that are more
than a quarter of the nodes in service, the answer is their number. In a script, give
it with --expect.

With -l or --all, members and nodes in the wrong state are skipped. A negative term
(!=, notin, !key) whose key no node has is refused if the selector has no positive
term, or if the key is close to one that exists.

A request past a budget is accepted, and waits under the hold "budget". The command
says which nodes must wait, and when it can finish. Past a budget, --force is refused.

--wait fails if a request is cancelled or forced meanwhile. After waiting for the
rest, it also fails if it skipped a node that is cloned, is being replaced or has
no key.

--force is for a machine that is gone: it is DECOMMISSIONED at once, with its
clean-up unconfirmed. Should it come back it cleans up, so release its holds first.`,
		Example: `  curatorctl node decommission web-1 --wait
  curatorctl node decommission -l rack=r4 --dry-run
  curatorctl node decommission -l rack=r4 --expect 12 --yes --wait
  curatorctl node decommission web-1 --cancel
  curatorctl node decommission web-2 --force --yes`,
		Args: arguments(0, -1),
	}
	nodes := selectionFlags(e, cmd)
	nodes.withFacts = true
	var flags decommissionFlags
	cmd.Flags().BoolVar(&flags.wait, "wait", false, "wait until every node has cleaned up")
	cmd.Flags().BoolVar(&flags.cancel, "cancel", false, "take the request back, forced or not, if the clean-up has not begun")
	cmd.Flags().BoolVar(&flags.force, "force", false, "do not wait for the agent: the machine is gone")
	cmd.Flags().BoolVar(&flags.dryRun, "dry-run", false, "check and list the nodes, but change nothing")
	cmd.Flags().UintVar(&flags.expect, "expect", 0, "fail, and change nothing, unless exactly `N` nodes would go")
	completeFlag(cmd, "expect", nothing)
	cmd.ValidArgsFunction = e.completeNodesWhere(func(n *curatorv1.Node) bool {
		if flags.cancel {
			return unfinished(n) && n.GetState() != stateDecommissioning && !n.GetDecommission().GetBegun()
		}
		return inService(n)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		flags.expectGiven = cmd.Flags().Changed("expect")
		if flags.cancel && (flags.force || flags.wait || flags.expectGiven) {
			return usagef("--cancel does not go with --force, --wait or --expect")
		}
		if err := nodes.take(args); err != nil {
			return err
		}
		if flags.cancel {
			return e.cancelDecommission(cmd.Context(), nodes, flags.dryRun)
		}
		flags.wait = flags.wait && !flags.force
		if err := e.checkNegations(cmd.Context(), nodes, refuseSuspectKey); err != nil {
			return err
		}
		plan, err := e.planDecommission(cmd.Context(), nodes, flags)
		if err == nil {
			err = e.decommission(cmd.Context(), plan, flags)
		}
		if flags.wait && len(plan.stranded) > 0 {
			err = errors.Join(err, fmt.Errorf("skipped %s that may still hold data: %s", count(len(plan.stranded), "node"), strings.Join(plan.stranded, ", ")))
		}
		return err
	}
	return cmd
}

func inService(n *curatorv1.Node) bool {
	return n.GetState() == stateUp || n.GetState() == stateRequested || n.GetState() == stateDecommissioning
}

// decommissionPlan is what the checks of a decommission found.
type decommissionPlan struct {
	// accepted are the nodes to send the request for. going are those of them that are not DECOMMISSIONED already.
	accepted, going []*curatorv1.Node
	// stranded names the skipped nodes that are in service and are no members, sorted.
	stranded []string
	// oldServer says that the server is of a release that cannot cancel a forced decommission.
	oldServer bool
	byLabel   bool
	// forecast is nil if the server has none.
	forecast *curatorv1.ForecastResponse
}

// planDecommission sets the plan's stranded even if it fails.
func (e *env) planDecommission(ctx context.Context, s *selection, flags decommissionFlags) (plan decommissionPlan, err error) {
	var mu sync.Mutex
	finished := false
	plan.accepted, err = e.preflight(ctx, s, func(ctx context.Context, n *curatorv1.Node) error {
		// A wait must fail for a machine that may still hold its data.
		if s.byLabel() && n.GetState() == stateDecommissioned && (!flags.wait || !nodeview.Unconfirmed(n)) {
			mu.Lock()
			defer mu.Unlock()
			finished = true
			return fleet.Skip{Reason: fmt.Errorf("%s %s", n.GetName(), stateInWords(n))}
		}
		var resp *curatorv1.DecommissionNodeResponse
		err := s.unlessIneligible(n, func() (err error) {
			resp, err = e.timedManagement().DecommissionNode(ctx, &curatorv1.DecommissionNodeRequest{Id: n.GetId(), Force: flags.force, DryRun: true})
			return err
		})
		mu.Lock()
		defer mu.Unlock()
		switch {
		case fleet.Skipped(err) && inService(n) && !isMember(n):
			plan.stranded = append(plan.stranded, n.GetName())
		case err == nil && n.GetState() == stateUp && resp.GetNode().GetDecommission().GetRequestVersion() == 0:
			plan.oldServer = true
		}
		return err
	})
	slices.Sort(plan.stranded)
	plan.going = slices.DeleteFunc(slices.Clone(plan.accepted), func(n *curatorv1.Node) bool { return !inService(n) })
	if plan.byLabel = s.byLabel(); len(plan.going) > 0 {
		assume := curatorv1.ForecastRequest_ASSUME_DECOMMISSION
		if flags.force {
			assume = curatorv1.ForecastRequest_ASSUME_FORCED_DECOMMISSION
		}
		plan.forecast = e.forecast(ctx, plan.going, assume)
	}
	if errors.Is(err, errNoneEligible) && finished {
		err = nil // as a second run of the same command finds
	}
	return plan, err
}

func (e *env) decommission(ctx context.Context, plan decommissionPlan, flags decommissionFlags) error {
	if flags.expectGiven && uint(len(plan.going)) != flags.expect {
		return fmt.Errorf("%s would go, but --expect says %d, so nothing was changed; list them with --dry-run and no --expect", count(len(plan.going), "node"), flags.expect)
	}
	if len(plan.accepted) == 0 {
		if len(plan.stranded) == 0 {
			e.notef("Nothing left to do.")
		}
		return nil
	}
	if flags.dryRun {
		for _, n := range plan.accepted {
			if n.GetState() == stateDecommissioned {
				e.resultf("%s is DECOMMISSIONED already", n.GetName())
			} else {
				e.resultf("%s would be decommissioned", n.GetName())
			}
		}
		e.warnOfMachines(plan.going)
		e.noteForecast(plan.forecast, len(plan.going), plan.byLabel)
		return nil
	}
	if err := e.confirmDecommission(ctx, plan, flags.force); err != nil {
		return err
	}
	asked, err := e.changeNodesAt(ctx, plan.accepted, requestWidth(plan.forecast, len(plan.accepted)), func(ctx context.Context, n *curatorv1.Node) (string, error) {
		now, err := fleet.DecommissionAsShown(ctx, e.timedManagement(), n, flags.force)
		return n.GetName() + " " + stateInWords(now), err
	})
	if !flags.wait || len(asked) == 0 || (err != nil && ctx.Err() != nil) {
		return err
	}
	return errors.Join(err, e.awaitEach(ctx, asked, e.decommissionProgress))
}

// stateInWords returns "is DECOMMISSIONED (clean-up done)" or the like.
func stateInWords(n *curatorv1.Node) string {
	text := "is " + nodeview.StateName(n.GetState())
	if cleanup := cleanupInWords(n.GetDecommission()); cleanup != "" {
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
		if now.GetDecommission().GetOutcome() == curatorv1.Outcome_OUTCOME_HOOK_ONLY {
			e.notef("Note: only the hook of %s ran. Curator itself erased no disk.", name)
		}
		return step{done: stateInWords(now)}
	case now.GetState() != stateRequested && now.GetState() != stateDecommissioning:
		return step{err: fmt.Errorf("%s is %s: its decommission was cancelled", name, nodeview.StateName(now.GetState()))}
	}
	return step{
		waitingFor: nodeview.WaitingFor(now),
		stuck:      notesCell(now) != "" && !onlyErasing(now) || now.GetHealth() == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT,
	}
}

// onlyErasing reports whether n makes progress, which changes too often for a line each time.
func onlyErasing(n *curatorv1.Node) bool { return nodeview.Erasing(n) != "" && len(n.GetHolds()) == 0 }

// cleanedUp asks the history about a deleted node, because a watch may skip its last version.
func (e *env) cleanedUp(ctx context.Context, id string) bool {
	entries, _ := e.history(ctx, &curatorv1.ListHistoryRequest{Id: id})
	return slices.ContainsFunc(entries, fleet.ConfirmsCleanup)
}
