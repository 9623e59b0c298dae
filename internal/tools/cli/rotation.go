package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	stepMoveClients = curatorv1.RotationStep_ROTATION_STEP_MOVE_CLIENTS
	// memberStepsTime is how long "start" waits for the members, which take a few seconds if all are up.
	memberStepsTime = 15 * time.Second
)

func rotateCACommand(e *env) *cobra.Command {
	return group("rotate-ca", "Replace the CA, etcd's peer CA and the members' keys",
		rotationStartCommand(e), rotationStatusCommand(e), rotationFinishCommand(e), rotationAbortCommand(e))
}

func rotationStartCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Start a rotation of the CA",
		Long: `Have the members replace their keys and etcd's peer CA, and then make a new CA. Agents
and config files move to it when they connect. The old CA works until "finish".

After a theft, first revoke each admin and each member's ticket that the thief may have:
they can read the new key too. --dry-run lists them. This needs feature level 2.`,
		Example: `  curatorctl cluster rotate-ca start --dry-run
  curatorctl cluster rotate-ca start`,
		Args: arguments(0, 0),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "check that it would work and list who could read the new key, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return e.startRotation(cmd.Context(), *dryRun) }
	return cmd
}

func (e *env) startRotation(ctx context.Context, dryRun bool) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	plan, err := call(ctx, e, m.StartCARotation, &curatorv1.StartCARotationRequest{DryRun: true})
	if err != nil {
		return err
	}
	if _, err := keyReadersSheet(viewRotation(plan.GetRotation())).WriteTo(e.stdout); err != nil {
		return err
	}
	if dryRun {
		e.resultf("a rotation of the CA would be started")
		return nil
	}
	if _, err := call(ctx, e, m.StartCARotation, &curatorv1.StartCARotationRequest{}); err != nil {
		return err
	}
	e.resultf("rotation of the CA started")
	defer e.endProgress()
	for started := time.Now(); ; wait.Sleep(ctx, 100*time.Millisecond) {
		got, err := call(ctx, e, m.GetCARotation, &curatorv1.GetCARotationRequest{})
		if err != nil {
			return fmt.Errorf("the rotation goes on, but its status cannot be read: %w", err)
		}
		r := got.GetRotation()
		if r.GetStep() == 0 || r.GetStep() == stepMoveClients && len(membersBehind(viewRotation(r))) == 0 || time.Since(started) > memberStepsTime {
			e.notef("%s", nextInRotation(viewRotation(r)))
			return nil
		}
		e.tickf("The members are at the step %s", nodeview.RotationStepName(r.GetStep()))
	}
}

func rotationStatusCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how far the rotation has come, and who has not moved",
		Long: `Show the rotation's step, and the members, nodes, users and tickets that it waits for or
would leave behind. A node or a user has moved once it trusts only the new CA, and has
that on its disk.`,
		Example: `  curatorctl cluster rotate-ca status
  curatorctl cluster rotate-ca status -o json | jq -r '.pending_nodes[].name'`,
		Args: arguments(0, 0),
	}
	format := outputFlag(cmd, "table", "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		m, err := e.management(cmd.Context())
		if err != nil {
			return err
		}
		got, err := call(cmd.Context(), e, m.GetCARotation, &curatorv1.GetCARotationRequest{})
		if err != nil {
			return err
		}
		v := viewRotation(got.GetRotation())
		if isData(*format) {
			return writeData(e.stdout, *format, v)
		}
		_, err = rotationSheet(v).WriteTo(e.stdout)
		return err
	}
	return cmd
}

func rotationFinishCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "finish",
		Short: "End trust in the old CA, and delete its key",
		Long: `Make the new CA the only one. The old one's key is deleted, its tickets are revoked and
the connections under it are closed. This cannot be undone.

It is refused while a node or a user has not moved. With --force, such a machine comes
back when its agent is restarted with a new ticket, and such a user needs a new config
file. Until then both still trust whoever has the old key.`,
		Example: `  curatorctl cluster rotate-ca finish
  curatorctl cluster rotate-ca finish --force --dry-run`,
		Args: arguments(0, 0),
	}
	force := cmd.Flags().Bool("force", false, "finish although nodes or users have not moved")
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be left behind, but change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return e.finishRotation(cmd.Context(), *force, *dryRun) }
	return cmd
}

func (e *env) finishRotation(ctx context.Context, force, dryRun bool) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	done, err := call(ctx, e, m.FinishCARotation, &curatorv1.FinishCARotationRequest{Force: force, DryRun: true})
	if err != nil {
		return err
	}
	v := viewRotation(done.GetRotation())
	if _, err := leftBehindSheet(v).WriteTo(e.stdout); err != nil {
		return err
	}
	if dryRun {
		e.resultf("the rotation would be finished")
		return nil
	}
	strands := len(v.PendingNodes)+len(v.PendingUsers) > 0
	if strands {
		question := fmt.Sprintf("Finish, and shut out %s and %s?", count(len(v.PendingNodes), "node"), count(len(v.PendingUsers), "user"))
		if err := e.confirm(ctx, question); err != nil {
			return err
		}
	}
	if done, err = call(ctx, e, m.FinishCARotation, &curatorv1.FinishCARotationRequest{Force: strands}); err != nil {
		return err
	}
	e.resultf("rotation finished; the CA is now %.8x", done.GetRotation().GetNextCa())
	e.notef("Take a backup now: agents that have moved do not talk to a cluster that is restored from one before this rotation.")
	e.notef(`Wherever "config export" was used, run "curatorctl whoami" and export again, so that ca.pem no longer has the old CA.`)
	return nil
}

func rotationAbortCommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "abort",
		Short: "End the rotation, and keep the old CA",
		Long: `End the rotation and keep the old CA. Agents and config files that have moved move back
when they next connect. The members keep their new keys and their new peer CA.`,
		Example: "  curatorctl cluster rotate-ca abort",
		Args:    arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			m, err := e.management(cmd.Context())
			if err != nil {
				return err
			}
			aborted, err := call(cmd.Context(), e, m.AbortCARotation, &curatorv1.AbortCARotationRequest{})
			if err == nil {
				e.resultf("rotation aborted at the step %s; the old CA stays", nodeview.RotationStepName(aborted.GetStep()))
			}
			return err
		},
	}
}
