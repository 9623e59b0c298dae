package node

import (
	"slices"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Enrolment is what a machine and its ticket bring to a record.
type Enrolment struct {
	Key    identity.Fingerprint
	Ticket *storagev1.Ticket
	// Labels are the machine's own.
	Labels   []labels.Label
	Hardware *Hardware
	// Member is set for a curatord.
	Member *storagev1.Node_Member
}

// Register gives a record that is free to a machine. It returns the keys of labels that lost to another value:
// the record's win over the ticket's, and those over the machine's.
func (n *Node) Register(e Enrolment) (overridden []string, err error) {
	if err := n.checkFree(e); err != nil {
		return nil, err
	}
	offer := func(key, value string, source Source) {
		if have, ok := n.Label(key); !ok {
			n.Labels = put(n.Labels, key, value, source)
		} else if have != value && !slices.Contains(overridden, key) {
			overridden = append(overridden, key)
		}
	}
	for _, l := range e.Ticket.GetLabels() {
		offer(l.Key, l.Value, ByTicket)
	}
	for _, l := range e.Labels {
		offer(l.Key, l.Value, ByNode)
	}
	for _, role := range e.Ticket.GetRoles() {
		if n.grant(role) {
			n.TicketRoles = append(n.TicketRoles, role)
		}
	}
	n.Key, n.Member, n.State = e.Key[:], e.Member, Pending
	n.unbind() // an older leader may have rejected another machine
	n.bind(e.Hardware)
	if e.Ticket.GetAutoApprove() {
		n.State = Standby
	}
	return overridden, n.checkLimits()
}

// checkFree says whether a machine may have this record. A restore leaves those of the former members without a key, and
// their machines join again under the same names.
func (n *Node) checkFree(e Enrolment) error {
	formerMember := n.State == Decommissioned && n.Member != nil && n.Key == nil
	if n.Version == 0 || n.State == Expected || formerMember && e.Member != nil {
		return nil
	}
	wayOut := "free this one with curatorctl node delete"
	switch {
	case n.HasRole(ConsensusMember):
		wayOut = "if that member is dead, remove its consensus-member role and delete its node"
	case n.State == Up && e.Member == nil:
		wayOut = "free this one with curatorctl node replace or node delete"
	}
	return fault.New(fault.Taken, "the name %s belongs to another machine (%s); choose another with --name, or %s", n.Name, StateName(n.State), wayOut)
}

// Approve lets a NEW node commit.
func (n *Node) Approve() error {
	switch n.State {
	case Pending:
		n.State = Standby
	case Standby, Up:
	default:
		return n.wrongState("approved", "only a node that has registered and is NEW can be")
	}
	return nil
}

// Commit puts an approved node in service.
func (n *Node) Commit() error {
	switch {
	case n.State == Standby:
		n.State, n.TicketRoles = Up, nil
	case !n.Active():
		return n.wrongState("committed", "it must be STANDBY, which curatorctl node approve makes of a NEW node")
	}
	return nil
}

// Reject takes back all that registration brought. It reports whether the record stays, as it does for a machine
// that an inventory lists or somebody holds.
func (n *Node) Reject() (stays bool, err error) {
	if n.State != Pending && n.State != Standby {
		return false, n.wrongState("rejected", "only a NEW or STANDBY node can be; see curatorctl node decommission and node delete")
	}
	n.Labels = slices.DeleteFunc(n.Labels, func(l *Pair) bool { return l.Source == ByTicket || l.Source == ByNode })
	n.Roles = slices.DeleteFunc(n.Roles, func(r Role) bool { return slices.Contains(n.TicketRoles, r) })
	n.State, n.Key, n.Member, n.TicketRoles = Expected, nil, nil, nil
	n.unbind()
	return n.Instance != nil || len(n.Holds) > 0, nil
}
