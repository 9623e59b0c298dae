package identity

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// handshake connects over loopback. It returns the key that the server saw proved, and the errors of both sides.
func handshake(t *testing.T, server, client *tls.Config) (Fingerprint, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	dialled := must(net.Dial("tcp", listener.Addr().String()))
	defer dialled.Close()
	accepted := must(listener.Accept())
	defer accepted.Close()

	clientErr := make(chan error)
	go func() { clientErr <- tls.Client(dialled, client).HandshakeContext(ctx) }()
	conn := tls.Server(accepted, server)
	serverErr := conn.HandshakeContext(ctx)
	var caller Fingerprint
	if chain := conn.ConnectionState().PeerCertificates; serverErr == nil && len(chain) > 0 {
		caller = FingerprintOf(chain[0])
	}
	return caller, errors.Join(<-clientErr, serverErr)
}

func nodeTLS(ca *CA, key *Key) *tls.Config {
	return must(ClientTLS(ca.Fingerprint(), key.SelfSigned(), key.PEM()))
}

func TestAMemberLearnsTheCallersKey(t *testing.T) {
	ca, node := NewCA("test"), NewKey()
	reloaded := must(ParseCA(ca.CertificatePEM(), ca.KeyPEM()))
	server := must(ServerTLS(reloaded, NewKey()))
	if got, err := handshake(t, server, nodeTLS(ca, node)); err != nil || got != node.Fingerprint() {
		t.Errorf("a node is seen as %x, %v", got, err)
	}
	for _, user := range []crypto.Signer{
		must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
		must(rsa.GenerateKey(rand.Reader, 2048)),
	} {
		public := must(x509.MarshalPKIXPublicKey(user.Public()))
		client := must(ClientTLS(ca.Fingerprint(), must(ca.IssueClient("oncall", public)), privatePEM(user)))
		if got, err := handshake(t, server, client); err != nil || got != must(PublicFingerprint(public)) {
			t.Errorf("a user with %T is seen as %x, %v", user, got, err)
		}
	}
}

func TestBothSidesMustHoldTheirKey(t *testing.T) {
	ca := NewCA("test")
	server, client := must(ServerTLS(ca, NewKey())), nodeTLS(ca, NewKey())
	client.Certificates[0].PrivateKey = NewKey().private
	_, err := handshake(t, server, client)
	wantError(t, err, "invalid signature by the client")
	server.Certificates[0].PrivateKey = NewKey().private
	_, err = handshake(t, server, nodeTLS(ca, NewKey()))
	wantError(t, err, "invalid signature by the server")
}

func TestClientsRefuseAServerThatIsNoMember(t *testing.T) {
	ca, other, key := NewCA("test"), NewCA("test"), NewKey()
	serve := func(chain ...[]byte) error {
		cert := must(tls.X509KeyPair(slices.Concat(chain...), key.PEM()))
		_, err := handshake(t, &tls.Config{Certificates: []tls.Certificate{cert}}, nodeTLS(ca, NewKey()))
		return err
	}
	if err := serve(must(ca.IssueServer(key)), ca.CertificatePEM()); err != nil {
		t.Fatal(err)
	}
	userKey := NewKey()
	userCert := must(ca.IssueClient("oncall", userKey.Public()))
	user := must(ParseCA(userCert, userKey.PEM()))
	for name, err := range map[string]error{
		"another cluster":          serve(must(other.IssueServer(key)), other.CertificatePEM()),
		"another cluster's leaf":   serve(must(other.IssueServer(key)), ca.CertificatePEM()),
		"self-signed":              serve(key.SelfSigned()),
		"self-signed, with our CA": serve(key.SelfSigned(), ca.CertificatePEM()),
		"signed by a user":         serve(must(user.IssueServer(key)), userCert, ca.CertificatePEM()),
	} {
		if !errors.Is(err, ErrWrongCluster) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	wantError(t, serve(must(ca.IssueClient(ServerName, key.Public())), ca.CertificatePEM()), "its certificate is a client's")
}

func TestOnlyTLS13(t *testing.T) {
	ca := NewCA("test")
	for _, side := range []int{0, 1} {
		configs := []*tls.Config{must(ServerTLS(ca, NewKey())), nodeTLS(ca, NewKey())}
		configs[side].MinVersion, configs[side].MaxVersion = tls.VersionTLS12, tls.VersionTLS12
		_, err := handshake(t, configs[0], configs[1])
		wantError(t, err, "protocol version")
	}
}

func TestAWrongClockCutsNobodyOff(t *testing.T) {
	ca := NewCA("test")
	for _, now := range []time.Time{time.Unix(1, 0), ca.Expiry().AddDate(1, 0, 0)} {
		server, client := must(ServerTLS(ca, NewKey())), nodeTLS(ca, NewKey())
		server.Time = func() time.Time { return now }
		client.Time = server.Time
		if _, err := handshake(t, server, client); err != nil {
			t.Errorf("at %v: %v", now, err)
		}
	}
}

func TestOrdinaryVerificationAcceptsAMember(t *testing.T) {
	ca := NewCA("test")
	server := must(ServerTLS(ca, NewKey(), "", "Node-1.example", "192.0.2.1", "::1", "[2001:db8::1]", "fe80::1%eth0", "::ffff:192.0.2.2"))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca.CertificatePEM())
	for _, name := range []string{ServerName, "node-1.example", "192.0.2.1", "::1", "2001:db8::1", "fe80::1", "192.0.2.2"} {
		if caller, err := handshake(t, server, &tls.Config{RootCAs: roots, ServerName: name}); err != nil || !caller.IsZero() {
			t.Errorf("as %s: caller %x, %v", name, caller, err)
		}
	}
	_, err := handshake(t, server, &tls.Config{RootCAs: roots, ServerName: "other.example"})
	wantError(t, err, "not other.example")
}

// Clients in most other languages verify with OpenSSL or a fork of it.
func TestOpenSSLAcceptsAMember(t *testing.T) {
	openssl := testenv.Require(t, "openssl")
	ca, dir := NewCA(ServerName), t.TempDir()
	for name, text := range map[string][]byte{"ca.pem": ca.CertificatePEM(), "member.pem": must(ca.IssueServer(NewKey(), "::1"))} {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(openssl, "verify", "-x509_strict", "-purpose", "sslserver", "-verify_ip", "::1", "-CAfile", "ca.pem", "member.pem")
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
