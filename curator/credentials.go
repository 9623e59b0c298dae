package curator

import (
	"context"
	"crypto/tls"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// retireGrace is how long connections outlast the CA under which they were made. It is more than the time between a
// busy client's probes, so one that was open at a quick finish still moves. A thief gains nothing by it: these lead to
// this member, and each call is judged by the caller's key.
const retireGrace = 10 * time.Second

// certificates are what a member presents to its callers: one for each CA that the cluster has the key of.
type certificates struct {
	hosts []string
	// served starts with the one for a caller who asks for none.
	served atomic.Pointer[[]*certificate]
}

type certificate struct {
	tls.Certificate
	ca identity.Fingerprint
	// protocol is the ALPN name by which a caller asks for it.
	protocol string
	// valid ends when the CA is retired.
	valid  context.Context
	retire context.CancelFunc
}

// issue replaces the certificates. Connections that were made under a CA that is no longer served are closed.
func (c *certificates) issue(authorities store.Authorities, key *identity.Key) error {
	var retired, next []*certificate
	if old := c.served.Load(); old != nil {
		retired = slices.Clone(*old)
	}
	for _, ca := range authorities.Served {
		chain, err := identity.ServerCertificate(ca, key, c.hosts...)
		if err != nil {
			return err
		}
		cert := &certificate{Certificate: chain, ca: ca.Fingerprint(), protocol: identity.CAProtocol(ca.Fingerprint())}
		if i := slices.IndexFunc(retired, func(old *certificate) bool { return old.ca == cert.ca }); i >= 0 {
			cert.valid, cert.retire = retired[i].valid, retired[i].retire
			retired = slices.Delete(retired, i, i+1)
		} else {
			cert.valid, cert.retire = context.WithCancel(context.Background())
		}
		next = append(next, cert)
	}
	c.served.Store(&next)
	for _, old := range retired {
		time.AfterFunc(retireGrace, old.retire)
	}
	return nil
}

func (c *certificates) serves(ca *identity.CA) bool {
	wanted := ca.Fingerprint()
	return slices.ContainsFunc(*c.served.Load(), func(cert *certificate) bool { return cert.ca == wanted })
}

func (c *certificates) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	served := *c.served.Load()
	asked := slices.IndexFunc(served, func(cert *certificate) bool { return slices.Contains(hello.SupportedProtos, cert.protocol) })
	cert := served[max(asked, 0)]
	hello.Conn.(interface{ CloseWith(ctx context.Context) }).CloseWith(cert.valid) // both listeners give a connlimit.Conn
	return &cert.Certificate, nil
}
