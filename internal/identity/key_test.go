package identity

import (
	"bytes"
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one with %q", err, part)
	}
}

func privatePEM(key crypto.PrivateKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
}

func TestAKeyHasOneFingerprintInEveryForm(t *testing.T) {
	key := NewKey()
	for form, got := range map[string]Fingerprint{
		"PEM":           must(ParseKey(key.PEM())).Fingerprint(),
		"PEM with CRLF": must(ParseKey(bytes.ReplaceAll(key.PEM(), []byte("\n"), []byte("\r\n")))).Fingerprint(),
		"public":        must(PublicFingerprint(key.Public())),
		"self-signed":   FingerprintOf(must(ParseCertificate(key.SelfSigned()))),
		"issued":        FingerprintOf(must(ParseCertificate(must(NewCA("test").IssueClient("oncall", key.Public()))))),
	} {
		if got != key.Fingerprint() || got.IsZero() {
			t.Errorf("%s: got %x, want %x", form, got, key.Fingerprint())
		}
	}
	if NewKey().Fingerprint() == key.Fingerprint() {
		t.Error("two keys are the same")
	}
}

func TestBadKeysAndCertificatesAreNamed(t *testing.T) {
	ca, key := NewCA("test"), NewKey()
	for want, text := range map[string][]byte{
		"not in PEM form": key.PEM()[:100],
		"damaged":         key.SelfSigned(),
		"not an ECDSA":    privatePEM(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	} {
		_, err := ParseKey(text)
		wantError(t, err, want)
	}
	_, err := ParseCA(nil, ca.KeyPEM())
	wantError(t, err, "certificate is not in PEM form")
	_, err = ParseCA(ca.KeyPEM(), ca.KeyPEM())
	wantError(t, err, "certificate is damaged")
	_, err = ParseCA(ca.CertificatePEM(), key.PEM())
	wantError(t, err, "does not belong")
}

func TestKeysThatCouldNeverConnectAreRefused(t *testing.T) {
	// Go's parser passes over an extra element at the end of the sequence, here a NULL.
	padded := append(slices.Clone(NewKey().Public()), 5, 0)
	padded[1] += 2
	ca := NewCA("test")
	for name, der := range map[string][]byte{
		"empty":    nil,
		"padded":   padded,
		"X25519":   must(x509.MarshalPKIXPublicKey(must(ecdh.X25519().GenerateKey(rand.Reader)).Public())),
		"P-224":    must(x509.MarshalPKIXPublicKey(must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)).Public())),
		"RSA 1024": must(x509.MarshalPKIXPublicKey(must(rsa.GenerateKey(rand.Reader, 1024)).Public())),
	} {
		_, recorded := PublicFingerprint(der)
		if _, issued := ca.IssueClient("oncall", der); recorded == nil || issued == nil {
			t.Errorf("%s: PublicFingerprint gives %v and IssueClient %v", name, recorded, issued)
		}
	}
}

func TestPrintingShowsNoSecret(t *testing.T) {
	key, ticket := NewKey(), NewTicket(Fingerprint{1}, []string{"a:1"})
	fingerprint := key.Fingerprint()
	want := fmt.Sprintf("key %x ticket %s ticket %[2]s", fingerprint[:6], ticket.ID())
	if got := fmt.Sprintf("%+v %v %s", key, ticket, *ticket); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
