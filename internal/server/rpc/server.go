// Package rpc is a member's gRPC server. It paces new connections, and has the interceptor that every call passes: that
// identifies the caller, counts the call against a quota, routes it to the member that serves it, and checks the
// caller's permission there. Calls that arrive over HTTP take the same way; see [Server.Call].
package rpc

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpchealth "google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/load"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// MaxRequestBytes is the size of the largest request.
	MaxRequestBytes = 1 << 20
	// One member's connection to the leader carries the calls of all its clients.
	maxCallsPerConnection = 25_000
)

// probedServices are the names under which gRPC's health service says whether the member takes calls.
var probedServices = []string{"", curatorv1.CuratorService_ServiceDesc.ServiceName, curatorv1.ManagementService_ServiceDesc.ServiceName}

// Config is what the server needs of its member.
type Config struct {
	Listener net.Listener
	// MaxConnections is how many of the process's file descriptors the listener may use.
	MaxConnections int

	TLS     *tls.Config
	Store   *store.Store
	Streams *auth.Streams
	Links   *peer.Links
	Log     *slog.Logger

	// Serving ends when the member stops taking calls.
	Serving context.Context
	// Available says why the member takes no calls now, if it does not.
	Available func() error
	// Excused reports whether the leader has just noted that this member is too busy to hear every node.
	Excused func() bool
	// Term returns a context that ends with the term in which the store was last seen to lead.
	Term func() context.Context
	// OnCall hears of each call that has ended. A stream has no start time.
	OnCall func(method string, code codes.Code, started time.Time)
}

// Server is a gRPC server with health checks and reflection.
type Server struct {
	*grpc.Server
	health     *grpchealth.Server
	handshaker *handshaker
	methods    map[string]*method
	preAuth    *preAuthLimiter
	handlers   map[string]handler
}

// NewServer returns a server for the services that register adds.
func NewServer(cfg Config, register func(grpc.ServiceRegistrar)) *Server {
	i, handshaker := newInterceptor(cfg), newHandshaker(cfg, newGate(load.Backlog))
	preAuth := newPreAuthLimiter(i)
	server := grpc.NewServer(
		grpc.Creds(handshaker),
		grpc.UnaryInterceptor(i.unary),
		grpc.StreamInterceptor(i.stream),
		grpc.InTapHandle(preAuth.admit),
		grpc.MaxConcurrentStreams(maxCallsPerConnection),
		wire.ServerOption(),
		grpc.MaxRecvMsgSize(MaxRequestBytes),
		grpc.MaxHeaderListSize(16<<10),
		grpc.ConnectionTimeout(handshakeTimeout),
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
	handlers := map[string]handler{}
	register(registrar{server, i, handlers})
	s := &Server{Server: server, health: grpchealth.NewServer(), handshaker: handshaker, preAuth: preAuth, handlers: handlers}
	s.SetServing(false)
	healthv1.RegisterHealthServer(server, s.health)
	reflection.Register(server)
	i.methods = describeMethods(server.GetServiceInfo())
	s.methods = i.methods
	return s
}

// Run serves until the server is stopped.
func (s *Server) Run() error {
	var queue sync.WaitGroup
	defer queue.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	queue.Go(func() { s.handshaker.queue.run(ctx) })
	return s.Serve(s.handshaker.listener)
}

// Stop cuts a graceful stop short. gRPC alone would wait for connections that are silent before their first call.
func (s *Server) Stop() {
	s.handshaker.listener.CloseConns()
	s.Server.Stop()
}

// Behind reports whether callers are kept waiting, or a connection or a heartbeat has just been turned away.
func (s *Server) Behind() bool {
	heartbeats := s.methods[curatorv1.CuratorService_Heartbeat_FullMethodName].quota // relayed ones too
	return s.handshaker.queue.behind() || s.handshaker.gate.behind() || time.Since(heartbeats.LastFull()) < slowQueue
}

// SetServing sets what health checks answer.
func (s *Server) SetServing(serving bool) {
	status := healthv1.HealthCheckResponse_NOT_SERVING
	if serving {
		status = healthv1.HealthCheckResponse_SERVING
	}
	for _, service := range probedServices {
		s.health.SetServingStatus(service, status)
	}
}

// Drain makes health checks fail for good.
func (s *Server) Drain() { s.health.Shutdown() }
