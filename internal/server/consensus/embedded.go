package consensus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/features"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/nodecurator/nodecurator/internal/identity"
)

const (
	// A follower stands for election after 0.8 to 1.6 s of silence.
	raftTick      = 100 * time.Millisecond
	electionTicks = 8

	embeddedTxnOps   = 1024
	embeddedTxnBytes = 2 << 20
	// txnOverhead is room for the framing of a transaction's keys and values.
	txnOverhead = 512 << 10

	foundingTimeout = time.Minute
)

// EmbeddedConfig describes an etcd member that runs in this process.
type EmbeddedConfig struct {
	// Dir holds etcd's data and the peer TLS files.
	Dir string
	// PeerListen is the HOST:PORT to listen on, and PeerAddress the one that other members dial.
	PeerListen, PeerAddress string
	// PeerCA issues this member's certificate at each start. Whoever has one of its certificates is a peer.
	PeerCA *identity.CA
	// Peers is, on a joiner's first start, the peer address of every member, this one included. Empty founds a
	// cluster. It is ignored once Dir has data.
	Peers []string
	// ForceNew removes every other member, without asking them.
	ForceNew bool
	// QuotaBytes limits the database file. Zero means etcd's default, 2 GiB.
	QuotaBytes int64
	Log        *slog.Logger
}

// member is a running embedded etcd. It is built on etcdserver rather than on package embed, which cannot stop
// without waiting for a dead successor, and has no place for the questions that members ask one another.
type member struct {
	server *etcdserver.EtcdServer
	kv     *guardedKV
	peers  *peerServer

	// Other members see these, and do not count on this one while either is set.
	leaving, defragmenting atomic.Bool
	// reconfiguring keeps this member's changes of membership apart, so that each is judged on a current list.
	reconfiguring *semaphore.Weighted
}

