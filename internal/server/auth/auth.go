// Package auth decides who is calling and what they may do. A caller is the key that its TLS handshake proved, and
// is looked up in the current records on every call: nothing that a certificate says counts.
package auth

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The roles of users. Each includes the ones before it.
const (
	Viewer   = storagev1.UserRole_USER_ROLE_VIEWER
	Operator = storagev1.UserRole_USER_ROLE_OPERATOR
	Admin    = storagev1.UserRole_USER_ROLE_ADMIN
)

// Caller is an origin with the record that has its key. At most one of Node and User is set.
type Caller struct {
	Origin
	Node *store.Entry
	User *storagev1.User
	// rights are those of the user.
	rights admission.Caller
}

// Identify looks an origin up.
func Identify(mirror *store.Mirror, o Origin) *Caller {
	n, record, rights := mirror.Holder(o.Key)
	user, _ := record.(*storagev1.User)
	return &Caller{Origin: o, Node: n, User: user, rights: rights}
}

type callerKey struct{}

// With returns a context that carries c.
func With(ctx context.Context, c *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// From returns the caller of a call that needs a key.
func From(ctx context.Context) *Caller { return ctx.Value(callerKey{}).(*Caller) }

// OnRecord reports whether the key is a node's or a user's.
func (c *Caller) OnRecord() bool { return c.Node != nil || c.User != nil }

// Name returns that of the user or the node.
func (c *Caller) Name() string {
	if c.Node != nil {
		return c.Node.Name
	}
	return c.User.GetName()
}

// Request returns the start of a write for this caller.
func (c *Caller) Request() (r store.Request) {
	r.Caller, r.AdmittedRole = c.rights, c.User.GetRole()
	r.Caller.Name, r.Caller.Key = c.Name(), c.Key
	if c.Node != nil {
		r.Caller.Kind = admission.Node
	}
	return r
}

// Check says whether the caller may make a request that needs a permission.
func (c *Caller) Check(p curatorv1.Permission, request proto.Message, now time.Time) error {
	switch {
	case p == curatorv1.Permission_PERMISSION_PUBLIC:
		return nil
	case c.Key.IsZero():
		return ErrNoKey
	case p == curatorv1.Permission_PERMISSION_ENROL:
		return nil
	case c.User != nil:
		return c.checkUser(p, request, now)
	case c.Node != nil:
		return c.checkNode(p, request)
	}
	return fault.New(fault.UnknownIdentity, "this key is not on record in this cluster: it was revoked, deleted, rejected or replaced, "+
		"or is newer than a backup that was restored; ask an admin for a new config or ticket")
}

// ErrNoKey refuses a caller who presented no certificate.
var ErrNoKey = fault.New(fault.UnknownIdentity, "this call needs a client certificate; curatorctl config export writes one")

var roleFor = map[curatorv1.Permission]storagev1.UserRole{
	curatorv1.Permission_PERMISSION_KNOWN:      Viewer,
	curatorv1.Permission_PERMISSION_WATCH:      Viewer,
	curatorv1.Permission_PERMISSION_READ:       Viewer,
	curatorv1.Permission_PERMISSION_BACKUP:     Viewer,
	curatorv1.Permission_PERMISSION_OPERATE:    Operator,
	curatorv1.Permission_PERMISSION_ADMINISTER: Admin,
}

func (c *Caller) checkUser(p curatorv1.Permission, request proto.Message, now time.Time) error {
	u := c.User
	if Expired(u, now) {
		return fault.New(fault.UnknownIdentity, "the access of %s ended at %s; ask an admin to add the user again",
			u.Name, time.Unix(0, u.ExpireTime).UTC().Format(time.RFC3339))
	}
	needed, forUsers := roleFor[p]
	if !forUsers {
		return fault.New(fault.Denied, "this call is not for users")
	}
	if u.Role < needed || u.Role > Admin {
		return fault.New(fault.Denied, "this needs the role %s, and %s has the role %s; ask an admin", node.UserRoleName(needed), u.Name, node.UserRoleName(u.Role))
	}
	_, isStream := request.(*curatorv1.ChangeNodesRequest) // each of whose changes is checked by itself
	if p == curatorv1.Permission_PERMISSION_BACKUP || p == curatorv1.Permission_PERMISSION_OPERATE && c.rights.Restricted() && !isStream {
		return c.rights.CheckActions(Needs(request))
	}
	return nil
}

func (c *Caller) checkNode(p curatorv1.Permission, request proto.Message) error {
	n := c.Node
	switch p {
	case curatorv1.Permission_PERMISSION_KNOWN, curatorv1.Permission_PERMISSION_OWN_RECORD:
		return nil
	case curatorv1.Permission_PERMISSION_NODE, curatorv1.Permission_PERMISSION_WATCH:
		if beat, _ := request.(*curatorv1.HeartbeatRequest); beat.GetAwaitingCleanup() && n.AwaitsCleanup() {
			return nil
		}
		watch, _ := request.(*curatorv1.WatchRequest)
		if ref := watch.GetNodeInCluster().GetNodeId(); n.Active() || ref == n.Id || ref == n.Name {
			return nil
		}
		return fault.New(fault.Denied, "%s is %s, and may only watch itself", n.Name, node.StateName(n.State))
	case curatorv1.Permission_PERMISSION_MEMBER:
		if n.IsMember() {
			return nil
		}
		return fault.New(fault.Denied, "this call is for members, and %s is not one", n.Name)
	}
	return fault.New(fault.Denied, "this call is not for nodes; use a user's config")
}
