package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// ErrNoCluster says that etcd lacks the records that make a cluster.
var ErrNoCluster = errors.New("etcd holds no cluster under this prefix; check --etcd-endpoints and --etcd-prefix, or restore a backup with curatord restore")

// Cluster is the cluster's own record, parsed. It never changes.
type Cluster struct {
	*storagev1.Cluster
	CA       *identity.CA
	Networks []netip.Prefix
}

// HeartbeatInterval returns how often nodes send heartbeats.
func (c *Cluster) HeartbeatInterval() time.Duration {
	return time.Duration(c.Config.GetHeartbeatInterval())
}

// HeartbeatTimeout returns after how long a silent node has timed out.
func (c *Cluster) HeartbeatTimeout() time.Duration {
	return time.Duration(c.Config.GetHeartbeatTimeout())
}

func decodeCluster(value []byte) (*Cluster, error) {
	record := &storagev1.Cluster{}
	if err := proto.Unmarshal(value, record); err != nil {
		return nil, fmt.Errorf("the cluster's record is damaged: %w", err)
	}
	return parseCluster(record)
}

func parseCluster(record *storagev1.Cluster) (c *Cluster, err error) {
	if record.Format > Format {
		return nil, fmt.Errorf("the cluster's data is in format %d, and this curatord reads up to format %d; run a newer curatord", record.Format, Format)
	}
	c = &Cluster{Cluster: record}
	if c.CA, err = identity.ParseCA(record.Ca.GetCertificate(), record.Ca.GetKey()); err != nil {
		return nil, fmt.Errorf("the cluster's CA: %w", err)
	}
	c.Networks, err = node.ParsePrefixes("networks", record.Config.GetNetworks())
	return c, err
}

const (
	defaultNetwork       = "10.192.0.0/11"
	minHeartbeatInterval = 10 * time.Millisecond
	maxHeartbeatTimeout  = 24 * time.Hour
	minHistoryBytes      = 4 << 10
	maxHistoryBytes      = 1 << 30
)

// CompleteConfig gives each unset setting its default, and checks them all.
func CompleteConfig(c *storagev1.Cluster_Config) error {
	if len(c.Networks) == 0 {
		c.Networks = []string{defaultNetwork}
	}
	c.HeartbeatInterval = cmp.Or(c.HeartbeatInterval, int64(5*time.Second))
	c.HeartbeatTimeout = cmp.Or(c.HeartbeatTimeout, int64(15*time.Second))
	c.HistoryMaxAge = cmp.Or(c.HistoryMaxAge, int64(90*24*time.Hour))
	c.HistoryMaxBytes = cmp.Or(c.HistoryMaxBytes, 64<<20)

	switch interval, timeout := time.Duration(c.HeartbeatInterval), time.Duration(c.HeartbeatTimeout); {
	case interval < minHeartbeatInterval:
		return fault.Field("heartbeat_interval", "the heartbeat interval is %v; it must be at least %v", interval, minHeartbeatInterval)
	case timeout/2 < interval || timeout > maxHeartbeatTimeout:
		return fault.Field("heartbeat_timeout", "the heartbeat time-out is %v; it must be at least twice the interval of %v, and at most %v", timeout, interval, maxHeartbeatTimeout)
	case c.HistoryMaxAge < 0:
		return fault.Field("history_max_age", "the age to which history is kept must be positive")
	case c.HistoryMaxBytes < minHistoryBytes || c.HistoryMaxBytes > maxHistoryBytes:
		return fault.Field("history_max_bytes", "the size to which history is kept must be from 4 KiB to 1 GiB")
	}
	_, err := node.ParsePrefixes("networks", c.Networks)
	return err
}
