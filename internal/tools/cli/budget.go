package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// none removes a part of a budget.
const none = "none"

func budgetCommand(e *env) *cobra.Command {
	list := recordList[*curatorv1.BudgetStatus, budgetView]{
		noun: "budget", fetch: e.fetchBudgets, view: viewBudget, row: budgetRow,
		header: []string{"NAME", "SELECTOR", "PER", "MAX OUT", "MAX WIPES", "WIPE DELAY", "NODES", "OUT", "WIPES", "WAITING"},
	}
	cmd := group("budget", "Limit how many nodes are out of service, and how fast they are wiped",
		budgetSetCommand(e), list.command(e), budgetDescribeCommand(e), budgetDeleteCommand(e))
	cmd.Aliases = []string{"budgets"}
	return cmd
}

func budgetSetCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Make a budget, or change it",
		Long: `Make a budget, or change the parts of it that the flags name. "none" removes a part.
Only an admin may. A request past a budget is accepted, and waits under the hold
"budget", oldest first.

--max-out counts the nodes that are down, of unknown health, draining, in maintenance
or cleaning up, in each group of --per. Nodes that lack one of those keys form one
group. --max-wipes counts the clean-ups that begin, and also forced decommissions,
forced deletions and replacements, which are refused past it. A percentage is of the
matching nodes in service, and allows at least one.`,
		Example: `  curatorctl budget set racks --per site,rack --max-out 1
  curatorctl budget set prod -l env=prod --max-wipes 5% --window 24h --wipe-delay 30m
  curatorctl budget set prod --wipe-delay none`,
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeBudgets(), nothing),
	}
	var maxOut, maxWipes limitValue
	var window, delay optionalSpan
	flags, selector := cmd.Flags(), selectorFlag(e, cmd)
	per := flags.StringSlice("per", nil, "label `KEYS`, with commas between them, whose values make the groups for --max-out")
	flags.Var(&maxOut, "max-out", "how many nodes of a group may be out at once: `N|N%`")
	flags.Var(&maxWipes, "max-wipes", "how many clean-ups may begin within --window: `N|N%`")
	flags.Var(&window, "window", "the `DURATION` of the sliding window for --max-wipes")
	flags.Var(&delay, "wipe-delay", "the least `DURATION` from the request for a decommission to its drain and clean-up")
	dryRun := flags.Bool("dry-run", false, "check and show the budget, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req := &curatorv1.SetBudgetRequest{DryRun: *dryRun, UpdateMask: &fieldmaskpb.FieldMask{}, Budget: &curatorv1.Budget{
			Name: args[0], Selector: *selector, MaxOut: maxOut.limit, MaxWipes: maxWipes.limit, Window: window.proto(), WipeDelay: delay.proto(),
		}}
		if !slices.Equal(*per, []string{none}) {
			req.Budget.Per = convert(*per, strings.TrimSpace)
		}
		// Removing a limit removes what has no meaning without it.
		implied := map[string]bool{"window": flags.Changed("max-wipes") && maxWipes.limit == nil, "per": flags.Changed("max-out") && maxOut.limit == nil}
		for _, flag := range []string{"selector", "per", "max-out", "max-wipes", "window", "wipe-delay"} {
			if flags.Changed(flag) || implied[flag] {
				req.UpdateMask.Paths = append(req.UpdateMask.Paths, strings.ReplaceAll(flag, "-", "_"))
			}
		}
		if len(req.UpdateMask.Paths) == 0 {
			return usagef("say what the budget limits, with --max-out, --max-wipes or --wipe-delay")
		}
		return e.setBudget(cmd.Context(), req)
	}
	return cmd
}

func (e *env) setBudget(ctx context.Context, req *curatorv1.SetBudgetRequest) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	resp, err := call(ctx, e, m.SetBudget, req)
	if err != nil {
		return err
	}
	b := resp.GetBudget()
	e.resultf("budget %s %s: %s", b.GetName(), tense("set", req.GetDryRun()), nodeview.BudgetFlags(b))
	// A mistyped key would protect nothing, or make one group of all.
	nodes, err := e.listNodes(ctx, &curatorv1.ListNodesRequest{Selector: b.GetSelector()})
	if err == nil && len(nodes) == 0 {
		e.notef("Warning: no node matches %q yet.", b.GetSelector())
	}
	for _, key := range b.GetPer() {
		if len(nodes) > 0 && !slices.ContainsFunc(nodes, func(n *curatorv1.Node) bool { return nodeview.Labels(n)[key] != "" }) {
			e.notef("Warning: no matching node has the label %q, so they all form one group.", key)
		}
	}
	return nil
}

func budgetDescribeCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "describe NAME",
		Short:             "Show a budget, the nodes that use it and those that wait for it",
		Example:           "  curatorctl budget describe racks",
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeBudgets(), nothing),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		m, err := e.management(cmd.Context())
		if err != nil {
			return err
		}
		all, err := e.fetchBudgets(cmd.Context(), m)
		i := slices.IndexFunc(all, func(s *curatorv1.BudgetStatus) bool { return s.GetBudget().GetName() == args[0] })
		switch {
		case err != nil:
			return err
		case i < 0:
			return fmt.Errorf("there is no budget %q; see curatorctl budget list", args[0])
		case isData(*format):
			return writeData(e.stdout, *format, viewBudget(all[i]))
		}
		_, err = budgetSheet(all[i], e.forecast(cmd.Context(), nil, noAssumption)).WriteTo(e.stdout)
		return err
	}
	return cmd
}

func budgetDeleteCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a budget",
		Long:              "Delete a budget. Only an admin may. If requests wait for it, they go ahead, so at a\nterminal the command then asks first.",
		Example:           "  curatorctl budget delete racks",
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeBudgets(), nothing),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			m, err := e.management(ctx)
			if err != nil {
				return err
			}
			all, err := e.fetchBudgets(ctx, m)
			if err != nil {
				return err
			}
			for _, s := range all {
				if s.GetBudget().GetName() != args[0] || s.GetWaiting() == 0 {
					continue
				}
				e.notef("Warning: without this budget, %s can go ahead.", count(int(s.GetWaiting()), "waiting request"))
				if err := e.confirmAtTerminal(ctx, e.inCluster("Delete the budget "+args[0]+"?")); err != nil {
					return err
				}
			}
			if _, err := call(ctx, e, m.DeleteBudget, &curatorv1.DeleteBudgetRequest{Name: args[0]}); err != nil {
				return err
			}
			e.resultf("budget %s deleted", args[0])
			return nil
		},
	}
}

func (e *env) fetchBudgets(ctx context.Context, m curatorv1.ManagementServiceClient) ([]*curatorv1.BudgetStatus, error) {
	resp, err := call(ctx, e, m.ListBudgets, &curatorv1.ListBudgetsRequest{})
	return resp.GetBudgets(), err
}

func (e *env) completeBudgets() cobra.CompletionFunc {
	return e.fromCluster(func(ctx context.Context, _ []string, _ string) []string {
		all, _ := e.fetchBudgets(ctx, e.client.Management())
		return convert(all, func(s *curatorv1.BudgetStatus) string { return s.GetBudget().GetName() })
	})
}

// limitValue is a flag for a number of nodes or a percentage. Its limit is nil for none.
type limitValue struct{ limit *curatorv1.BudgetLimit }

func (l *limitValue) Type() string   { return "limit" }
func (l *limitValue) String() string { return nodeview.Limit(l.limit) }

func (l *limitValue) Set(text string) error {
	digits, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	switch n, err := strconv.ParseUint(digits, 10, 32); {
	case text == none:
		l.limit = nil
	case err != nil || isPercent && (n < 1 || n > 100):
		return errors.New(`use a number of nodes, such as 2, a share from 1% to 100%, or "none"`)
	case isPercent:
		l.limit = &curatorv1.BudgetLimit{Percent: uint32(n)}
	default:
		l.limit = &curatorv1.BudgetLimit{Count: uint32(n)}
	}
	return nil
}

// optionalSpan is a [span] that can be set to nothing.
type optionalSpan struct{ span }

func (s *optionalSpan) Set(text string) error {
	if d, err := time.ParseDuration(text); text == none || err == nil && d == 0 {
		s.span = 0
		return nil
	}
	return s.span.Set(text)
}
