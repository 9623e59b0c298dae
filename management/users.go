package management

import (
	"bytes"
	"context"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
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
	certificate, err := s.store.Cluster().CA.IssueClient(user.Name, req.GetPublicKey())
	if err != nil {
		return nil, fault.Field("public_key", "no certificate can be made for this key: %v", err)
	}
	stored, err := apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*storagev1.User, error) {
		switch have := records.Users.Get(tx, user.Name); {
		case have == nil || auth.Expired(have, tx.Now()):
			return user, records.Users.Put(tx, user)
		case bytes.Equal(have.Key, user.Key) && have.Role == user.Role && max(have.ExpireTime-have.CreateTime, 0) == int64(ttl):
			return have, nil // the same call again
		}
		return nil, fault.New(fault.Taken, "there is a user %[1]s already; choose another name, or first run curatorctl user revoke %[1]s", user.Name)
	})
	if err != nil {
		return nil, err
	}
	return &curatorv1.AddUserResponse{User: userProto(stored), CertificatePem: string(certificate)}, nil
}

func (s *service) ListUsers(context.Context, *curatorv1.ListUsersRequest) (*curatorv1.ListUsersResponse, error) {
	reply := &curatorv1.ListUsersResponse{}
	for _, u := range records.Users.All(s.store) {
		reply.Users = append(reply.Users, userProto(u))
	}
	return reply, nil
}

func (s *service) RevokeUser(ctx context.Context, req *curatorv1.RevokeUserRequest) (*curatorv1.RevokeUserResponse, error) {
	name := req.GetName()
	if err := auth.ValidateUserName(name); err != nil {
		return nil, err
	}
	return &curatorv1.RevokeUserResponse{}, s.store.Write(ctx, requestFor(ctx, req), func(tx *store.Tx) error {
		if records.Users.Get(tx, name) == nil {
			return fault.New(fault.NotFound, "there is no user %s; see curatorctl user list", name)
		}
		for _, u := range records.Users.All(tx) {
			if u.Name != name && u.Role == auth.Admin && u.ExpireTime == 0 {
				return records.Users.Delete(tx, name)
			}
		}
		return fault.New(fault.WrongState, "%s is the last admin whose access does not end; first add another with curatorctl user add NAME --role admin", name)
	})
}

func userProto(u *storagev1.User) *curatorv1.User {
	return &curatorv1.User{
		Name: u.Name, Role: curatorv1.UserRole(u.Role), KeyFingerprint: u.Key,
		CreateTime: node.Timestamp(u.CreateTime), ExpireTime: node.Timestamp(u.ExpireTime),
	}
}
