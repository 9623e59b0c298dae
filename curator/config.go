package curator

import (
	"cmp"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Config says how to run a member. It needs only DataDir.
type Config struct {
	// DataDir holds the member's identity and its etcd. It is made if it is missing. One member at a time can use
	// it, and whoever can read it is an admin.
	DataDir string

	// The data folder remembers these four addresses, so an empty one means the same as at the last start.
	//
	// Listen is the HOST:PORT of the API, at first 127.0.0.1:7835. Port 0 picks a free one, and keeps it.
	Listen string
	// PeerListen is the HOST:PORT for the other members' etcd, at first port 7834 on Listen's host.
	PeerListen string
	// Advertise and PeerAdvertise are where others reach those two, if that is elsewhere, as behind NAT. For a
	// listener on all addresses, the default is one of this machine's.
	Advertise, PeerAdvertise string

	// MetricsListen, if set, is the HOST:PORT of /metrics, /healthz and /readyz, in plain HTTP.
	MetricsListen string
	// Pprof adds Go's profiles there.
	Pprof bool

	// Ticket makes a first start join that cluster instead of founding one.
	Ticket string
	// Name and Labels are those of the member's node, and count only at the first start. The default name is
	// curatord-HOSTNAME.
	Name   string
	Labels map[string]string

	// These count only when a cluster is founded; UpdateClusterConfig changes all but the name later. Their zero
	// values mean "default", 10.192.0.0/11, 5 s and 15 s.
	ClusterName       string
	ClusterNetworks   []string
	HeartbeatInterval time.Duration
	HeartbeatTimeout  time.Duration

	// Etcd, if it has endpoints, is used in place of an embedded etcd.
	Etcd ExternalEtcd
	// QuotaBytes limits the embedded etcd's database. Zero means 2 GiB.
	QuotaBytes int64

	// Logger may be nil, for no log.
	Logger *slog.Logger
}

// ExternalEtcd describes an etcd that somebody else runs. The cluster's CA is stored there, so whoever can read the
// prefix is an admin.
type ExternalEtcd struct {
	Endpoints []string
	// CACert, Cert and Key name PEM files.
	CACert, Cert, Key string
	// Prefix starts every key. Empty means /curator/.
	Prefix string
	// Maintain lets curator compact and defragment that etcd, which affects all who use it.
	Maintain bool
}

func (c *Config) external() bool { return len(c.Etcd.Endpoints) > 0 }

func (c *Config) log() *slog.Logger { return cmp.Or(c.Logger, slog.New(slog.DiscardHandler)) }

func (c *Config) connect() (*consensus.Etcd, error) {
	e := c.Etcd
	return external.Connect(external.Config{
		Endpoints: e.Endpoints, CACert: e.CACert, Cert: e.Cert, Key: e.Key, Prefix: e.Prefix, Maintain: e.Maintain, Log: c.log(),
	})
}

func (c *Config) name() string {
	if c.Name != "" {
		return c.Name
	}
	host, _ := os.Hostname() // without one the name is refused, and the error asks for --name
	return "curatord-" + strings.ReplaceAll(strings.ToLower(host), "_", "-")
}

func (c *Config) labels() (list []*curatorv1.Label) {
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		list = append(list, &curatorv1.Label{Key: key, Value: c.Labels[key]})
	}
	return list
}
