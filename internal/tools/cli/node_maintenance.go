package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func nodeMaintenanceCommand(e *env) *cobra.Command {
	return group("maintenance", "Take nodes out of service for a time, and put them back",
		maintenanceStartCommand(e), maintenanceEndCommand(e), maintenanceDrainedCommand(e))
}

// maintenanceFlags are those that a maintenance and a reboot share.
type maintenanceFlags struct {
	reason               string
	duration             span
	wait, dryRun, reboot bool
}

func (f *maintenanceFlags) addTo(cmd *cobra.Command, wait, duration string) {
	cmd.Flags().StringVar(&f.reason, "reason", "", "`TEXT` that tells others why")
	cmd.Flags().Var(&f.duration, "for", duration)
	cmd.Flags().BoolVar(&f.wait, "wait", false, wait)
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check and list the nodes, and say which would wait, but change nothing")
}

func (f *maintenanceFlags) request(n *curatorv1.Node, dryRun bool) *curatorv1.StartMaintenanceRequest {
	return &curatorv1.StartMaintenanceRequest{Id: n.GetId(), Reason: f.reason, Duration: f.duration.proto(), Reboot: f.reboot, DryRun: dryRun}
}

func maintenanceStartCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start (NODE... | -l SELECTOR | --all)",
		Short: "Drain nodes, so that their machines can be worked on",
		Long: `Take nodes out of service until "maintenance end". They stay UP, keep their roles, and
are never wiped by this. A maintenance is WAITING until the budgets allow it, then
DRAINING until each controller, such as curator-kube, has done its part, and then
ACTIVE. Work on a machine only when it is ACTIVE.

For a node that is in maintenance already, this changes --reason and --for.`,
		Example: `  curatorctl node maintenance start web-1 --reason 'swap a disk' --for 2h --wait
  curatorctl node maintenance start -l rack=r4 --dry-run`,
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodes(stateUp),
	}
	nodes := selectionFlags(e, cmd)
	var flags maintenanceFlags
	flags.addTo(cmd, "wait until every node is ACTIVE", "the `DURATION` after which a node that is still out is overdue, and alerts")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := nodes.take(args); err != nil {
			return err
		}
		return e.startMaintenance(cmd.Context(), nodes, &flags)
	}
	return cmd
}

func (e *env) startMaintenance(ctx context.Context, s *selection, flags *maintenanceFlags) error {
	if err := e.checkNegations(ctx, s, refuseSuspectKey); err != nil {
		return err
	}
	nodes, err := e.preflight(ctx, s, func(ctx context.Context, n *curatorv1.Node) error {
		_, err := e.timedManagement().StartMaintenance(ctx, flags.request(n, true))
		if client.Reason(err) == fault.WrongState && (s.byLabel() || flags.reboot && !n.GetStatus().GetRebootHook()) {
			return fleet.Skip{Reason: err}
		}
		return err
	})
	if err != nil {
		return err
	}
	assume, verb, would := curatorv1.ForecastRequest_ASSUME_MAINTENANCE, "Drain", "would go into maintenance"
	if flags.reboot {
		assume, verb, would = curatorv1.ForecastRequest_ASSUME_REBOOT, "Reboot", "would be rebooted"
	}
	forecast := e.forecast(ctx, nodes, assume)
	if flags.dryRun {
		for _, n := range nodes {
			e.resultf("%s %s", n.GetName(), would)
		}
		e.noteForecast(forecast, len(nodes), s.byLabel())
		return nil
	}
	e.noteForecast(forecast, mostForYes, s.byLabel())
	if e.willAsk() && (flags.reboot || s.byLabel()) {
		e.showNodes(nodes)
		if err := e.confirm(ctx, e.questionAbout(nodes, verb)); err != nil {
			return err
		}
	}
	asked, err := e.changeNodesAt(ctx, nodes, requestWidth(forecast, len(nodes)), func(ctx context.Context, n *curatorv1.Node) (string, error) {
		resp, err := e.timedManagement().StartMaintenance(ctx, flags.request(n, false))
		return n.GetName() + " " + maintenanceInWords(resp.GetNode()), err
	})
	if !flags.wait || len(asked) == 0 || err != nil && ctx.Err() != nil {
		return err
	}
	if flags.reboot {
		return errors.Join(err, e.awaitEach(ctx, asked, rebootProgress))
	}
	return errors.Join(err, e.awaitEach(ctx, asked, maintenanceProgress))
}

