package node

import (
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Role is a job that a node has.
type Role = storagev1.Role

// The roles.
const (
	KubernetesWorker     = storagev1.Role_ROLE_KUBERNETES_WORKER
	ConsensusMember      = storagev1.Role_ROLE_CONSENSUS_MEMBER
	KubernetesController = storagev1.Role_ROLE_KUBERNETES_CONTROLLER
)

// RoleName returns the name that users know, such as "consensus-member".
func RoleName(r Role) string { return wordOf(r.String(), "ROLE_") }

// wordOf turns the name of an enum's value into the word that users know.
func wordOf(name, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(name, prefix)), "_", "-")
}

// ParseRoles returns the roles in a field of a request, sorted and each once.
func ParseRoles(field string, roles []curatorv1.Role) ([]Role, error) {
	parsed := make([]Role, len(roles))
	for i, r := range roles {
		parsed[i] = Role(r)
		if parsed[i] != KubernetesWorker && parsed[i] != ConsensusMember && parsed[i] != KubernetesController {
			return nil, fault.Field(field, "%v is not a role; use consensus-member, kubernetes-controller or kubernetes-worker", r)
		}
	}
	slices.Sort(parsed)
	return slices.Compact(parsed), nil
}

// ForMember reports whether a ticket, which may be nil, enrols a member.
func ForMember(t *storagev1.Ticket) bool { return slices.Contains(t.GetRoles(), ConsensusMember) }

// UserRoleName returns the name that users know, such as "operator".
func UserRoleName(r storagev1.UserRole) string { return wordOf(r.String(), "USER_ROLE_") }

// HasRole reports whether the node has r.
func (n *Node) HasRole(r Role) bool { return slices.Contains(n.Roles, r) }

// IsMember reports whether the node is a current member of the cluster.
func (n *Node) IsMember() bool { return n.State == Up && n.HasRole(ConsensusMember) }

// AddRole gives the node a role.
func (n *Node) AddRole(r Role) error {
	switch {
	case r == ConsensusMember && !n.HasRole(r):
		return fault.New(fault.WrongState, "a member is added by starting curatord with a ticket from "+
			"curatorctl ticket create --auto-approve --role consensus-member")
	case r == ConsensusMember:
	case !n.HasRole(r) && (n.Decommission != nil || n.State == Decommissioned):
		return n.wrongState("given a role", "no role can be added once a decommission is requested")
	default:
		n.grant(r)
		// It is the operator's now, and outlasts a rejection.
		n.TicketRoles = slices.DeleteFunc(n.TicketRoles, func(t Role) bool { return t == r })
	}
	return nil
}

// RemoveRole takes a role away. That is how a member is removed, which admission allows only if the rest keep a quorum.
func (n *Node) RemoveRole(r Role) {
	if r == ConsensusMember && n.HasRole(r) {
		n.retire()
	}
	n.Roles = slices.DeleteFunc(n.Roles, func(have Role) bool { return have == r })
}

func (n *Node) grant(r Role) (added bool) {
	i, found := slices.BinarySearch(n.Roles, r)
	if !found {
		n.Roles = slices.Insert(n.Roles, i, r)
	}
	return !found
}
