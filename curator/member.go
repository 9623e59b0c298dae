package curator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/monitor"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/server/watch"
)

const (
	checkInterval = 100 * time.Millisecond
	// stopGrace is how long calls under way may take to finish.
	stopGrace = time.Second
)

var errStopping = fault.New(fault.NotServing, "this member is stopping")

// member holds the parts of a running member.
type member struct {
	cfg *Config
	log *slog.Logger
	id  string
	key identity.Fingerprint
	ca  *identity.CA
	at  *listeners

	etcd    *consensus.Etcd
	store   *store.Store
	hub     *watch.Hub
	health  *health.Tracker
	streams *auth.Streams
	links   *peer.Links
	relay   *peer.Relay
	members *membership.Manager
	metrics *metrics
	server  *grpc.Server
	probes  *grpchealth.Server

	ready chan struct{}
	// serving ends when the member stops taking calls.
	serving context.Context
	drain   context.CancelCauseFunc

	mu sync.Mutex
	// term is that of the latest spell as leader, and ends with it.
	term context.Context
}

func newMember(cfg *Config, f *folder, at *listeners, etcd *consensus.Etcd) (m *member, err error) {
	m = &member{cfg: cfg, log: cfg.log(), id: f.state.NodeID, key: f.key.Fingerprint(), at: at, etcd: etcd, ready: make(chan struct{})}
	if m.ca, err = f.state.CA.parse(); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", f.path(stateFile), err)
	}
	hostname, _ := os.Hostname() // only one more name for the certificate
	serverTLS, err := identity.ServerTLS(m.ca, f.key, hostOf(at.endpoint), hostOf(at.api.Addr().String()), hostname, "localhost", "127.0.0.1", "::1")
	if err != nil {
		return nil, err
	}
	clientTLS, err := identity.ClientTLS(m.ca.Fingerprint(), f.key.SelfSigned(), f.key.PEM())
	if err != nil {
		return nil, err
	}
	if etcd.Members != nil {
		clientTLS.ServerName = embedded.PeerName(at.peerAddress)
	}

	m.metrics = newMetrics(m)
	m.store = store.New(etcd, m.log, m.metrics.committed)
	m.hub, m.health, m.streams = watch.New(m.store.Mirror), health.New(m.store.Mirror), auth.NewStreams(m.store.Mirror)
	m.links = peer.NewLinks(m.id, clientTLS)
	m.relay = peer.NewRelay(m.links, m.store, m.health)
	m.members = membership.New(m.id, m.store, etcd, m.links, m.log)
	m.serving, m.drain = context.WithCancelCause(context.Background())
	m.server, m.probes = newServer(m, serverTLS)
	return m, nil
}

// run serves until ctx ends or the member cannot go on, and then stops in the order that disturbs callers least.
func (m *member) run(ctx context.Context) error {
	// The core outlives ctx, since an orderly stop needs it.
	coreCtx, stopCore := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCore()
	core, coreCtx := errgroup.WithContext(coreCtx)
	core.Go(func() error { return m.store.Run(coreCtx) })
	core.Go(func() error { m.links.Run(coreCtx, m.etcd); return nil })
	core.Go(func() error { m.streams.Run(coreCtx); return nil })
	core.Go(func() error { m.etcd.Maintain(coreCtx); return nil })
	core.Go(func() error {
		if err := m.server.Serve(m.at.api); !errors.Is(err, grpc.ErrServerStopped) {
			return err
		}
		return nil
	})
	if m.at.metrics != nil {
		core.Go(func() error {
			return monitor.Serve(coreCtx, m.at.metrics, monitor.Options{Gatherer: m.metrics.registry, Ready: m.available, Pprof: m.cfg.Pprof})
		})
	}
	duties, dutiesCtx := errgroup.WithContext(m.serving)
	duties.Go(func() error { return m.serveAsMember(dutiesCtx) })

	err := m.supervise(ctx, coreCtx, dutiesCtx)
	m.drain(errStopping)
	m.probes.Shutdown()
	err = errors.Join(err, duties.Wait())
	if errors.Is(err, ErrRemoved) {
		err = m.leave(ctx)
	}
	if err := m.etcd.StepDown(coreCtx); err != nil {
		m.log.Debug("nobody took the leadership over", "error", err)
	}
	force := time.AfterFunc(stopGrace, m.server.Stop)
	m.server.GracefulStop()
	force.Stop()
	stopCore()
	return errors.Join(err, core.Wait(), m.etcd.Close())
}

// supervise returns when the member should stop. Errors of its core and of its duties come from their groups.
func (m *member) supervise(ctx, core, duties context.Context) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
		case <-m.etcd.Done():
			return m.etcd.Err()
		case <-ctx.Done():
			return nil
		case <-core.Done():
			return nil
		case <-duties.Done():
			return nil
		}
		status := healthv1.HealthCheckResponse_SERVING
		if m.available() != nil {
			status = healthv1.HealthCheckResponse_NOT_SERVING
		}
		for _, service := range probedServices {
			m.probes.SetServingStatus(service, status)
		}
		if err := m.checkStanding(); err != nil {
			return err
		}
	}
}

// checkStanding fails once the records say that this is no member.
func (m *member) checkStanding() error {
	cluster := m.store.Cluster()
	if cluster == nil {
		return nil
	}
	if cluster.CA.Fingerprint() != m.ca.Fingerprint() {
		return errors.New("etcd holds another cluster than the data folder's; check --etcd-endpoints and --etcd-prefix")
	}
	if self, _ := m.store.Holder(m.key); self == nil || !self.IsMember() {
		return ErrRemoved
	}
	return nil
}

// leave keeps a removed member's etcd running until the leader has taken it out, since the others may need its vote
// for that very change. A stop before then leaves the folder able to start and finish this.
func (m *member) leave(ctx context.Context) error {
	if m.etcd.Members == nil {
		return ErrRemoved
	}
	for {
		if err := m.etcd.StepDown(ctx); err != nil {
			m.log.Debug("nobody took the leadership over", "error", err)
		}
		limited, cancel := context.WithTimeout(ctx, time.Second)
		peers, err := m.etcd.Members.Peers(limited)
		cancel()
		if m.etcd.Err() != nil || err == nil && !slices.ContainsFunc(peers, func(p consensus.Peer) bool { return p.Self }) {
			return ErrRemoved
		}
		if !sleep(ctx, checkInterval) {
			return nil
		}
	}
}

// available says why the member takes no calls now, if it does not.
func (m *member) available() error {
	if m.serving.Err() != nil {
		return errStopping
	}
	return context.Cause(m.store.Online())
}