// maintenanceInWords returns "maintenance: ACTIVE" or the like.
func maintenanceInWords(n *curatorv1.Node) string {
	if m := n.GetMaintenance(); m.GetReboot() != nil {
		return "reboot: " + nodeview.PhaseName(m.GetPhase())
	}
	return "maintenance: " + nodeview.PhaseName(n.GetMaintenance().GetPhase())
}

func maintenanceProgress(_ context.Context, before, now *curatorv1.Node) step {
	switch m := now.GetMaintenance(); {
	case m == nil || m.GetReboot() != nil:
		return step{err: fmt.Errorf("the maintenance of %s ended before it was seen ACTIVE; see curatorctl history %[1]s", before.GetName())}
	case m.GetPhase() == curatorv1.MaintenancePhase_MAINTENANCE_PHASE_ACTIVE:
		return step{done: "is drained, and its maintenance is ACTIVE"}
	}
	return step{waitingFor: nodeview.MaintenanceWaitsFor(now), stuck: true}
}

func maintenanceEndCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "end (NODE... | -l SELECTOR | --all)",
		Short: "Put nodes back in service",
		Long: `Put nodes back in service, whatever the phase of their maintenance or reboot. A node
that is still down goes on counting against its budgets, and alerts again. Only an admin
can end a reboot whose machine is about to go down.`,
		Example:           "  curatorctl node maintenance end web-1",
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodesWhere(func(n *curatorv1.Node) bool { return n.GetMaintenance() != nil }),
	}
	nodes := selectionFlags(e, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := nodes.take(args); err != nil {
			return err
		}
		return e.endMaintenance(cmd.Context(), nodes, false)
	}
	return cmd
}

func (e *env) endMaintenance(ctx context.Context, s *selection, onlyReboot bool) error {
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
		for _, n := range nodes {
			if n.GetMaintenance() != nil && (!onlyReboot || n.GetMaintenance().GetReboot() != nil) {
				targets = append(targets, target{id: n.GetId(), name: n.GetName()})
			}
		}
		if len(targets) == 0 {
			e.notef("Nothing to do: no such node has such a request.")
			return nil
		}
	}
	return e.takeBack(ctx, targets, func(ctx context.Context, t target) (string, error) {
		before, err := e.getNode(ctx, t.id)
		if err != nil {
			return "", err
		}
		resp, err := call(ctx, e, m.EndMaintenance, &curatorv1.EndMaintenanceRequest{Id: before.GetId(), OnlyReboot: onlyReboot})
		return before.GetName() + " " + endInWords(before, resp.GetNode()), err
	})
}

func endInWords(before, now *curatorv1.Node) string {
	m := before.GetMaintenance()
	switch {
	case now.GetMaintenance() != nil:
		return "has no reboot to cancel, and stays in maintenance"
	case m == nil:
		return "was not in maintenance"
	case len(m.GetReboot().GetBootId()) > 0:
		return "is out of maintenance, but its reboot had begun, so it may still go down"
	case nodeview.OutForMaintenance(before) && before.GetHealth() == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT:
		return "is out of maintenance, but still down"
	}
	return "is out of maintenance"
}

func maintenanceDrainedCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "drained NODE HOLD",
		Short: "Say that the owner of a hold has drained a node",
		Long: `Say that the owner of a hold has taken its work off a node that is DRAINING. The
maintenance is ACTIVE once that has been said for every hold that has an owner. Use it
in a controller of your own, or in place of one that is stuck.`,
		Example:           "  curatorctl node maintenance drained web-1 loadbalancer",
		Args:              arguments(2, 2),
		ValidArgsFunction: positions(e.completeNodesWhere(nodeview.OutForMaintenance), e.completeHolds(), nothing),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := e.management(cmd.Context())
			if err != nil {
				return err
			}
			resp, err := call(cmd.Context(), e, m.ReportDrain, &curatorv1.ReportDrainRequest{Id: args[0], Hold: args[1], Done: true})
			if err != nil {
				return err
			}
			e.resultf("%s %s", resp.GetNode().GetName(), maintenanceInWords(resp.GetNode()))
			return nil
		},
	}
}
