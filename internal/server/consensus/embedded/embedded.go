// Package embedded runs an etcd member inside this process.
package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/storage"
	"golang.org/x/sync/semaphore"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

const (
	// A follower starts an election after 0.8 to 1.6 s of silence.
	raftTick      = 100 * time.Millisecond
	electionTicks = 8

	maxTxnOps   = 1024
	maxTxnBytes = 2 << 20

	foundingTimeout = time.Minute
)

// Config describes an etcd member that runs in this process.
type Config struct {
	// Dir holds etcd's data and the peer TLS files.
	Dir string
	// Name is what errors call the member.
	Name string
	// PeerListen is the HOST:PORT to listen on, and PeerAddress the one that other members dial.
	PeerListen, PeerAddress string
	// PeerCA issues this member's certificate at each start. Whoever has one of its certificates is a peer.
	PeerCA *identity.CA
	// OtherPeerCAs are trusted too.
	OtherPeerCAs []*identity.CA
	// Peers is, on a joiner's first start, the peer address of every member, this one included. Empty founds a
	// cluster. It is ignored once Dir has data.
	Peers []string
	// ForceNew removes every other member, without asking them. It makes do with a damaged log, which it replaces.
	ForceNew bool
	// QuotaBytes limits the database file. Zero means etcd's default, 2 GiB.
	QuotaBytes int64
	Log        *slog.Logger
}

// Member is a running embedded etcd. It is built on etcdserver rather than on package embed, which cannot stop
// without waiting for a dead successor, and has no place for the questions that members ask one another.
type Member struct {
	server  *etcdserver.EtcdServer
	client  *clientv3.Client
	life    *consensus.Lifetime
	kv      *guardedKV
	peers   *peerServer
	acks    *ledger
	closing sync.Once
	// applied is closed once the member has applied an entry that it proposed after its start.
	applied <-chan struct{}

	// Other members see these, and do not count on this one while either is set.
	stopping, defragmenting atomic.Bool
	// reconfiguring keeps this member's changes of membership apart, so that each is judged on a current list.
	reconfiguring *semaphore.Weighted
}

// Start starts a member. It waits for no other member's vote; see [consensus.Etcd.WaitVoter]. If a first start fails
// or is killed, the next one starts afresh. A member that has lost data gets a [DamageError], here or later
// from [consensus.Etcd.Err].
func Start(cfg Config) (*consensus.Etcd, error) {
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	dir := dataDir(cfg.Dir)
	found, acks, err := cfg.prepare()
	if err != nil {
		return nil, err
	}
	trust := &peerTrust{address: cfg.PeerAddress}
	if _, err := trust.set(cfg.PeerCA, cfg.OtherPeerCAs); err != nil {
		return nil, fmt.Errorf("issuing the peer certificate: %w", err)
	}
	tlsInfo, err := dir.writePeerTLS(trust)
	if err != nil {
		return nil, fmt.Errorf("writing the peer certificate: %w", err)
	}
	// Listening comes first, so that a port that is taken leaves the data alone.
	peers, err := listenForPeers(cfg.PeerListen, trust)
	if err != nil {
		return nil, fmt.Errorf("listening for other members on %s: %w", cfg.PeerListen, err)
	}
	first := found == nil
	founding, joining := first && len(cfg.Peers) == 0, first && len(cfg.Peers) > 0
	if joining {
		err = peers.checkJoin(cfg.PeerAddress, cfg.Peers)
	} else if !first && !cfg.ForceNew && !peers.compareLedgers(acks, found) {
		err = cfg.forgotten(acks.shortfall())
	}
	flow := newFlowControl()
	var server *etcdserver.EtcdServer
	if err == nil {
		server, err = newServer(cfg, tlsInfo, acks, flow)
	}
	if err != nil {
		peers.close()
		peers.wait()
		return nil, err
	}
	if first {
		acks.begin(server.MemberID(), 0)
	}
	err = divertTransports(server, trust)
	if joining && err == nil {
		// From its first answer on, the leader relies on what a joiner's log holds.
		err = dir.keep(server.MemberID())
	}
	m := &Member{server: server, peers: peers, acks: acks, life: consensus.NewLifetime(), reconfiguring: semaphore.NewWeighted(1)}
	m.campaignIfSoleVoter(context.Background())
	server.Start()
	server.GoAttach(m.purgeLog)
	m.applied = server.ReadyNotify()
	m.client, m.kv = inProcessClient(server, flow, m.awaitOwnLog)
	e := &consensus.Etcd{
		Client: m.client, Prefix: consensus.DefaultPrefix, MaxTxnOps: maxTxnOps, MaxTxnBytes: maxTxnBytes, BatchBytes: batchBytes,
		QuotaBytes: cmp.Or(cfg.QuotaBytes, storage.DefaultQuotaBytes), Members: m, MaintainDatabase: true, Backend: m, Life: m.life, Log: cfg.Log,
	}
	if err == nil {
		peers.serve(m)
	}
	m.life.Go(func() { m.awaitEnd(cfg) })
	m.life.Go(func() { m.keepLedger(m.life.Context()) })
	m.life.Go(func() { m.campaignAfterReplay(m.life.Context()) })
	if founding {
		// Until its log names it as a member, a founder that restarted would wait for a leader for ever.
		ctx, cancel := context.WithTimeout(context.Background(), foundingTimeout)
		defer cancel()
		if err = e.WaitVoter(ctx); err == nil {
			err = dir.keep(server.MemberID())
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("starting etcd in %s: %w", cfg.Dir, err), e.Close())
	}
	return e, nil
}

