package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func nodeDeleteCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete NODE...",
		Short: "Delete the records of nodes",
		Long: `Delete the records of nodes that are EXPECTED, NEW, STANDBY or DECOMMISSIONED and
have no roles and no holds. Any other needs --force. Deleting never starts a
clean-up: the machine's agent just stops. Its history stays.

Every node is checked before any is deleted. The command then shows them, and asks.`,
		Example: `  curatorctl node delete web-1 web-2
  curatorctl node delete lost-1 --force --yes`,
		Args:              arguments(1, -1),
		ValidArgsFunction: e.completeNodes(),
	}
	force := cmd.Flags().Bool("force", false, "also delete nodes that are in service, or have roles or holds")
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
