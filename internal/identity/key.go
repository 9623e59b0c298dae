// Package identity makes and reads the keys, certificates and tickets by which a cluster and its callers know
// each other. It knows nothing of etcd, so that clients can use it.
package identity

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// Fingerprint is the SHA-256 of a public key in PKIX DER form. The zero value stands for no key.
type Fingerprint [sha256.Size]byte

// IsZero reports whether f stands for no key.
func (f Fingerprint) IsZero() bool { return f == Fingerprint{} }

// FingerprintOf returns the fingerprint of the key that cert is for.
func FingerprintOf(cert *x509.Certificate) Fingerprint {
	return sha256.Sum256(cert.RawSubjectPublicKeyInfo)
}

// PublicFingerprint checks that der is a public key in PKIX DER form with which a caller can connect, and returns
// its fingerprint.
func PublicFingerprint(der []byte) (Fingerprint, error) {
	if _, err := parsePublic(der); err != nil {
		return Fingerprint{}, err
	}
	return sha256.Sum256(der), nil
}

// parsePublic refuses what would lock the key's owner out once it is on record: a key that cannot sign a TLS 1.3
// handshake, or an encoding other than the one that its certificate will have.
func parsePublic(der []byte) (crypto.PublicKey, error) {
	public, err := x509.ParsePKIXPublicKey(der)
	if err != nil {
		return nil, errors.New("not a public key in PKIX DER form")
	}
	usable := false
	switch key := public.(type) {
	case *ecdsa.PublicKey:
		usable = key.Params().BitSize >= 256
	case ed25519.PublicKey:
		usable = true
	case *rsa.PublicKey:
		usable = 2048 <= key.N.BitLen() && key.N.BitLen() <= 8192 // crypto/tls takes none larger
	}
	if !usable {
		return nil, errors.New("not a usable kind of key; use ECDSA with P-256 or more, Ed25519, or RSA with 2048 to 8192 bits")
	}
	if canonical, err := x509.MarshalPKIXPublicKey(public); err != nil || !bytes.Equal(canonical, der) {
		return nil, errors.New("not a public key in strict PKIX DER form")
	}
	return public, nil
}

// Key is a private key. Keys made here are ECDSA P-256, which every TLS library takes.
type Key struct {
	private *ecdsa.PrivateKey
	pem     []byte
	public  []byte
}

// NewKey makes a key.
func NewKey() *Key {
	return must(wrap(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
}

// ParseKey reads what [Key.PEM] wrote.
func ParseKey(text []byte) (*Key, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("the private key is not in PEM form")
	}
	parsed, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if err != nil {
		return nil, fmt.Errorf("the private key is damaged: %w", err)
	}
	private, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errors.New("the private key is not an ECDSA key")
	}
	return wrap(private)
}

func wrap(private *ecdsa.PrivateKey) (*Key, error) {
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(private.Public())
	if err != nil {
		return nil, err
	}
	return &Key{private: private, pem: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), public: public}, nil
}

// PEM returns the private key in PKCS #8.
func (k *Key) PEM() []byte { return k.pem }

// Public returns the public key in PKIX DER form.
func (k *Key) Public() []byte { return k.public }

// Fingerprint returns what the cluster records of this key.
func (k *Key) Fingerprint() Fingerprint { return sha256.Sum256(k.public) }

// String keeps the private key out of logs and errors.
func (k *Key) String() string { return fmt.Sprintf("key %.6x", k.Fingerprint()) }

// must is for steps that cannot fail on a valid key, since crypto/rand never does.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