// StartEmbedded starts a member. It waits for no other member's vote; see [Etcd.WaitVoter]. If a first start fails
// or is killed, the next one starts afresh.
func StartEmbedded(cfg EmbeddedConfig) (*Etcd, error) {
	log := orDiscard(cfg.Log)
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	dir := folder(cfg.Dir)
	first, err := dir.prepare(cfg.ForceNew)
	if err != nil {
		return nil, err
	}
	tlsInfo, err := dir.writePeerTLS(cfg.PeerCA, cfg.PeerAddress)
	if err != nil {
		return nil, fmt.Errorf("writing the peer certificate: %w", err)
	}
	// Listening comes first, so that a port that is taken leaves the data alone.
	peers, err := listenForPeers(cfg.PeerListen, tlsInfo)
	if err != nil {
		return nil, fmt.Errorf("listening for other members on %s: %w", cfg.PeerListen, err)
	}
	founding, joining := first && len(cfg.Peers) == 0, first && len(cfg.Peers) > 0
	if joining {
		err = peers.checkJoin(cfg.PeerAddress, cfg.Peers)
	}
	var server *etcdserver.EtcdServer
	if err == nil {
		server, err = newServer(cfg, tlsInfo, log)
	}
	if err != nil {
		peers.close()
		peers.wait()
		return nil, err
	}
	if joining {
		// From its first answer on, the leader relies on what a joiner's log holds.
		err = dir.keep(server.MemberID())
	}
	m := &member{server: server, peers: peers, reconfiguring: semaphore.NewWeighted(1)}
	m.standIfAlone(context.Background())
	server.Start()
	client, kv := inProcessClient(server, m.awaitOwnLog)
	m.kv = kv
	e := newEtcd(client, log)
	e.member, e.maintain, e.MaxTxnOps, e.MaxTxnBytes = m, true, embeddedTxnOps, embeddedTxnBytes
	if err == nil {
		peers.serve(m)
	}
	e.spawn(e.awaitRemoval)
	e.spawn(func() { m.standAfterReplay(e.life) })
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

func (cfg EmbeddedConfig) validate() error {
	if cfg.Dir == "" || cfg.PeerCA == nil {
		return errors.New("an embedded etcd needs a folder and a peer CA")
	}
	for _, address := range append([]string{cfg.PeerAddress}, cfg.Peers...) {
		if err := checkAddress(address); err != nil {
			return err
		}
	}
	if len(cfg.Peers) > 0 && !slices.Contains(cfg.Peers, cfg.PeerAddress) && !HasData(cfg.Dir) {
		return fmt.Errorf("the cluster's members %v do not include this one, %s", cfg.Peers, cfg.PeerAddress)
	}
	return nil
}

// newServer turns the panics with which etcd meets damaged files into errors.
func newServer(cfg EmbeddedConfig, tlsInfo transport.TLSInfo, log *slog.Logger) (server *etcdserver.EtcdServer, err error) {
	fatal := new(fatalHook)
	defer func() {
		fatal.started.Store(true)
		if reason := recover(); reason != nil {
			err = fmt.Errorf("%v", reason)
		}
		if err != nil {
			err = fmt.Errorf("starting etcd in %s: %w", cfg.Dir, err)
		}
	}()
	lg := zap.New(newLogCore(log), zap.WithFatalHook(fatal), zap.WithPanicHook(fatal))
	return etcdserver.NewServer(cfg.serverConfig(tlsInfo, lg))
}

func (cfg EmbeddedConfig) serverConfig(tlsInfo transport.TLSInfo, lg *zap.Logger) config.ServerConfig {
	name := PeerName(cfg.PeerAddress)
	initial := types.URLsMap{name: {peerURL(cfg.PeerAddress)}}
	for _, address := range cfg.Peers {
		initial[PeerName(address)] = types.URLs{peerURL(address)}
	}
	return config.ServerConfig{
		Name:                name,
		DataDir:             cfg.Dir,
		PeerURLs:            initial[name],
		PeerTLSInfo:         tlsInfo,
		InitialPeerURLsMap:  initial,
		InitialClusterToken: rand.Text(), // or two clusters founded at one address would share an id
		NewCluster:          len(cfg.Peers) == 0,
		ForceNewCluster:     cfg.ForceNew,
		MaxLearners:         64,

		TickMs:        uint(raftTick.Milliseconds()),
		ElectionTicks: electionTicks,
		PreVote:       true,

		// An entry is a whole batch, so etcd's defaults would hold gigabytes. The first of these bounds what a
		// restart reads back, and the second what stays in memory for a slow follower.
		SnapshotCount:          1000,
		SnapshotCatchUpEntries: 300,
		MaxSnapFiles:           2,
		MaxWALFiles:            2,

		QuotaBackendBytes:   cfg.QuotaBytes,
		BackendFreelistType: bolt.FreelistMapType,
		// Compaction visits every live key and syncs the disk after each batch.
		CompactionBatchLimit:    5000,
		CompactionSleepInterval: time.Millisecond,
		MaxTxnOps:               embeddedTxnOps,
		MaxRequestBytes:         embeddedTxnBytes + txnOverhead,

		WarningApplyDuration:        time.Second,
		WarningUnaryRequestDuration: time.Second,
		BcryptCost:                  10, // unused, but must be valid
		V2Deprecation:               config.V2DeprDefault,
		ServerFeatureGate:           features.NewDefaultServerFeatureGate(name, lg),
		Logger:                      lg,
	}
}

// awaitRemoval ends e when etcd stops by itself, which it does for no other reason than its removal.
func (e *Etcd) awaitRemoval() {
	server := e.member.server
	// A member that has applied its own removal would otherwise need a peer to tell it again.
	if !server.IsIDRemoved(uint64(server.MemberID())) {
		select {
		case <-server.StoppingNotify():
		case <-e.life.Done():
			return
		}
	}
	close(e.removed)
	e.end(ErrRemoved)
	e.member.stop()
	_ = e.Client.Watcher.Close() // or watches would just go quiet
}

// stop may be called again. Connections close first, because etcd would wait for writes to a silent peer.
func (m *member) stop() {
	m.peers.close()
	m.server.HardStop()
	m.peers.wait()
}

func (m *member) isLeader() bool { return m.server.Leader() == m.server.MemberID() }

// isVoter avoids the server's IsLearner, which panics for a member that is not on its own list.
func (m *member) isVoter() bool {
	self := m.server.Cluster().Member(m.server.MemberID())
	return self != nil && !self.IsLearner
}
