package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const firstAdmin = "admin"

// initialize makes a new cluster. Like join and seed, it may return an etcd to close together with an error.
func (d *dataDir) initialize(ctx context.Context, cfg *Config, at *Listeners) (*consensus.Etcd, error) {
	occupied := fmt.Errorf("%w; join it with --ticket, or choose another --etcd-prefix", store.ErrOccupied)
	if d.state.Phase == phaseEmpty {
		if _, err := os.Lstat(d.path(adminFile)); err == nil {
			return nil, fmt.Errorf("founding a cluster would overwrite %s; move that away, or use an empty folder", d.path(adminFile))
		}
		if err := askExternal(ctx, cfg, store.Vacant); errors.Is(err, store.ErrOccupied) {
			return nil, occupied
		} else if err != nil {
			return nil, err
		}
		d.createIdentity(cfg)
		d.state.NodeID, d.state.AdminKey = node.NewID(), string(identity.NewKey().PEM())
		d.state.CA, d.state.PeerCA = newAuthority("curator CA"), newAuthority("curator etcd peer CA")
	}
	admin, err := identity.ParseKey([]byte(d.state.AdminKey))
	if err != nil {
		return nil, err
	}
	snapshot, err := d.newCluster(cfg, at, admin)
	if err != nil {
		return nil, err
	}
	if err := d.savePhase(phaseFounding); err != nil {
		return nil, err
	}
	etcd, err := d.seed(ctx, cfg, at, snapshot, "founded")
	if errors.Is(err, store.ErrOccupied) {
		// Another member won the race, and this folder is free to join it.
		return etcd, errors.Join(occupied, os.Remove(d.path(stateFile)))
	} else if err != nil {
		return etcd, err
	}
	config, err := d.userConfig(snapshot.Cluster.Name, []string{at.Endpoint}, firstAdmin, admin)
	if err != nil {
		return etcd, err
	}
	return etcd, config.Save(d.path(adminFile))
}

func (d *dataDir) newCluster(cfg *Config, at *Listeners, adminKey *identity.Key) (*store.Snapshot, error) {
	cluster := &storagev1.Cluster{
		Id: strings.Replace(node.NewID(), "n", "c", 1), Name: cmp.Or(cfg.ClusterName, "default"),
		Ca: d.state.CA.record(), PeerCa: d.state.PeerCA.record(),
		Config: &storagev1.Cluster_Config{
			Networks: cfg.ClusterNetworks, HeartbeatInterval: int64(cfg.HeartbeatInterval), HeartbeatTimeout: int64(cfg.HeartbeatTimeout),
		},
	}
	// The name becomes the value of a Kubernetes label.
	if node.ValidateName(cluster.Name) != nil || len(cluster.Name) > labels.MaxLength {
		return nil, fmt.Errorf("--cluster-name %q is not valid; use up to 63 of a-z, 0-9, '-' and '.', with a letter or a digit at either end", cluster.Name)
	}
	own, err := node.ParseLabels(cfg.labels())
	if err := cmp.Or(err, records.CompleteConfig(cluster.Config), node.ValidateName(d.state.Name)); err != nil {
		return nil, err
	}
	admin, err := auth.NewUser(firstAdmin, auth.Admin, adminKey.Public(), 0)
	if err != nil {
		return nil, err
	}
	self := node.New(d.state.Name, time.Now())
	self.Id, self.Labels = d.state.NodeID, node.Pairs(own, node.ByNode)
	snapshot := store.NewSnapshot(cluster)
	records.Users.Add(snapshot, admin)
	snapshot.Nodes = []*node.Node{self}
	return snapshot, self.MakeFirstMember(d.key.Fingerprint(), at.Record())
}

// seed writes a snapshot to the member's etcd, in which it is the only member.
func (d *dataDir) seed(ctx context.Context, cfg *Config, at *Listeners, snapshot *store.Snapshot, event string) (*consensus.Etcd, error) {
	// No call has been served from what an earlier try left, and its addresses may be out of date.
	if !d.state.External {
		if err := os.RemoveAll(d.path(etcdFolder)); err != nil {
			return nil, err
		}
	}
	etcd, err := d.openEtcd(cfg, at, nil)
	if err != nil {
		return nil, err
	}
	if err := etcd.WaitVoter(ctx); err != nil {
		return etcd, err
	}
	return etcd, snapshot.Seed(ctx, etcd, fmt.Sprintf("%x", d.key.Fingerprint()), history.ClusterEvent(snapshot.Cluster.Name, event))
}
