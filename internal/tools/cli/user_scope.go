package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const scopeHelp = `--selector and --allow give an operator a scope. A write then needs its action, and a
node that matches before and after. Other people's holds and tickets are out of reach.
Reads stay fleet-wide. The actions are label, annotate, capacity, role, hold, maintain,
approve, ticket, import, replace, delete and decommission. A viewer can be allowed
backup, for backups that are encrypted to the cluster's recipients.`

// scopeFlags are the flags that make up a scope.
type scopeFlags struct {
	cmd             *cobra.Command
	selector        selectorValue
	allow, ownHolds []string
}

func newScopeFlags(e *env, cmd *cobra.Command) *scopeFlags {
	f := &scopeFlags{cmd: cmd}
	cmd.Flags().VarP(&f.selector, "selector", "l", "let the user change only nodes that match a label `SELECTOR`, such as team=storage")
	cmd.Flags().StringSliceVar(&f.allow, "allow", nil, "let the user do only these `ACTIONS`, with commas between them")
	cmd.Flags().StringSliceVar(&f.ownHolds, "own-hold", nil, "count holds of this `NAME` as the user's own, whoever placed them (repeatable)")
	completeFlag(cmd, "selector", e.completeSelector)
	completeFlag(cmd, "allow", words(nodeview.ActionNames(nodeview.Actions())...))
	completeFlag(cmd, "own-hold", nothing)
	return f
}

// parse returns nil if no flag was given, and otherwise the paths of those that were. An empty value is refused, since an
// unset variable in a script would lift the restriction.
func (f *scopeFlags) parse() (scope *curatorv1.Scope, paths []string, _ error) {
	for _, flag := range []struct {
		name, path string
		empty      bool
	}{
		{"selector", "scope.selector", strings.TrimSpace(f.selector.text) == ""},
		{"allow", "scope.allow", len(f.allow) == 0},
		{"own-hold", "scope.own_holds", len(f.ownHolds) == 0},
	} {
		if !f.cmd.Flags().Changed(flag.name) {
			continue
		}
		if flag.empty {
			return nil, nil, usagef("--%s is empty; give it a value, or leave it out", flag.name)
		}
		paths = append(paths, flag.path)
	}
	if len(paths) == 0 {
		return nil, nil, nil
	}
	if _, err := labels.ParseSelector(f.selector.text); err != nil {
		return nil, nil, usageError{err}
	}
	scope = &curatorv1.Scope{Selector: f.selector.text, OwnHolds: f.ownHolds}
	for _, name := range f.allow {
		action, err := parseAction(name)
		if err != nil {
			return nil, nil, err
		}
		scope.Allow = append(scope.Allow, action)
	}
	return scope, paths, nil
}

func parseAction(name string) (curatorv1.UserAction, error) {
	all := nodeview.Actions()
	names := nodeview.ActionNames(all)
	if i := slices.Index(names, strings.TrimSpace(name)); i >= 0 {
		return all[i], nil
	}
	return 0, usagef("%q is not an action; use one of %s", name, strings.Join(names, ", "))
}

// checkKnowsScopes precedes a request of which an older leader would silently ignore a part.
func (e *env) checkKnowsScopes(ctx context.Context, m curatorv1.ManagementServiceClient) error {
	_, err := call(ctx, e, m.CheckAccess, &curatorv1.CheckAccessRequest{Action: curatorv1.UserAction_USER_ACTION_LABEL})
	return err
}

type scopeView struct {
	Selector string   `json:"selector,omitempty" yaml:"selector,omitempty"`
	Allow    []string `json:"allow,omitempty" yaml:"allow,omitempty"`
	OwnHolds []string `json:"own_holds,omitempty" yaml:"own_holds,omitempty"`
}

func viewScope(s *curatorv1.Scope) *scopeView {
	if s == nil {
		return nil
	}
	return &scopeView{Selector: s.GetSelector(), Allow: nodeview.ActionNames(s.GetAllow()), OwnHolds: s.GetOwnHolds()}
}

func describeRights(u *curatorv1.User) string {
	if u.GetScope() == nil {
		return userRoleName(u.GetRole())
	}
	return userRoleName(u.GetRole()) + " with " + nodeview.ScopeFlags(u.GetScope())
}

