// Package consensustest gives tests a real etcd of either kind.
package consensustest

import (
	"context"
	"net/url"
	"path/filepath"
	"testing"
	"time"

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
	files := newTLSFiles(t)
	cfg := embed.NewConfig()
	cfg.Dir = filepath.Join(files.dir, "data")
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	cfg.ListenPeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	cfg.ListenClientUrls = []url.URL{{Scheme: "https", Host: "127.0.0.1:0"}}
	cfg.AdvertisePeerUrls, cfg.AdvertiseClientUrls = cfg.ListenPeerUrls, cfg.ListenClientUrls
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)
	cfg.EnableGRPCGateway = false
	cfg.TickMs, cfg.ElectionMs = 10, 100 // only for a quick start: it has no peer to lose
	cfg.ClientTLSInfo = files.server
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
	return files.client(t, "curator", "https://"+server.Clients[0].Addr().String())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
