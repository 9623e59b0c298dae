package embedded

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/nodecurator/nodecurator/internal/identity"
)

// peerCredentials is what a member shows to its peers, and what it asks of them.
type peerCredentials struct {
	certificate tls.Certificate
	// pem has the certificate and its key.
	pem []byte
	// trusted starts with the certificate's issuer.
	trusted []*identity.CA
	// valid ends when one of the trusted CAs no longer is.
	valid      context.Context
	invalidate context.CancelFunc
}

// peerTrust is the TLS of a member's peer connections, in both directions. It can change while the member runs.
type peerTrust struct {
	address string
	current atomic.Pointer[peerCredentials]
}

// set issues a fresh certificate. It reports whether a CA has lost its trust, which closes the connections that this
// member has opened. Calls must not overlap.
func (t *peerTrust) set(issuer *identity.CA, others []*identity.CA) (narrowed bool, _ error) {
	key, next := identity.NewKey(), &peerCredentials{trusted: append([]*identity.CA{issuer}, others...)}
	// etcd checks dates, and no expiry may lock a member out.
	certificate, err := issuer.WithoutExpiry().IssueServer(key, "*"+peerDomain)
	if err != nil {
		return false, err
	}
	if next.certificate, err = tls.X509KeyPair(certificate, key.PEM()); err != nil {
		return false, err
	}
	next.pem = slices.Concat(certificate, key.PEM())

	old := t.current.Load()
	narrowed = old != nil && slices.ContainsFunc(old.trusted, func(ca *identity.CA) bool { return !slices.ContainsFunc(next.trusted, ca.Is) })
	if old == nil || narrowed {
		next.valid, next.invalidate = context.WithCancel(context.Background())
	} else {
		next.valid, next.invalidate = old.valid, old.invalidate
	}
	t.current.Store(next)
	if narrowed {
		old.invalidate()
	}
	return narrowed, nil
}

// tls returns settings for either end of a connection.
func (t *peerTrust) tls() *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13,
		ServerName: PeerName(t.address),
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			return &t.current.Load().certificate, nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &t.current.Load().certificate, nil
		},
		// The standard checks take a fixed list of CAs.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true, // VerifyConnection does the check instead
		VerifyConnection:   t.verify,
	}
}

func (t *peerTrust) verify(cs tls.ConnectionState) error {
	for _, ca := range t.current.Load().trusted {
		if len(cs.PeerCertificates) > 0 && ca.Issued(cs.PeerCertificates[0]) {
			return nil
		}
	}
	return errors.New("the peer's certificate is from an unknown authority")
}

// secure makes a transport that is not in use yet follow this trust.
func (t *peerTrust) secure(transport *http.Transport) *http.Transport {
	dial := transport.DialContext
	transport.TLSClientConfig = t.tls()
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		// The handshake comes later, so it is verified under this trust or a newer one.
		stop := context.AfterFunc(t.current.Load().valid, func() { _ = conn.Close() })
		return &dialedConn{Conn: conn, stop: stop}, nil
	}
	return transport
}

// dialedConn is a connection that is closed with the trust under which it was opened.
type dialedConn struct {
	net.Conn
	stop func() bool
}

func (c *dialedConn) Close() error {
	c.stop()
	return c.Conn.Close()
}

// TrustPeers has the member present a certificate from issuer, and accept those from issuer and others. If a CA is no
// longer among them, every peer connection is closed. Raft opens its streams again well within an election's time-out.
func (m *Member) TrustPeers(issuer *identity.CA, others []*identity.CA) error {
	narrowed, err := m.peers.trust.set(issuer, others)
	if narrowed {
		m.peers.listener.CloseConns()
	}
	return err
}
