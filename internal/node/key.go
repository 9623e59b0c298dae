package node

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// RequestRotation asks the agent for a new key.
func (n *Node) RequestRotation() error {
	switch {
	case n.HasRole(ConsensusMember):
		return n.memberKeepsKey()
	case !n.Active():
		return n.wrongState("given a new key", "it has no agent in service to make one")
	case n.ReplacementTicket != "":
		return fault.New(fault.WrongState, "%s is being replaced and has no key; its successor will bring a new one", n.Name)
	}
	n.KeyRotationRequested = true
	return nil
}

// Rotate replaces the node's key. Of two clones, that leaves one.
func (n *Node) Rotate(key identity.Fingerprint) error {
	if n.HasRole(ConsensusMember) {
		return n.memberKeepsKey()
	}
	if key != n.Fingerprint() {
		n.Key, n.KeyRotationRequested, n.Cloned = key[:], false, false
	}
	return nil
}

// Replace shuts the machine out, of the mesh too, and keeps the record for whoever brings the ticket.
func (n *Node) Replace(ticketID string) error {
	if n.HasRole(ConsensusMember) {
		return n.memberKeepsKey()
	}
	if n.State != Up {
		return n.wrongState("replaced", "only an UP node can be")
	}
	n.Key, n.Clusternet, n.KeyRotationRequested, n.Cloned = nil, nil, false, false
	n.ReplacementTicket = ticketID
	return nil
}

// TakeOver gives a record that awaits its replacement to the machine that brought the ticket.
func (n *Node) TakeOver(ticketID string, key identity.Fingerprint) error {
	if n.State != Up || n.ReplacementTicket != ticketID {
		return fault.New(fault.BadTicket, "this ticket no longer replaces %[1]s; ask for a new one with curatorctl node replace %[1]s", n.Name)
	}
	n.Key, n.ReplacementTicket, n.Status = key[:], "", nil
	return nil
}

// FlagClone records whether two live agents hold the node's identity. The flag goes when one of them falls silent,
// but that may be the one that was meant to be wiped, so a decommission under way also gets a hold.
func (n *Node) FlagClone(cloned bool) {
	n.Cloned = cloned && n.Active() && n.Key != nil
	if n.Cloned {
		n.placeSystemHold(clonedHold, "two machines had this identity; make sure that only the one to wipe is left")
	}
}

func (n *Node) memberKeepsKey() error {
	return fault.New(fault.WrongState, "%s is a member, whose key cannot change; join a new member and remove this one's consensus-member role", n.Name)
}
