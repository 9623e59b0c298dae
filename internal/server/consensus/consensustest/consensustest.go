// Package consensustest gives tests a real etcd of either kind.
package consensustest

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
)

const patience = time.Minute

// Each runs test against an embedded and an external etcd, each fresh.
func Each(t *testing.T, test func(*testing.T, *consensus.Etcd)) {
	t.Helper()
	t.Run("embedded", func(t *testing.T) { test(t, Embedded(t)) })
	t.Run("external", func(t *testing.T) { test(t, Connect(t, ExternalServer(t))) })
}

// Embedded returns a cluster of one member, ready for use, that stops when the test ends.
func Embedded(t testing.TB) *consensus.Etcd {
	t.Helper()
	e, err := embedded.Start(embedded.Config{
		Dir:         t.TempDir(),
		PeerListen:  "127.0.0.1:0",
		PeerAddress: "127.0.0.1:1", // nobody dials a lone member
		PeerCA:      identity.NewCA("test peers"),
	})
	return ready(t, e, err)
}

// Connect returns a connection, ready for use, that closes when the test ends.
func Connect(t testing.TB, cfg external.Config) *consensus.Etcd {
	t.Helper()
	e, err := external.Connect(cfg)
	return ready(t, e, err)
}

func ready(t testing.TB, e *consensus.Etcd, err error) *consensus.Etcd {
	t.Helper()
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	check(t, e.WaitVoter(ctx))
	return e
}

// ExternalServer starts a plain etcd on loopback that asks for a client certificate, and stops it when the test
// ends. It has etcd's default limits, unless adjust changes them.
func ExternalServer(t testing.TB, adjust ...func(*embed.Config)) external.Config {
	t.Helper()
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, content, 0o600))
		return path
	}
	ca, serverKey, clientKey := identity.NewCA("test etcd"), identity.NewKey(), identity.NewKey()
	serverCert, err := ca.IssueServer(serverKey, "127.0.0.1")
	check(t, err)
	clientCert, err := ca.IssueClient("curator", clientKey.Public())
	check(t, err)

	cfg := embed.NewConfig()
	cfg.Dir = filepath.Join(dir, "data")
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.ListenClientUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	cfg.AdvertisePeerUrls, cfg.AdvertiseClientUrls = cfg.ListenPeerUrls, cfg.ListenClientUrls
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.EnableGRPCGateway = false
	cfg.TickMs, cfg.ElectionMs = 10, 100 // only for a quick start: it has no peer to lose
	cfg.ClientTLSInfo = transport.TLSInfo{
		CertFile:       write("server.pem", serverCert),
		KeyFile:        write("server-key.pem", serverKey.PEM()),
		TrustedCAFile:  write("ca.pem", ca.CertificatePEM()),
		ClientCertAuth: true,
	}
	for _, f := range adjust {
		f(cfg)
	}
	server, err := embed.StartEtcd(cfg)
	check(t, err)
	t.Cleanup(server.Close)
	select {
	case <-server.Server.ReadyNotify():
	case <-time.After(patience):
		t.Fatal("etcd did not start")
	}
	return external.Config{
		Endpoints: []string{"https://" + server.Clients[0].Addr().String()},
		CACert:    cfg.ClientTLSInfo.TrustedCAFile,
		Cert:      write("client.pem", clientCert),
		Key:       write("client-key.pem", clientKey.PEM()),
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
