package curator

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/monitor"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/bootstrap"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/httpapi"
	"github.com/nodecurator/nodecurator/internal/server/load"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/rpc"
	"github.com/nodecurator/nodecurator/internal/server/schedule"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/server/watch"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	checkInterval = 100 * time.Millisecond
	// stopGrace is how long calls under way may take to finish.
	stopGrace = time.Second
	// A member that loses overloadWindow to overload before it has listened for as long may have missed heartbeats.
	overloadWindow = 2 * time.Second
)

var (
	errStopping = fault.New(fault.NotServing, "this member is stopping")
	errNoSpace  = fault.DespiteQuorum("etcd's database is at its quota, so no member can lead; if that lasts, restart every member with a larger --etcd-quota")
)

// member holds the parts of a running member.
type member struct {
	cfg *Config
	log *slog.Logger
	id  string
	at  *bootstrap.Listeners

	etcd      *consensus.Etcd
	store     *store.Store
	hub       *watch.Hub
	health    *health.Tracker
	streams   *auth.Streams
	links     *peer.Links
	relay     *peer.Relay
	members   *membership.Manager
	scheduler *schedule.Scheduler
	metrics   *metrics
	server    *rpc.Server
	http      *httpapi.Server

	keyring   keyring
	load      load.Meter
	contacts  peer.Contacts
	handovers handovers
	// busy says that the member has just been too busy to hear every node.
	busy atomic.Bool

	ready chan struct{}
	// serving ends when the member stops taking calls.
	serving context.Context
	drain   context.CancelCauseFunc
	// intact ends when the member finds its database damaged.
	intact      context.Context
	markDamaged context.CancelCauseFunc

	mu sync.Mutex
	// term is that of the latest period as leader, and ends with it.
	term context.Context
}

func newMember(cfg *Config, self *bootstrap.Member, log *slog.Logger) (*member, error) {
	m := &member{cfg: cfg, log: log, id: self.ID, at: self.At, etcd: self.Etcd, ready: make(chan struct{})}
	m.keyring.self, m.keyring.certificates.hosts, m.links = self, m.at.Hosts(), peer.NewLinks(m.id, nil)
	if err := m.keyring.activate(m.links); err != nil {
		return nil, err
	}

	m.metrics = newMetrics(m.collectGauges)
	m.store = store.New(store.Config{Etcd: m.etcd, Log: log, Describe: history.Describe, Load: &m.load, Busy: m.busy.Load, OnCommit: m.metrics.committed})
	m.hub, m.health, m.streams = watch.New(m.store.Mirror), health.New(m.store.Mirror), auth.NewStreams(m.store.Mirror)
	m.relay = peer.NewRelay(m.links, m.store, m.health, &m.load)
	m.members = membership.New(m.id, m.store, m.etcd, m.links, &m.contacts, log)
	m.scheduler = schedule.New(schedule.Config{Store: m.store, Health: m.health, ExternalEtcd: m.etcd.Members == nil, SilentMembers: m.members.Silent})
	m.serving, m.drain = context.WithCancelCause(context.Background())
	m.intact, m.markDamaged = context.WithCancelCause(context.Background())
	m.server = m.newServer(identity.ChoosingServerTLS(m.keyring.certificates.choose))
	m.http = httpapi.NewServer(m.server, log)
	return m, nil
}

// run serves until ctx ends or the member cannot go on, and then stops in the order that disturbs callers least.
func (m *member) run(ctx context.Context) error {
	// The core outlives ctx, since an orderly stop needs it.
	coreCtx, stopCore := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCore()
	core, coreCtx := errgroup.WithContext(coreCtx)
	core.Go(func() error { return m.runStore(coreCtx) })
	core.Go(func() error { m.load.Run(coreCtx, load.Backlog); return nil })
	core.Go(func() error { m.links.Run(coreCtx, m.etcd); return nil })
	core.Go(func() error { m.streams.Run(coreCtx); return nil })
	core.Go(func() error { m.etcd.Maintain(coreCtx); return nil })
	core.Go(func() error {
		if err := m.server.Run(); !errors.Is(err, grpc.ErrServerStopped) {
			return err
		}
		return nil
	})
	if m.at.HTTP != nil {
		core.Go(func() error { return m.http.Run(m.at.HTTP) })
	}
	if m.at.Metrics != nil {
		core.Go(func() error {
			listener := connlimit.Listen(m.at.Metrics, connlimit.ForProcess().Metrics)
			return monitor.Serve(coreCtx, listener, monitor.Options{Gatherer: m.metrics.registry, Ready: m.available, Pprof: m.cfg.Pprof})
		})
	}
	duties, dutiesCtx := errgroup.WithContext(m.serving)
	duties.Go(func() error { return m.serveAsMember(dutiesCtx) })

	err := m.supervise(ctx, coreCtx, dutiesCtx)
	m.drain(errStopping)
	m.server.Drain()
	err = errors.Join(err, duties.Wait())
	if errors.Is(err, ErrRemoved) {
		err = m.awaitRemoval(ctx)
	}
	if err := m.etcd.StepDown(coreCtx); err != nil {
		m.log.Debug("nobody took the leadership over", "error", err)
	}
	m.stopServers()
	stopCore()
	return errors.Join(err, core.Wait(), m.etcd.Close())
}

// supervise returns when the member should stop. Errors of its core and of its duties come from their groups.
func (m *member) supervise(ctx, core, duties context.Context) error {
	tick := time.NewTicker(checkInterval)
	defer tick.Stop()
	for recent := m.load.Start(); ; {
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
		m.server.SetServing(m.available() == nil)
		busy := recent.Lost() >= overloadWindow || m.server.Behind()
		if busy {
			m.relay.NoteBusy()
		}
		m.busy.Store(busy)
		if recent.Lost() >= overloadWindow || recent.Elapsed() >= overloadWindow {
			recent = m.load.Start()
		}
		if err := m.checkMembership(); err != nil {
			return err
		}
	}
}

// checkMembership fails once the records say that this is no member.
func (m *member) checkMembership() error {
	if m.store.Cluster() == nil {
		return nil
	}
	m.keyring.mu.Lock()
	defer m.keyring.mu.Unlock()
	_, err := m.keyring.record(m.store.Mirror)
	return err
}

// awaitRemoval keeps a removed member's etcd running until the leader has taken it out, since the others may need its vote
// for that very change. A stop before then leaves the folder able to start and finish this.
func (m *member) awaitRemoval(ctx context.Context) error {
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
		if !wait.Sleep(ctx, checkInterval) {
			return nil
		}
	}
}

// available says why the member takes no calls now, if it does not.
func (m *member) available() error {
	if m.serving.Err() != nil {
		return errStopping
	}
	if err := cmp.Or(context.Cause(m.intact), context.Cause(m.store.Online())); err != nil {
		return err
	}
	err := m.relay.Unreachable()
	if err != nil && m.etcd.Members != nil {
		// An embedded etcd answers this from memory.
		if alarms, _ := m.etcd.Alarms(m.serving); slices.Contains(alarms, "NOSPACE") {
			return errNoSpace
		}
	}
	return err
}
