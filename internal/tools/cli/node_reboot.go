package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func nodeRebootCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reboot (NODE... | -l SELECTOR | --all)",
		Short: "Drain and reboot nodes, as fast as the budgets allow",
		Long: `Reboot nodes. Each goes into maintenance, and its agent then runs the reboot hook. The
maintenance ends when the agent is healthy in a new boot, and its ready hook, if it has
one, has succeeded. A machine that does not come back keeps its place, so the roll
stops there. A machine with no reboot hook is named and left alone.

The cluster does this work, so it goes on if this command exits. Nodes that no budget
with --max-out covers go one at a time. A machine that runs a member waits until the
other members have a quorum without it.`,
		Example: `  curatorctl node reboot web-1 --wait
  curatorctl node reboot -l env=prod --reason 'kernel 6.1.140'
  curatorctl node reboot -l env=prod --cancel`,
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodes(stateUp),
	}
	nodes, flags := selectionFlags(e, cmd), maintenanceFlags{reboot: true}
	flags.addTo(cmd, "wait until every node is back", "the `DURATION` after which a node that is still out is overdue, and alerts (default 1h)")
	cancel := cmd.Flags().Bool("cancel", false, "take the request back")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *cancel && flags != (maintenanceFlags{reboot: true}) {
			return usagef("--cancel does not go with --wait, --dry-run, --reason or --for")
		}
		if err := nodes.take(args); err != nil {
			return err
		}
		if *cancel {
			return e.endMaintenance(cmd.Context(), nodes, true)
		}
		return e.startMaintenance(cmd.Context(), nodes, &flags)
	}
	return cmd
}

func rebootProgress(_ context.Context, before, now *curatorv1.Node) step {
	switch m := now.GetMaintenance(); {
	case now.GetRebootTime() != nil:
		return step{done: "has rebooted"}
	case m.GetReboot() == nil:
		return step{err: fmt.Errorf("the reboot of %s was cancelled; see curatorctl history %[1]s", before.GetName())}
	default:
		return step{waitingFor: nodeview.MaintenanceWaitsFor(now), stuck: m.GetOverdue() || m.GetReboot().GetLastError() != ""}
	}
}
