package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func clusterFreezeCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "freeze --reason TEXT",
		Short: "Keep every drain, maintenance, reboot and clean-up from beginning",
		Long: `Keep every drain, maintenance, reboot and clean-up from beginning. Requests are
still accepted, and wait. A clean-up or a reboot that has begun runs to its end,
but a reboot hook that has failed does not run again.
Any operator can freeze, and only an admin can unfreeze.`,
		Example: "  curatorctl cluster freeze --reason 'storage incident'",
		Args:    arguments(0, 0),
	}
	cmd.ValidArgsFunction = nothing
	reason := cmd.Flags().String("reason", "", "`TEXT` that tells others why")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if strings.TrimSpace(*reason) == "" {
			return usagef("say why with --reason, so that an admin knows when to unfreeze")
		}
		m, err := e.management(cmd.Context())
		if err != nil {
			return err
		}
		resp, err := call(cmd.Context(), e, m.FreezeCluster, &curatorv1.FreezeClusterRequest{Reason: *reason})
		if err != nil {
			return err
		}
		e.resultf("%s is frozen, %s", e.caller.GetClusterName(), nodeview.FreezeInWords(resp.GetFreeze()))
		return nil
	}
	return cmd
}

func clusterUnfreezeCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:     "unfreeze",
		Short:   "End a freeze",
		Long:    "End a freeze. Only an admin may. If requests wait, they go ahead within their budgets,\nso at a terminal the command then asks first.",
		Example: "  curatorctl cluster unfreeze",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			m, err := e.management(ctx)
			if err != nil {
				return err
			}
			if f := e.forecast(ctx, nil, noAssumption); f.GetFreeze() != nil && f.GetWaiting() > 0 {
				e.notef("Warning: %s can then go ahead: %s.", count(int(f.GetWaiting()), "waiting request"), firstFew(convert(f.GetWaits(), (*curatorv1.Wait).GetNodeName), 10, ", "))
				if err := e.confirmAtTerminal(ctx, e.inCluster("Unfreeze?")); err != nil {
					return err
				}
			}
			resp, err := call(ctx, e, m.UnfreezeCluster, &curatorv1.UnfreezeClusterRequest{})
			switch {
			case err != nil:
				return err
			case resp.GetPrevious() == nil:
				e.resultf("%s was not frozen", e.caller.GetClusterName())
			default:
				e.resultf("%s is no longer frozen", e.caller.GetClusterName())
			}
			return nil
		},
	}
}

func clusterProtectCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "protect",
		Short: "Set the standard policy against wiping too much",
		Long: `Set the standard policy, and print it with the command that changes each part: a wipe
delay of 10 minutes, at most 10% of the fleet wiped in 24 hours, no decommission of a
machine that runs a member, and no machine without a clean-up counted as finished.
Only an admin may. Running it again puts those four back.`,
		Example: "  curatorctl cluster protect",
		Args:    arguments(0, 0),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "check and show the policy, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := e.management(cmd.Context())
		if err != nil {
			return err
		}
		resp, err := call(cmd.Context(), e, m.ProtectCluster, &curatorv1.ProtectClusterRequest{DryRun: *dryRun})
		if err != nil {
			return err
		}
		b, config := resp.GetBudget(), resp.GetConfig()
		e.resultf("%s %s:", e.caller.GetClusterName(), tense("protected", *dryRun))
		t := newTable(e.stdout, "POLICY", "SET BY")
		t.row(fmt.Sprintf("A decommission waits %s before anything happens", spanCell(b.GetWipeDelay())),
			fmt.Sprintf("budget set %s --wipe-delay %s", b.GetName(), spanCell(b.GetWipeDelay())))
		t.row(fmt.Sprintf("At most %s of the fleet is wiped in %s", nodeview.Limit(b.GetMaxWipes()), spanCell(b.GetWindow())),
			fmt.Sprintf("budget set %s --max-wipes %s --window %s", b.GetName(), nodeview.Limit(b.GetMaxWipes()), spanCell(b.GetWindow())))
		t.row("No machine that runs a member is decommissioned", fmt.Sprint("cluster config --protect-members=", config.GetProtectMembers()))
		t.row("No machine without a clean-up counts as finished", fmt.Sprint("cluster config --require-cleanup=", config.GetRequireCleanup()))
		return t.flush()
	}
	return cmd
}
