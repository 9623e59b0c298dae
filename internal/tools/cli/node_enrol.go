package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/fleet"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func nodeApproveCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve (NODE... | -l SELECTOR | --all)",
		Short: "Let new nodes in",
		Long: `Let new nodes in. Each goes from NEW to STANDBY, and its agent then takes it UP.
-l and --all choose among the nodes that are NEW. A new node picks its own name
and labels, so look before you approve.`,
		Example: `  curatorctl node approve web-1 web-2
  curatorctl node approve -l rack=r4`,
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodes(stateNew),
	}
	nodes := selectionFlags(e, cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := nodes.take(args); err != nil {
			return err
		}
		ctx := cmd.Context()
		m, err := e.management(ctx)
		if err != nil {
			return err
		}
		if err := e.checkNegations(ctx, nodes, warnOfSuspectKey); err != nil {
			return err
		}
		targets := named(args)
		if nodes.byLabel() {
			waiting, err := e.listNodes(ctx, &curatorv1.ListNodesRequest{Selector: *nodes.selector, Filter: `state == "NEW"`})
			if err != nil {
				return err
			}
			targets = pinned(waiting)
			if len(targets) == 0 {
				e.notef("Nothing to do: no such node is waiting for approval.")
				return nil
			}
		}
		return e.change(ctx, targets, fleet.InParallel, func(ctx context.Context, t target) (string, error) {
			resp, err := call(ctx, e, m.ApproveNode, &curatorv1.ApproveNodeRequest{Id: t.id})
			if resp.GetNode().GetState() == stateUp {
				return resp.GetNode().GetName() + " is UP already", nil
			}
			return resp.GetNode().GetName() + " approved", err
		})
	}
	return cmd
}

func nodeRejectCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "reject NODE...",
		Short: "Turn new nodes away",
		Long: `Turn away nodes that are NEW or STANDBY. The record goes back to EXPECTED if an
inventory lists the machine or the node has a hold, and is dropped otherwise.`,
		Example:           "  curatorctl node reject web-9",
		Args:              arguments(1, -1),
		ValidArgsFunction: e.completeNodes(stateNew, stateStandby),
		RunE: func(cmd *cobra.Command, args []string) error {
			m, err := e.management(cmd.Context())
			if err != nil {
				return err
			}
			return e.change(cmd.Context(), named(args), fleet.InParallel, func(ctx context.Context, t target) (string, error) {
				resp, err := call(ctx, e, m.RejectNode, &curatorv1.RejectNodeRequest{Id: t.id})
				if kept := resp.GetNode(); kept.GetInstance() == nil && len(kept.GetHolds()) > 0 {
					return t.name + " rejected, and kept as EXPECTED because of its holds: " + holdsCell(kept), nil
				}
				if resp.GetNode() != nil {
					return t.name + " rejected, and EXPECTED again", nil
				}
				return t.name + " rejected", err
			})
		},
	}
}

func nodeReplaceCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replace NODE",
		Short: "Hand a node's record to a re-imaged or swapped machine",
		Long: `Shut out the key of an UP node, and print a one-use ticket. The agent that uses the
ticket gets the same id, name, labels and roles. The old agent stops, and cleans
nothing up. Running this again voids the earlier ticket.`,
		Example: `  curatorctl node replace web-1
  curatorctl node replace web-1 --ttl 7d --yes > web-1.ticket`,
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeNodes(stateUp), nothing),
	}
	ttl := span(24 * time.Hour)
	cmd.Flags().Var(&ttl, "ttl", "the ticket lasts for this `DURATION`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		n, err := e.getNode(ctx, args[0])
		switch {
		case err != nil:
			return err
		case isMember(n):
			return fmt.Errorf("%s is a member, which cannot be replaced; remove its consensus-member role, and join a new member", n.GetName())
		case n.GetState() != stateUp:
			return fmt.Errorf("%s is %s; only an UP node can be replaced", n.GetName(), nodeview.StateName(n.GetState()))
		}
		if err := e.confirmNodes(ctx, []*curatorv1.Node{n}, "The machine that holds this identity is shut out at once.", "Replace"); err != nil {
			return err
		}
		resp, err := call(ctx, e, e.client.Management().ReplaceNode, &curatorv1.ReplaceNodeRequest{Id: n.GetId(), Ttl: ttl.proto()})
		if err != nil {
			return err
		}
		return e.showTicket(resp.GetTicket(),
			fmt.Sprintf("The old key of %s is shut out. This ticket works once, until %s. On the new machine, with an empty state folder:",
				n.GetName(), when(timestamppb.New(time.Now().Add(time.Duration(ttl))))),
			agentUsage)
	}
	return cmd
}

func nodeRotateKeyCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-key (NODE... | -l SELECTOR | --all)",
		Short: "Have agents replace their keys",
		Long: `Ask agents to replace their keys, now or when they are next online. The old key
then stops working. It is refused for a node with the flag or the hold "cloned",
since the new key could go to the copy. With -l or --all, those are skipped, as are
members and nodes without a running identity.

Take a fresh backup afterwards: an older one does not know the new keys.`,
		Example: `  curatorctl node rotate-key web-1
  curatorctl node rotate-key --all --wait`,
		Args:              arguments(0, -1),
		ValidArgsFunction: e.completeNodes(stateUp),
	}
	nodes := selectionFlags(e, cmd)
	wait := cmd.Flags().Bool("wait", false, "wait until every agent has done it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := nodes.take(args); err != nil {
			return err
		}
		ctx := cmd.Context()
		if err := e.checkNegations(ctx, nodes, warnOfSuspectKey); err != nil {
			return err
		}
		found, err := e.preflight(ctx, nodes, func(context.Context, *curatorv1.Node) error { return nil })
		if err != nil {
			return err
		}
		asked, err := e.changeNodes(ctx, found, func(ctx context.Context, n *curatorv1.Node) (string, error) {
			return n.GetName() + " key rotation requested", nodes.unlessIneligible(n, func() error {
				_, err := e.timedManagement().RequestKeyRotation(ctx, &curatorv1.RequestKeyRotationRequest{Id: n.GetId()})
				return err
			})
		})
		if err == nil && *wait {
			err = e.awaitEach(ctx, asked, rotationProgress)
		}
		if len(asked) > 0 {
			e.notef(`Take a fresh backup once the keys have changed ("curatorctl cluster backup FILE"): restoring an older one would lock these nodes out.`)
		}
		return err
	}
	return cmd
}

func rotationProgress(_ context.Context, before, now *curatorv1.Node) step {
	switch {
	case now == nil:
		return step{err: fmt.Errorf("%s was deleted before it replaced its key", before.GetName())}
	case len(now.GetKeyFingerprint()) > 0 && string(now.GetKeyFingerprint()) != string(before.GetKeyFingerprint()):
		return step{done: "has a new key"}
	case !now.GetKeyRotationRequested() || now.GetState() == stateDecommissioned:
		return step{err: fmt.Errorf("%s was replaced or decommissioned before it replaced its key", before.GetName())}
	case now.GetHealth() == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT:
		return step{waitingFor: "its agent, whose heartbeats have stopped", stuck: true}
	}
	return step{waitingFor: "its agent to replace its key"}
}