func (cfg Config) validate() error {
	if cfg.Dir == "" || cfg.PeerCA == nil {
		return errors.New("an embedded etcd needs a folder and a peer CA")
	}
	for _, address := range append([]string{cfg.PeerAddress}, cfg.Peers...) {
		if err := consensus.CheckAddress(address); err != nil {
			return err
		}
	}
	if len(cfg.Peers) > 0 && !slices.Contains(cfg.Peers, cfg.PeerAddress) && !HasData(cfg.Dir) {
		return fmt.Errorf("the cluster's members %v do not include this one, %s", cfg.Peers, cfg.PeerAddress)
	}
	return nil
}

// awaitEnd stops a member that turns out to have lost data. It also ends the lifetime when etcd stops by itself, which
// it does for no other reason than its removal.
func (m *Member) awaitEnd(cfg Config) {
	reason := consensus.ErrRemoved
	// A member that has applied its own removal would otherwise need a peer to tell it again.
	if !m.server.IsIDRemoved(uint64(m.server.MemberID())) {
		select {
		case <-m.server.StoppingNotify():
		case <-m.acks.lost:
			reason = cfg.forgotten(m.acks.shortfall())
		case <-m.life.Context().Done():
			return
		}
	}
	m.life.Fail(reason)
	m.Close()
	_ = m.client.Watcher.Close() // or watches would just go quiet
}

// CheckVoter says why this member cannot read with a quorum, or has no vote.
func (m *Member) CheckVoter(ctx context.Context, key string) error {
	// This also brings the member list up to date: a joiner's first one shows no learners.
	if _, err := m.client.Get(ctx, key); err != nil {
		return err
	}
	if !m.isVoter() {
		return errors.New("this member has not been promoted")
	}
	return nil
}

// Drain tells the other members not to count on this one, and hands over any leadership.
func (m *Member) Drain(ctx context.Context) error {
	m.stopping.Store(true)
	return m.StepDown(ctx)
}

// Close may be called again. Connections close first, because etcd would wait for writes to a silent peer.
func (m *Member) Close() {
	m.closing.Do(func() {
		m.peers.close()
		m.server.HardStop()
		m.peers.wait()
		m.closeLedger()
		m.peers.trust.current.Load().invalidate()
	})
}

func (m *Member) isLeader() bool { return m.server.Leader() == m.server.MemberID() }

// isVoter avoids the server's IsLearner, which panics for a member that is not on its own list.
func (m *Member) isVoter() bool {
	self := m.server.Cluster().Member(m.server.MemberID())
	return self != nil && !self.IsLearner
}
