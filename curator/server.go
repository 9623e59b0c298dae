package curator

import (
	"crypto/tls"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/server/rpc"
	"github.com/nodecurator/nodecurator/management"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// newServer puts the member's three services behind the interceptor.
func (m *member) newServer(config *tls.Config) *rpc.Server {
	return rpc.NewServer(rpc.Config{
		Listener: m.at.API, MaxConnections: connlimit.ForProcess().API,
		TLS: config, Store: m.store, Streams: m.streams, Links: m.links, Log: m.log,
		Serving: m.serving, Available: m.available, Excused: m.relay.Excused, Term: m.currentTerm, OnCall: m.metrics.called,
	}, func(server grpc.ServiceRegistrar) {
		curatorv1.RegisterCuratorServiceServer(server, &nodeService{keyring: &m.keyring, store: m.store, hub: m.hub, health: m.health, relay: m.relay, members: m.members, scheduler: m.scheduler})
		peerv1.RegisterPeerServiceServer(server, &peerService{store: m.store, relay: m.relay, contacts: &m.contacts, members: m.members})
		management.Register(server, m.store, m.health, m.members, m.scheduler)
	})
}

// stopServers returns once every call has ended. Those that outlast stopGrace lose their connections.
func (m *member) stopServers() {
	var http sync.WaitGroup
	defer http.Wait()
	http.Go(func() { m.http.Stop(stopGrace) })
	force := time.AfterFunc(stopGrace, m.server.Stop)
	defer force.Stop()
	m.server.GracefulStop()
}
