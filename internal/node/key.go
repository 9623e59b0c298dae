package node

import (
	"cmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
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
	case n.Key == nil:
		return fault.New(fault.WrongState, "%[1]s has no key; give it a machine with curatorctl node replace %[1]s", n.Name)
	}
	n.KeyRotationRequested = true
	return n.checkNeverCloned()
}

// Rotate replaces the node's key, which shuts out any copy of its disk.
func (n *Node) Rotate(key identity.Fingerprint) error {
	if n.HasRole(ConsensusMember) {
		return n.memberKeepsKey()
	}
	if key == n.Fingerprint() {
		return nil
	}
	n.Key, n.KeyRotationRequested, n.OtherHardware = key[:], false, nil
	return cmp.Or(n.CheckActive(), n.checkNeverCloned())
}

// revokeKey shuts out every machine that has the node's identity, of the mesh too. That settles all doubt about them.
func (n *Node) revokeKey() {
	n.Key, n.Clusternet, n.KeyRotationRequested, n.Cloned, n.RollbackId = nil, nil, false, false, ""
	n.unbind()
	n.dropSystemHold(clonedHold)
	n.dropSystemHold(nodeview.RolledBackHold)
}

// Replace shuts the machine out, of the mesh too, and keeps the record for whoever brings the ticket.
func (n *Node) Replace(ticketID string) error {
	if n.HasRole(ConsensusMember) {
		return n.memberKeepsKey()
	}
	if n.State != Up {
		return n.wrongState("replaced", "only an UP node can be")
	}
	n.revokeKey()
	n.ReplacementTicket = ticketID
	return nil
}

// TakeOver gives a record that awaits its replacement to the machine that brought the ticket.
func (n *Node) TakeOver(ticketID string, key identity.Fingerprint, on *Hardware) error {
	if n.State != Up || n.ReplacementTicket != ticketID {
		return fault.New(fault.BadTicket, "this ticket no longer replaces %[1]s; ask for a new one with curatorctl node replace %[1]s", n.Name)
	}
	n.Key, n.ReplacementTicket, n.Status, n.FactsTime = key[:], "", nil, 0
	n.unbind() // an older leader may have served the replacement
	n.bind(on)
	return nil
}

func (n *Node) memberKeepsKey() error {
	return fault.New(fault.WrongState, "%s is a member, whose key changes only with curatorctl cluster rotate-ca; or join a new member and remove this one's consensus-member role", n.Name)
}
