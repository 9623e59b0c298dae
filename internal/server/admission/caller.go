package admission

import (
	"cmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Kind is what sort of caller a write is for. The zero value may do nothing.
type Kind int

// The kinds of caller.
const (
	// Cluster is the leader, acting by itself.
	Cluster Kind = iota + 1
	User
	Node
	// Enrolling is a machine that has a ticket and no record yet.
	Enrolling
)

// Caller is whom a write is for.
type Caller struct {
	Kind Kind
	// Name is that of the user or the node.
	Name string
	// Key, unless zero, must still be on record when the write is decided, so that none follows a revocation.
	Key identity.Fingerprint

	// Role is set for a user, and Scope for one who has that. The store renews both as it decides a write.
	Role  storagev1.UserRole
	Scope *Scope
	// Since tells a user from others who have had the name.
	Since int64
	// RunID is the run of a node's agent that calls, or 0 if it does not say.
	RunID uint64
	// Hardware is what that agent runs on, or nil if it does not say.
	Hardware *node.Hardware
}

// UserCaller returns the caller that a user's record stands for. It parses the scope, so keep the result.
func UserCaller(u *storagev1.User) Caller {
	c := Caller{Kind: User, Name: u.Name, Role: u.Role, Scope: loadScope(u.Scope), Since: UserSince(u)}
	copy(c.Key[:], u.Key)
	return c
}

// UserSince returns since when a user has had their name.
func UserSince(u *storagev1.User) int64 { return cmp.Or(u.FirstCreateTime, u.CreateTime) }

func (c Caller) isAdmin() bool { return c.Kind == User && c.Role == storagev1.UserRole_USER_ROLE_ADMIN }

// RequireAdmin refuses anyone but an admin.
func (c Caller) RequireAdmin(what string) error {
	if !c.isAdmin() {
		return fault.New(fault.Denied, "only an admin may %s, and %s is not one", what, c.Name)
	}
	return nil
}

func knownCaller(w Write) error {
	if kind := w.Caller.Kind; kind == Cluster || kind == User || kind == Node || kind == Enrolling && w.Action == Enrol {
		return nil
	}
	return fault.New(fault.Denied, "this caller may not change nodes")
}

func ownRecordOnly(w Write) error {
	if w.Caller.Kind == Node && (w.Before == nil || w.After == nil || w.Before.Key == nil || w.Before.Fingerprint() != w.Caller.Key) {
		return fault.New(fault.Denied, "%s may change only its own record", w.Caller.Name)
	}
	return nil
}
