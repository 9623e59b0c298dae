package embedded

import (
	"crypto/rand"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/features"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/etcdlog"
)

// newServer turns the panics with which etcd meets damaged files into errors.
func newServer(cfg Config, tlsInfo transport.TLSInfo, acks *ledger, flow *flowControl) (server *etcdserver.EtcdServer, err error) {
	fatal := &etcdlog.FatalHook{Explain: func(message string) error { return cfg.explainPanic(message, acks) }}
	defer func() {
		fatal.Started.Store(true)
		if reason := recover(); reason != nil {
			err = fatal.Explain(fmt.Sprint(reason))
		}
		if err != nil {
			err = fmt.Errorf("starting etcd in %s: %w", cfg.Dir, err)
		}
	}()
	lg := zap.New(zapcore.NewTee(etcdlog.NewCore(cfg.Log), etcdlog.Observer(flow.observe)), zap.WithFatalHook(fatal), zap.WithPanicHook(fatal))
	return etcdserver.NewServer(cfg.serverConfig(tlsInfo, lg))
}

func (cfg Config) serverConfig(tlsInfo transport.TLSInfo, lg *zap.Logger) config.ServerConfig {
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

		SnapshotCount:          snapshotEntries,
		SnapshotCatchUpEntries: catchUpEntries,
		MaxSnapFiles:           2,
		MaxWALFiles:            0, // see purgeLog

		QuotaBackendBytes:   cfg.QuotaBytes,
		BackendFreelistType: bolt.FreelistMapType,
		// Compaction visits every live key and syncs the disk after each batch.
		CompactionBatchLimit:    5000,
		CompactionSleepInterval: time.Millisecond,
		MaxTxnOps:               maxTxnOps,
		MaxRequestBytes:         maxTxnBytes + consensus.TxnOverhead,

		WarningApplyDuration:        time.Second,
		WarningUnaryRequestDuration: time.Second,
		BcryptCost:                  10, // unused, but must be valid
		V2Deprecation:               config.V2DeprDefault,
		ServerFeatureGate:           features.NewDefaultServerFeatureGate(name, lg),
		Logger:                      lg,
	}
}
