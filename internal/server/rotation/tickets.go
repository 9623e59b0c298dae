package rotation

import (
	"slices"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// NewTicket makes a ticket for the CA that clients should trust. It also returns the value for its record's Ca.
func NewTicket(c *store.Cluster, endpoints []string) (_ *identity.Ticket, ca []byte) {
	target, previous := c.TargetCA().Fingerprint(), c.CA.Fingerprint()
	if target == c.FirstCA() {
		return identity.NewTicket(target, endpoints), nil
	}
	if c.NextCA == nil {
		previous = identity.FingerprintOf(c.Former[len(c.Former)-1])
	}
	return identity.NewSuccessorTicket(target, endpoints, c.FirstCA(), previous), target[:]
}

// ticketCA returns the CA that a ticket names.
func ticketCA(c *store.Cluster, t *storagev1.Ticket) identity.Fingerprint {
	ca := c.FirstCA()
	copy(ca[:], t.GetCa())
	return ca
}

// TicketRetired reports whether a ticket names a CA whose key is deleted. Its holder may have shown its secret to a thief.
func TicketRetired(c *store.Cluster, t *storagev1.Ticket) bool {
	return !slices.ContainsFunc(c.Served, func(ca *identity.CA) bool { return ca.Fingerprint() == ticketCA(c, t) })
}
