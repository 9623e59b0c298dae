package curator

import (
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpchealth "google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/nodecurator/nodecurator/internal/wire"
	"github.com/nodecurator/nodecurator/management"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	maxRequestBytes = 1 << 20
	// One member's connection to the leader carries the calls of all its clients.
	maxCallsPerConnection = 25_000
)

// probedServices are the names under which gRPC's health service says whether the member has a quorum.
var probedServices = []string{"", curatorv1.CuratorService_ServiceDesc.ServiceName, curatorv1.ManagementService_ServiceDesc.ServiceName}

func newServer(m *member, config *tls.Config) (*grpc.Server, *grpchealth.Server) {
	g := newGate(m)
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(config)),
		grpc.UnaryInterceptor(g.unary),
		grpc.StreamInterceptor(g.stream),
		grpc.InTapHandle(newStrangers(g).admit),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		wire.ServerOption(),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(16<<10),
		grpc.ConnectionTimeout(30*time.Second),
		grpc.WaitForHandlers(true),
		// Static windows spare every connection the pings that would size them.
		grpc.StaticStreamWindowSize(256<<10),
		grpc.StaticConnWindowSize(4<<20),
		// TLS buffers a record already.
		grpc.ReadBufferSize(0),
		// Workers keep their grown stacks, which a goroutine for each call would grow anew.
		grpc.NumStreamWorkers(128),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 30 * time.Second}),
	)
	curatorv1.RegisterCuratorServiceServer(server, &nodeService{member: m})
	peerv1.RegisterPeerServiceServer(server, &peerService{member: m})
	management.Register(server, m.store, m.health, m.members)
	probes := grpchealth.NewServer()
	for _, service := range probedServices {
		probes.SetServingStatus(service, healthv1.HealthCheckResponse_NOT_SERVING)
	}
	healthv1.RegisterHealthServer(server, probes)
	reflection.Register(server)
	g.learnMethods(server)
	return server, probes
}
