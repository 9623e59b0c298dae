package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func userRevokeCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke NAME...",
		Short: "End users' access at once",
		Long: `End users' access at once, open streams included. Adding the name again does not
revive the old config file. One admin whose access does not expire must remain.

It lists what the user leaves behind: the users they made, those that these made, and
the live tickets and pending decommissions of them all. --cascade revokes those users
and tickets too, but keeps the last admin, and on a terminal it asks first. It also
works for a user who has been revoked already. No decommission is cancelled.`,
		Example: `  curatorctl user revoke oncall
  curatorctl user revoke alice --cascade --dry-run`,
		Args:              arguments(1, -1),
		ValidArgsFunction: e.completeUsers(),
	}
	cascade := cmd.Flags().Bool("cascade", false, "also revoke the users and tickets that they made, directly or through others")
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would be revoked, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		m, err := e.management(ctx)
		if err != nil {
			return err
		}
		if *cascade || *dryRun {
			if err := e.checkKnowsScopes(ctx, m); err != nil {
				return err
			}
		}
		if *cascade && !*dryRun && e.willAsk() {
			if err := e.revokeUsers(ctx, m, args, revocation{cascade: true, dryRun: true}); err != nil {
				return err
			}
			if err := e.confirm(ctx, e.inCluster("Revoke all of these?")); err != nil {
				return err
			}
		}
		return e.revokeUsers(ctx, m, args, revocation{cascade: *cascade, dryRun: *dryRun})
	}
	return cmd
}

// revocation is how users are revoked.
type revocation struct{ cascade, dryRun bool }

func (r revocation) verb() string {
	if r.dryRun {
		return "would be revoked"
	}
	return "revoked"
}

func (e *env) revokeUsers(ctx context.Context, m curatorv1.ManagementServiceClient, names []string, r revocation) error {
	replies := map[string]*curatorv1.RevokeUserResponse{}
	err := e.change(ctx, named(names), 1, func(ctx context.Context, t target) (string, error) {
		reply, err := call(ctx, e, m.RevokeUser, &curatorv1.RevokeUserRequest{Name: t.id, Cascade: r.cascade, DryRun: r.dryRun})
		if err != nil {
			return "", err
		}
		if !reply.GetComplete() && r != (revocation{}) {
			return "", fmt.Errorf("an older member has taken the lead, and has revoked %s and nothing else: %w", t.name, errServerTooOld)
		}
		replies[t.name] = reply
		return "user " + t.name + " " + r.verb(), nil
	})
	for _, name := range names {
		if reply := replies[name]; reply != nil {
			e.showLeftBehind(name, reply, r)
			delete(replies, name)
		}
	}
	return err
}

func (e *env) showLeftBehind(name string, reply *curatorv1.RevokeUserResponse, r revocation) {
	fate := "remains"
	if r.cascade {
		fate = r.verb()
	}
	for _, u := range reply.GetUsers() {
		maker := cmp.Or(u.GetCreatedBy(), name+" or one of their users")
		if u.GetName() == reply.GetKeptAdmin() {
			e.resultf("user %s remains (the last admin, made by %s)", u.GetName(), maker)
		} else {
			e.resultf("user %s %s (%s, made by %s)", u.GetName(), fate, userRoleName(u.GetRole()), maker)
		}
	}
	for _, t := range reply.GetTickets() {
		e.resultf("ticket %s %s (made by %s)", t.GetId(), fate, t.GetCreatedBy())
	}
	for _, d := range reply.GetDecommissions() {
		e.resultf("decommission of %s is pending (requested by %s)", d.GetNodeName(), d.GetRequestedBy())
	}

	if !reply.GetComplete() {
		e.notef("Warning: the server is too old to list what %[1]s made; see curatorctl history --actor %[1]s.", name)
	}
	if unknown := reply.GetUnknownMaker(); len(unknown) > 0 {
		e.notef("Warning: nothing on record says who made these users, so check them yourself: %s.", strings.Join(unknown, ", "))
	}
	if !r.cascade && len(reply.GetUsers())+len(reply.GetTickets()) > 0 {
		e.notef("To revoke those users and tickets too, run: curatorctl user revoke %s --cascade", name)
	}
	if len(reply.GetDecommissions()) > 0 {
		e.notef("Those machines will still be wiped. To stop that, run: curatorctl node decommission NODE --cancel")
	}
}