// noteLimits says when a user's access ends, and warns of a selector that may be wider than it looks.
func (e *env) noteLimits(u *curatorv1.User) {
	if u.GetExpireTime() != nil {
		e.notef("The access expires at %s.", when(u.GetExpireTime()))
	}
	selector, _ := labels.ParseSelector(u.GetScope().GetSelector()) // the cluster has read it
	for range selector.Required() {
		return
	}
	if !selector.Empty() {
		e.notef("Warning: the selector has only negative terms, so it also matches every node that lacks those labels, members and new machines included.")
	}
}

func userUpdateCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "update NAME",
		Short: "Change a user's role, scope or expiry",
		Long: `Change a user's role, scope or expiry. What is not given stays, and the user keeps
their config file. The change applies at once: to open streams, to writes that wait,
and to the tickets that the user has made.

` + scopeHelp,
		Example: `  curatorctl user update storage --allow label,hold
  curatorctl user update storage --clear-scope --selector team=storage
  curatorctl user update oncall --role viewer --ttl 7d`,
		Args:              arguments(1, 1),
		ValidArgsFunction: positions(e.completeUsers(), nothing),
	}
	role, scope := userRoleFlag(cmd), newScopeFlags(e, cmd)
	clearScope := cmd.Flags().Bool("clear-scope", false, "drop the present scope, and keep only what the other flags give")
	var ttl span
	cmd.Flags().Var(&ttl, "ttl", "end the access this `DURATION` from now, such as 12h or 90d")
	noExpiry := cmd.Flags().Bool("no-expiry", false, "let the access last until it is revoked")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		given, paths, err := scope.parse()
		if err != nil {
			return err
		}
		if *clearScope {
			paths = []string{"scope"}
		}
		if role() != curatorv1.UserRole_USER_ROLE_UNSPECIFIED {
			paths = append(paths, "role")
		}
		if ttl != 0 || *noExpiry {
			paths = append(paths, "ttl")
		}
		switch {
		case ttl != 0 && *noExpiry:
			return usagef("give --ttl or --no-expiry, not both")
		case len(paths) == 0:
			return usagef("say what to change: --role, --selector, --allow, --own-hold, --clear-scope, --ttl or --no-expiry")
		}
		return e.updateUser(cmd.Context(), &curatorv1.UpdateUserRequest{
			Name: args[0], Role: role(), Ttl: ttl.proto(), Scope: given, UpdateMask: &fieldmaskpb.FieldMask{Paths: paths},
		})
	}
	return cmd
}

func (e *env) updateUser(ctx context.Context, req *curatorv1.UpdateUserRequest) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	resp, err := call(ctx, e, m.UpdateUser, req)
	if client.Reason(err) == fault.Invalid && req.GetScope() == nil && req.GetRole() != curatorv1.UserRole_USER_ROLE_UNSPECIFIED {
		return fmt.Errorf("%s; --clear-scope drops the scope that the user has", message(err))
	} else if err != nil {
		return err
	}
	e.resultf("user %s is now %s", req.GetName(), describeRights(resp.GetUser()))
	e.noteLimits(resp.GetUser())
	return nil
}

func userCanICommand(e *env) *cobra.Command {
	return &cobra.Command{
		Use:   "can-i ACTION [NODE]",
		Short: "Say whether your role and scope allow an action",
		Long: `Say whether your role and scope allow an action, on a node or at all. It prints yes,
or prints no and exits 1. A write can still be refused for what it changes, such as a
label that takes the node out of your scope, or someone else's hold.`,
		Example: `  curatorctl user can-i decommission web-1
  curatorctl user can-i backup`,
		Args:              arguments(1, 2),
		ValidArgsFunction: positions(words(nodeview.ActionNames(nodeview.Actions())...), e.completeNodes(), nothing),
		RunE: func(cmd *cobra.Command, args []string) error {
			action, err := parseAction(args[0])
			if err != nil {
				return err
			}
			m, err := e.management(cmd.Context())
			if err != nil {
				return err
			}
			req := &curatorv1.CheckAccessRequest{Action: action}
			if len(args) > 1 {
				req.Id = args[1]
			}
			resp, err := call(cmd.Context(), e, m.CheckAccess, req)
			if err != nil {
				return err
			}
			if !resp.GetAllowed() {
				e.resultf("no")
				return errors.New(resp.GetReason())
			}
			e.resultf("yes")
			return nil
		},
	}
}
