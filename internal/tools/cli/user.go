package cli

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const userRolePrefix = "USER_ROLE_"

func userRoleName(role curatorv1.UserRole) string {
	return strings.ToLower(strings.TrimPrefix(role.String(), userRolePrefix))
}

// userRoleFlag adds --role. The function returns what was given, or the unspecified role.
func userRoleFlag(cmd *cobra.Command) func() curatorv1.UserRole {
	role := &choice{allowed: []string{"viewer", "operator", "admin"}}
	cmd.Flags().Var(role, "role", "the user's `ROLE`: viewer, operator or admin")
	completeFlag(cmd, "role", words(role.allowed...))
	return func() curatorv1.UserRole {
		return curatorv1.UserRole(curatorv1.UserRole_value[userRolePrefix+strings.ToUpper(role.value)])
	}
}

func userCommand(e *env) *cobra.Command {
	return group("user", "Manage who may use the cluster", userAddCommand(e), userListCommand(e), userRevokeCommand(e), userUpdateCommand(e), userCanICommand(e))
}

func userAddCommand(e *env) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME --role viewer|operator|admin --out FILE",
		Short: "Add a user, and write their config file",
		Long: `Add a user, and write their config file, which must not exist yet. The key is made
here and is kept only in that file.

A viewer reads and watches. An operator also changes nodes, imports inventories and
makes ordinary tickets. An admin also manages users, members, backups and settings.

` + scopeHelp,
		Example: `  curatorctl user add oncall --role operator --out oncall.yaml
  curatorctl user add ci --role viewer --ttl 90d --out ci.yaml
  curatorctl user add storage --role operator --selector team=storage --allow label,hold,maintain --out storage.yaml
  curatorctl user add nightly --role viewer --allow backup --out nightly.yaml`,
		Args:              arguments(1, 1),
		ValidArgsFunction: nothing,
	}
	role, scope := userRoleFlag(cmd), newScopeFlags(e, cmd)
	var ttl span
	out := cmd.Flags().String("out", "", "the new config `FILE`")
	cmd.Flags().Var(&ttl, "ttl", "end the access after this `DURATION`, such as 12h or 90d (default: never)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if role() == curatorv1.UserRole_USER_ROLE_UNSPECIFIED {
			return usagef("--role is required: viewer, operator or admin")
		}
		if *out == "" || *out == "-" {
			return usagef("--out is required, and must name a file for the user's key")
		}
		given, _, err := scope.parse()
		if err != nil {
			return err
		}
		return e.addUser(cmd.Context(), *out, &curatorv1.AddUserRequest{Name: args[0], Role: role(), Ttl: ttl.proto(), Scope: given})
	}
	return cmd
}

// addUser has the key on disk before the cluster hears of it, so that no crash leaves a user whom nobody can be.
func (e *env) addUser(ctx context.Context, path string, req *curatorv1.AddUserRequest) error {
	m, err := e.management(ctx)
	if err != nil {
		return err
	}
	if req.GetScope() != nil {
		if err := e.checkKnowsScopes(ctx, m); err != nil {
			return err
		}
	}
	cfg, err := e.config()
	if err != nil {
		return err
	}
	// The cluster knows a caller by the key alone, so this file works as soon as the user exists.
	key := identity.NewKey()
	cfg.Endpoints, cfg.Key, cfg.Certificate = e.caller.GetEndpoints(), string(key.PEM()), string(key.SelfSigned())
	if err := createFile(path, nil); err != nil {
		return err
	}
	if err := cfg.Save(path); err != nil {
		return errors.Join(err, os.Remove(path))
	}

	req.PublicKey = key.Public()
	var resp *curatorv1.AddUserResponse
	unsure := false
	err = repeatable(ctx, func() (err error) {
		resp, err = call(ctx, e, m.AddUser, req)
		unsure = unsure || client.Reason(err) == fault.OutcomeUnknown
		return err
	})
	if err != nil && unsure {
		return fmt.Errorf(`%s; %s is kept, and works if "curatorctl user list" shows %s; if not, delete it and try again`, message(err), path, req.GetName())
	}
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	if req.GetScope() != nil && resp.GetUser().GetScope() == nil {
		// An older member has taken the lead since the check. Without the file, nobody can be that user.
		_, err := call(ctx, e, m.RevokeUser, &curatorv1.RevokeUserRequest{Name: req.GetName()})
		return errors.Join(errServerTooOld, os.Remove(path), err)
	}
	cfg.Certificate = resp.GetCertificatePem()
	if err := cfg.Save(path); err != nil {
		return fmt.Errorf("%s was added and the file has a working key, but not the certificate that goes with it: %w", req.GetName(), err)
	}
	user := resp.GetUser()
	e.resultf("user %s added as %s", user.GetName(), describeRights(user))
	e.noteLimits(user)
	e.notef("%s holds the only copy of the key. Hand it over in private, to be used with --config or CURATOR_CONFIG.", path)
	e.warnIfLoopback("file", cfg.Endpoints)
	return nil
}

type userView struct {
	Name           string     `json:"name" yaml:"name"`
	Role           string     `json:"role" yaml:"role"`
	CreateTime     string     `json:"create_time" yaml:"create_time"`
	ExpireTime     string     `json:"expire_time,omitempty" yaml:"expire_time,omitempty"`
	KeyFingerprint string     `json:"key_fingerprint" yaml:"key_fingerprint"`
	CreatedBy      string     `json:"created_by,omitempty" yaml:"created_by,omitempty"`
	Scope          *scopeView `json:"scope,omitempty" yaml:"scope,omitempty"`
}

func viewUser(u *curatorv1.User) userView {
	return userView{
		Name: u.GetName(), Role: userRoleName(u.GetRole()), CreateTime: nodeview.Time(u.GetCreateTime()),
		ExpireTime: nodeview.Time(u.GetExpireTime()), KeyFingerprint: hex.EncodeToString(u.GetKeyFingerprint()),
		CreatedBy: u.GetCreatedBy(), Scope: viewScope(u.GetScope()),
	}
}

func (e *env) users(ctx context.Context, m curatorv1.ManagementServiceClient) ([]*curatorv1.User, error) {
	resp, err := call(ctx, e, m.ListUsers, &curatorv1.ListUsersRequest{})
	return resp.GetUsers(), err
}

func userListCommand(e *env) *cobra.Command {
	return recordList[*curatorv1.User, userView]{
		noun: "user", fetch: e.users, view: viewUser,
		header: []string{"NAME", "ROLE", "CREATED", "EXPIRES", "CREATED-BY", "SCOPE"},
		row: func(u *curatorv1.User) []string {
			return []string{
				u.GetName(), userRoleName(u.GetRole()), nodeview.Time(u.GetCreateTime()), cmp.Or(when(u.GetExpireTime()), "never"),
				u.GetCreatedBy(), nodeview.ScopeFlags(u.GetScope()),
			}
		},
	}.command(e)
}

func (e *env) completeUsers() cobra.CompletionFunc {
	return e.fromCluster(func(ctx context.Context, _ []string, _ string) []string {
		users, _ := e.users(ctx, e.client.Management())
		return convert(users, (*curatorv1.User).GetName)
	})
}
