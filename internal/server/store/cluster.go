package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// ErrNoCluster says that etcd lacks the records that make a cluster.
var ErrNoCluster = errors.New("etcd holds no cluster under this prefix; check --etcd-endpoints and --etcd-prefix, or restore a backup with curatord restore")

// Cluster is the cluster's own record, parsed. It never changes.
type Cluster struct {
	*storagev1.Cluster
	Authorities
	Networks []netip.Prefix
	Policy   *budget.Policy
}

// HeartbeatInterval returns how often nodes send heartbeats.
func (c *Cluster) HeartbeatInterval() time.Duration {
	return time.Duration(c.Config.GetHeartbeatInterval())
}

// BusyHeartbeatInterval returns how often they do while their member is busy. It leaves no room for a lost one, so it is only
// for a member that the leader has excused.
func (c *Cluster) BusyHeartbeatInterval() time.Duration {
	return max(c.HeartbeatInterval(), c.HeartbeatTimeout()*2/3)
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
	if c.Authorities, err = ParseAuthorities(record); err != nil {
		return nil, err
	}
	if c.Policy, err = budget.ParsePolicy(record); err != nil {
		return nil, err
	}
	c.Networks, err = node.ParsePrefixes("networks", record.Config.GetNetworks())
	return c, err
}

// Configure replaces the cluster's settings with ones that have been checked.
func (tx *Tx) Configure(config *storagev1.Cluster_Config) error {
	if proto.Equal(config, tx.latestCluster().Config) {
		return nil
	}
	return tx.updateCluster(func(record *storagev1.Cluster) { record.Config = config })
}

// latestCluster is [Tx.Cluster] with what this change has done to it.
func (tx *Tx) latestCluster() *Cluster { return cmp.Or(tx.cluster, tx.Cluster()) }

func (tx *Tx) updateCluster(change func(*storagev1.Cluster)) error {
	record := proto.CloneOf(tx.latestCluster().Cluster)
	change(record)
	return tx.replaceCluster(record)
}

// replaceCluster raises the feature level for any policy, which an older leader would ignore.
func (tx *Tx) replaceCluster(record *storagev1.Cluster) (err error) {
	if tx.cluster, err = parseCluster(record); err != nil || tx.cluster.Policy.Empty() {
		return err
	}
	return tx.UseFeature(node.Budgets)
}
