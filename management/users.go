package management

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) AddUser(ctx context.Context, req *curatorv1.AddUserRequest) (*curatorv1.AddUserResponse, error) {
	ttl, err := parseTTL(req.GetTtl(), 0)
	if err != nil {
		return nil, err
	}
	user, err := auth.NewUser(req.GetName(), storagev1.UserRole(req.GetRole()), req.GetPublicKey(), ttl)
	if err != nil {
		return nil, err
	}
	if user.Scope, err = node.ParseScope(req.GetScope(), user.Role); err != nil {
		return nil, err
	}
	certificate, err := s.store.Cluster().CA.IssueClient(user.Name, req.GetPublicKey())
	if err != nil {
		return nil, fault.Field("public_key", "no certificate can be made for this key: %v", err)
	}
	stored, err := apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*storagev1.User, error) {
		switch have := records.Users.Get(tx, user.Name); {
		case have == nil || auth.Expired(have, tx.Now()):
			return user, records.AddUser(tx, user)
		case bytes.Equal(have.Key, user.Key) && have.Role == user.Role && proto.Equal(have.Scope, user.Scope) &&
			max(have.ExpireTime-have.CreateTime, 0) == int64(ttl):
			return have, nil // the same call again
		}
		return nil, fault.New(fault.Taken, "there is a user %[1]s already; choose another name, or first run curatorctl user revoke %[1]s", user.Name)
	})
	if err != nil {
		return nil, err
	}
	if stored.FirstCreateTime != 0 {
		err = s.copyRightsToTickets(ctx, stored)
	}
	return &curatorv1.AddUserResponse{User: userProto(stored), CertificatePem: string(certificate)}, err
}

func (s *service) ListUsers(context.Context, *curatorv1.ListUsersRequest) (*curatorv1.ListUsersResponse, error) {
	reply := &curatorv1.ListUsersResponse{}
	for _, u := range records.Users.All(s.store) {
		reply.Users = append(reply.Users, userProto(u))
	}
	return reply, nil
}

func (s *service) UpdateUser(ctx context.Context, req *curatorv1.UpdateUserRequest) (*curatorv1.UpdateUserResponse, error) {
	if err := auth.ValidateUserName(req.GetName()); err != nil {
		return nil, err
	}
	user, err := apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*storagev1.User, error) {
		before := records.Users.Get(tx, req.GetName())
		if before == nil {
			return nil, noSuchUser(req.GetName())
		}
		after, err := updatedUser(before, req, tx.Now())
		if err != nil || proto.Equal(before, after) {
			return before, err
		}
		if !lastingAdmin(after) {
			if err := checkNotLastAdmin(tx, before.Name); err != nil {
				return nil, err
			}
		}
		return after, cmp.Or(tx.UseFeature(node.Scopes), records.Users.Put(tx, after))
	})
	if err != nil {
		return nil, err
	}
	return &curatorv1.UpdateUserResponse{User: userProto(user)}, s.copyRightsToTickets(ctx, user)
}

// copyRightsToTickets follows a change that is stored already, so its caller's going away must not stop it.
func (s *service) copyRightsToTickets(ctx context.Context, u *storagev1.User) error {
	return failureOf([]error{nil, records.CopyRightsToTickets(context.WithoutCancel(ctx), s.store, u)})
}

func updatedUser(before *storagev1.User, req *curatorv1.UpdateUserRequest, now time.Time) (u *storagev1.User, err error) {
	paths := req.GetUpdateMask().GetPaths()
	if len(paths) == 0 {
		return nil, fault.Field("update_mask", "the mask is empty; name role, ttl, scope or a field of the scope")
	}
	u = proto.CloneOf(before)
	scope, given := cmp.Or(node.ScopeProto(u.Scope), &curatorv1.Scope{}), cmp.Or(req.GetScope(), &curatorv1.Scope{})
	for _, path := range paths {
		switch path {
		case "role":
			u.Role = storagev1.UserRole(req.GetRole())
		case "ttl":
			ttl, err := parseTTL(req.GetTtl(), 0)
			if err != nil {
				return nil, err
			}
			u.ExpireTime = auth.ExpireTime(now, ttl)
		case "scope":
			scope = proto.CloneOf(given)
		case "scope.selector":
			scope.Selector = given.Selector
		case "scope.allow":
			scope.Allow = given.Allow
		case "scope.own_holds":
			scope.OwnHolds = given.OwnHolds
		default:
			return nil, fault.Field("update_mask", "%.70q cannot be changed; name role, ttl, scope or a field of the scope", path)
		}
	}
	if err := auth.ValidateRole(u.Role); err != nil {
		return nil, err
	}
	u.FormerAdmin = records.HasBeenAdmin(before) && u.Role != auth.Admin
	u.Scope, err = node.ParseScope(scope, u.Role)
	return u, err
}

func (s *service) CheckAccess(ctx context.Context, req *curatorv1.CheckAccessRequest) (*curatorv1.CheckAccessResponse, error) {
	if err := node.ValidateAction("action", req.GetAction()); err != nil {
		return nil, err
	}
	caller, action := auth.From(ctx).Request().Caller, admission.SetOf(req.GetAction())
	refusal := caller.CheckActions(action)
	if ref := req.GetId(); ref != "" {
		if err := node.ValidateRef(ref); err != nil {
			return nil, err
		}
		n := s.store.Node(ref)
		if n == nil {
			return nil, s.noSuchNode(ref)
		}
		refusal = cmp.Or(refusal, caller.CheckNode(action, n.Node), caller.CheckMember(action, n.Node))
	}
	reply := &curatorv1.CheckAccessResponse{Allowed: refusal == nil}
	if refusal != nil {
		reply.Reason = refusal.Error()
	}
	return reply, nil
}

func noSuchUser(name string) error {
	return fault.New(fault.NotFound, "there is no user %s; see curatorctl user list", name)
}

func lastingAdmin(u *storagev1.User) bool { return u.Role == auth.Admin && u.ExpireTime == 0 }

func checkNotLastAdmin(tx *store.Tx, name string) error {
	if slices.ContainsFunc(records.Users.All(tx), func(u *storagev1.User) bool { return u.Name != name && lastingAdmin(u) }) {
		return nil
	}
	return fault.New(fault.WrongState, "%s is the last admin whose access does not end; first add another with curatorctl user add NAME --role admin", name)
}

func userProto(u *storagev1.User) *curatorv1.User {
	out := &curatorv1.User{
		Name: u.Name, Role: curatorv1.UserRole(u.Role), KeyFingerprint: u.Key,
		CreateTime: node.Timestamp(u.CreateTime), ExpireTime: node.Timestamp(u.ExpireTime), Scope: node.ScopeProto(u.Scope),
	}
	if len(u.Makers) > 0 {
		out.CreatedBy = u.Makers[0].Name
	}
	return out
}
