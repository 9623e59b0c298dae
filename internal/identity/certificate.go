package identity

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// ServerName is in the certificate of every member and of nobody else. Clients verify it instead of a host name,
// so that a member can be reached through a proxy or at a new address.
const ServerName = "curator"

const caYears = 10

// longAgo starts every certificate, so that a machine with a slow or reset clock can connect.
var longAgo = time.Unix(0, 0)

// never is RFC 5280's "no expiry".
var never = time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC)

// CA is a certificate authority.
type CA struct {
	cert *x509.Certificate
	key  *Key
}

// NewCA makes an authority that lasts ten years.
func NewCA(name string) *CA {
	key := NewKey()
	template := &x509.Certificate{
		// The unit sets this subject apart from every leaf's. OpenSSL takes a leaf named like its issuer as self-signed.
		Subject:               pkix.Name{CommonName: name, OrganizationalUnit: []string{"certificate authority"}},
		NotBefore:             longAgo,
		NotAfter:              time.Now().AddDate(caYears, 0, 0),
		IsCA:                  true,
		BasicConstraintsValid: true,
		MaxPathLenZero:        true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	return &CA{cert: must(x509.ParseCertificate(key.sign(template))), key: key}
}

// ParseCA reads what [CA.CertificatePEM] and [CA.KeyPEM] wrote.
func ParseCA(certPEM, keyPEM []byte) (*CA, error) {
	cert, err := ParseCertificate(certPEM)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(keyPEM)
	if err != nil {
		return nil, err
	}
	if FingerprintOf(cert) != key.Fingerprint() {
		return nil, errors.New("the CA's key does not belong to its certificate")
	}
	return &CA{cert: cert, key: key}, nil
}

// ParseCertificate reads one certificate in PEM.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("the certificate is not in PEM form")
	}
	cert, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the certificate is damaged: %w", err)
	}
	return cert, nil
}

// CertificatePEM returns the authority's own certificate.
func (ca *CA) CertificatePEM() []byte { return EncodeCertificate(ca.cert.Raw) }

// KeyPEM returns the authority's private key.
func (ca *CA) KeyPEM() []byte { return ca.key.PEM() }

// Fingerprint returns that of the authority's key, which tickets carry.
func (ca *CA) Fingerprint() Fingerprint { return ca.key.Fingerprint() }

// Is reports whether both have the same key.
func (ca *CA) Is(other *CA) bool { return ca.Fingerprint() == other.Fingerprint() }

// Issued reports whether the authority's key has signed cert. It ignores dates.
func (ca *CA) Issued(cert *x509.Certificate) bool { return cert.CheckSignatureFrom(ca.cert) == nil }

// TrustedCA returns the fingerprint of the one CA that a client trusts: that of nextPEM unless that is empty, and
// otherwise that of caPEM.
func TrustedCA(caPEM, nextPEM string) (Fingerprint, error) {
	cert, err := ParseCertificate([]byte(cmp.Or(nextPEM, caPEM)))
	if err != nil {
		return Fingerprint{}, err
	}
	return FingerprintOf(cert), nil
}

// Expiry returns when the authority ends, and with it every certificate that it issued.
func (ca *CA) Expiry() time.Time { return ca.cert.NotAfter }

// WithoutExpiry returns the same authority under a certificate that never ends, for a verifier that cannot be told to
// ignore dates. What either form has issued is valid under the other.
func (ca *CA) WithoutExpiry() *CA {
	template := *ca.cert
	template.NotAfter = never
	return &CA{cert: must(x509.ParseCertificate(ca.key.sign(&template))), key: ca.key}
}

// IssueClient returns a client certificate in PEM for a public key in PKIX DER form.
func (ca *CA) IssueClient(name string, public []byte) ([]byte, error) {
	return ca.issue(leaf(name, x509.ExtKeyUsageClientAuth), public)
}

// IssueServer returns a certificate in PEM with which key can serve as [ServerName] and as each of hosts, and
// connect as a client too.
func (ca *CA) IssueServer(key *Key, hosts ...string) ([]byte, error) {
	template := leaf(ServerName, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	template.DNSNames = []string{ServerName}
	for _, host := range hosts {
		if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
			template.IPAddresses = append(template.IPAddresses, ip.AsSlice())
		} else if host != "" {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.issue(template, key.Public())
}

func (ca *CA) issue(template *x509.Certificate, public []byte) ([]byte, error) {
	parsed, err := parsePublic(public)
	if err != nil {
		return nil, err
	}
	template.NotAfter = ca.cert.NotAfter
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, parsed, ca.key.private)
	if err != nil {
		return nil, err
	}
	return EncodeCertificate(der), nil
}

// SelfSigned returns a certificate in PEM that carries the key through a TLS handshake. That is all a node needs,
// since the cluster knows it by its key.
func (k *Key) SelfSigned() []byte { return EncodeCertificate(k.SelfSignedTLS().Certificate[0]) }

// SelfSignedTLS is [Key.SelfSigned] in the form that a connection needs.
func (k *Key) SelfSignedTLS() tls.Certificate {
	template := leaf("curator node", x509.ExtKeyUsageClientAuth)
	template.NotAfter = never
	der := k.sign(template)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.private, Leaf: must(x509.ParseCertificate(der))}
}

func (k *Key) sign(template *x509.Certificate) []byte {
	return must(x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private))
}

func leaf(name string, usage ...x509.ExtKeyUsage) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   longAgo,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: usage,
	}
}

// EncodeCertificate turns a certificate in DER into PEM.
func EncodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
