// Package identity makes and reads the keys, certificates and tickets by which a cluster and its callers know
// each other. It knows nothing of etcd, so that clients can use it.
package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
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

// PublicFingerprint checks that der is a public key in PKIX DER form, and returns its fingerprint.
func PublicFingerprint(der []byte) (Fingerprint, error) {
	if _, err := x509.ParsePKIXPublicKey(der); err != nil {
		return Fingerprint{}, errors.New("not a public key in PKIX DER form")
	}
	return sha256.Sum256(der), nil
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

// must is for steps that cannot fail on a valid key, since crypto/rand never does.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
