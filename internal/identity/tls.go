package identity

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrWrongCluster says that a server's certificate does not come from the expected CA.
var ErrWrongCluster = errors.New("the server belongs to another cluster: its certificate is from a different CA")

// PriorityProtocol is an ALPN name that members and users offer beside h2, so that a busy member takes their handshakes
// before those of nodes. No server selects it.
const PriorityProtocol = "curator-priority"

// PatientProtocol is an ALPN name that nodes offer beside h2, to say that they wait [Patience] for a busy member to
// take their handshake. No server selects it.
const (
	PatientProtocol = "curator-patient"
	Patience        = 2 * time.Minute
)

// CAProtocol returns the ALPN name that a client offers beside h2 to get a certificate from that CA, while a member has
// several. No server selects it.
func CAProtocol(ca Fingerprint) string { return fmt.Sprintf("curator-ca-%.8x", ca) }

// ServerCertificate returns a member's chain. It includes the CA, so that a client with only a ticket can verify it.
func ServerCertificate(ca *CA, key *Key, hosts ...string) (tls.Certificate, error) {
	certPEM, err := ca.IssueServer(key, hosts...)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(append(certPEM, ca.CertificatePEM()...), key.PEM())
}

// ChoosingServerTLS returns the TLS settings of a member. It asks for a client certificate but judges none: the
// handshake proves the client's key, and each call is then checked against the keys on record.
func ChoosingServerTLS(choose func(*tls.ClientHelloInfo) (*tls.Certificate, error)) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         choose,
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
	}
}

// ServerTLS is [ChoosingServerTLS] for a server that has one CA.
func ServerTLS(ca *CA, key *Key, hosts ...string) (*tls.Config, error) {
	cert, err := ServerCertificate(ca, key, hosts...)
	if err != nil {
		return nil, err
	}
	settings := ChoosingServerTLS(nil)
	settings.Certificates = []tls.Certificate{cert}
	return settings, nil
}

// ClientTLS returns the TLS settings with which to present a certificate to a member of the cluster whose CA has
// the given fingerprint.
func ClientTLS(ca Fingerprint, certPEM, keyPEM []byte) (*tls.Config, error) {
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return PinnedTLS(ca, cert), nil
}

// PinnedTLS is [ClientTLS] for a certificate that is parsed.
func PinnedTLS(ca Fingerprint, cert tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{cert},
		ServerName:   ServerName,
		// The standard check needs the CA's certificate beforehand, and consults the clock.
		InsecureSkipVerify: true, // VerifyConnection does the check instead
		VerifyConnection:   func(cs tls.ConnectionState) error { return verifyMember(ca, cs.PeerCertificates) },
	}
}

// verifyMember checks that chain is a server certificate signed by the CA's key. It ignores dates, so that neither
// a wrong clock nor an expiry can cut a machine off.
func verifyMember(ca Fingerprint, chain []*x509.Certificate) error {
	if len(chain) != 2 || FingerprintOf(chain[1]) != ca || chain[0].CheckSignatureFrom(chain[1]) != nil {
		return ErrWrongCluster
	}
	if !slices.Contains(chain[0].ExtKeyUsage, x509.ExtKeyUsageServerAuth) {
		return errors.New("the server is not a member: its certificate is a client's")
	}
	return nil
}
