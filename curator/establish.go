package curator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	firstAdmin = "admin"
	// firstContact is how long a first start waits for an external etcd, since a typing error is likelier than an outage.
	firstContact = 15 * time.Second
)

// establish takes the folder to phaseMember from wherever it stands, and returns its etcd.
func (f *folder) establish(ctx context.Context, cfg *Config, at *listeners) (etcd *consensus.Etcd, err error) {
	switch phase := f.state.Phase; {
	case phase == phaseMember:
		etcd, err = f.openEtcd(cfg, at, nil)
	case phase == phaseJoining || phase == phaseEmpty && cfg.Ticket != "":
		etcd, err = f.join(ctx, cfg, at)
	default:
		etcd, err = f.found(ctx, cfg, at)
	}
	if err == nil {
		f.state.Addresses = at.remember
		err = errors.Join(f.enter(phaseMember), f.keepAdminCurrent(at.endpoint))
	}
	if err != nil && etcd != nil {
		return nil, errors.Join(err, etcd.Close())
	}
	return etcd, err
}

// openEtcd starts or connects to the member's etcd. peers is as in [embedded.Config].
func (f *folder) openEtcd(cfg *Config, at *listeners, peers []string) (*consensus.Etcd, error) {
	if f.state.External {
		return cfg.connect()
	}
	embedded, err := f.embedded(cfg, at)
	if err != nil {
		return nil, err
	}
	embedded.Peers = peers
	return embedded.Start(embedded)
}

func (f *folder) embedded(cfg *Config, at *listeners) (embedded.Config, error) {
	ca, err := f.state.PeerCA.parse()
	return embedded.Config{
		Dir: f.path(etcdFolder), PeerListen: at.peerListen, PeerAddress: at.peerAddress, PeerCA: ca,
		QuotaBytes: cfg.QuotaBytes, Log: cfg.log(),
	}, err
}

// askExternal runs check against the external etcd, before the folder is tied to it.
func askExternal(ctx context.Context, cfg *Config, check func(context.Context, *consensus.Etcd) error) error {
	if !cfg.external() {
		return nil
	}
	etcd, err := cfg.connect()
	if err != nil {
		return err
	}
	defer etcd.Close() //nolint:errcheck // it only read
	limited, cancel := context.WithTimeout(ctx, firstContact)
	defer cancel()
	if err = check(limited, etcd); err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("etcd at %s does not answer; check --etcd-endpoints, --etcd-cacert, --etcd-cert and --etcd-key (%w)",
			strings.Join(cfg.Etcd.Endpoints, ", "), err)
	}
	return err
}

// found makes a new cluster. Like join and seed, it may return an etcd to close together with an error.
func (f *folder) found(ctx context.Context, cfg *Config, at *listeners) (*consensus.Etcd, error) {
	occupied := fmt.Errorf("%w; join it with --ticket, or choose another --etcd-prefix", store.ErrOccupied)
	if f.state.Phase == phaseEmpty {
		if _, err := os.Lstat(f.path(adminFile)); err == nil {
			return nil, fmt.Errorf("founding a cluster would overwrite %s; move that away, or use an empty folder", f.path(adminFile))
		}
		if err := askExternal(ctx, cfg, store.Vacant); errors.Is(err, store.ErrOccupied) {
			return nil, occupied
		} else if err != nil {
			return nil, err
		}
		f.begin(cfg)
		f.state.NodeID, f.state.AdminKey = node.NewID(), string(identity.NewKey().PEM())
		f.state.CA, f.state.PeerCA = newAuthority("curator CA"), newAuthority("curator etcd peer CA")
	}
	admin, err := identity.ParseKey([]byte(f.state.AdminKey))
	if err != nil {
		return nil, err
	}
	image, err := f.newCluster(cfg, at, admin)
	if err != nil {
		return nil, err
	}
	if err := f.enter(phaseFounding); err != nil {
		return nil, err
	}
	etcd, err := f.seed(ctx, cfg, at, image, "founded")
	if errors.Is(err, store.ErrOccupied) {
		// Another member won the race, and this folder is free to join it.
		return etcd, errors.Join(occupied, os.Remove(f.path(stateFile)))
	} else if err != nil {
		return etcd, err
	}
	config, err := f.userConfig(image.Cluster.Name, []string{at.endpoint}, firstAdmin, admin)
	if err != nil {
		return etcd, err
	}
	return etcd, config.Save(f.path(adminFile))
}

func (f *folder) newCluster(cfg *Config, at *listeners, adminKey *identity.Key) (*store.Image, error) {
	cluster := &storagev1.Cluster{
		Id: strings.Replace(node.NewID(), "n", "c", 1), Name: cmp.Or(cfg.ClusterName, "default"),
		Ca: f.state.CA.record(), PeerCa: f.state.PeerCA.record(),
		Config: &storagev1.Cluster_Config{
			Networks: cfg.ClusterNetworks, HeartbeatInterval: int64(cfg.HeartbeatInterval), HeartbeatTimeout: int64(cfg.HeartbeatTimeout),
		},
	}
	// The name becomes the value of a Kubernetes label.
	if node.ValidateName(cluster.Name) != nil || len(cluster.Name) > labels.MaxLength {
		return nil, fmt.Errorf("--cluster-name %q is not valid; use up to 63 of a-z, 0-9, '-' and '.', with a letter or a digit at either end", cluster.Name)
	}
	own, err := node.ParseLabels(cfg.labels())
	if err := cmp.Or(err, store.CompleteConfig(cluster.Config), node.ValidateName(f.state.Name)); err != nil {
		return nil, err
	}
	admin, err := auth.NewUser(firstAdmin, auth.Admin, adminKey.Public(), 0)
	if err != nil {
		return nil, err
	}
	self := node.New(f.state.Name, time.Now())
	self.Id, self.Labels = f.state.NodeID, node.Pairs(own, node.ByNode)
	image := store.NewImage(cluster, admin)
	image.Nodes = []*node.Node{self}
	return image, self.Found(f.key.Fingerprint(), at.member())
}

func (l *listeners) member() *storagev1.Node_Member {
	return &storagev1.Node_Member{Endpoint: l.endpoint, PeerAddress: l.peerAddress}
}

// seed writes an image to the member's etcd, in which it is the only member.
func (f *folder) seed(ctx context.Context, cfg *Config, at *listeners, image *store.Image, event string) (*consensus.Etcd, error) {
	// No call has been served from what an earlier try left, and its addresses may be out of date.
	if !f.state.External {
		if err := os.RemoveAll(f.path(etcdFolder)); err != nil {
			return nil, err
		}
	}
	etcd, err := f.openEtcd(cfg, at, nil)
	if err != nil {
		return nil, err
	}
	if err := etcd.WaitVoter(ctx); err != nil {
		return etcd, err
	}
	return etcd, image.Seed(ctx, etcd, fmt.Sprintf("%x", f.key.Fingerprint()), event)
}

func (f *folder) userConfig(cluster string, endpoints []string, name string, key *identity.Key) (client.Config, error) {
	ca, err := f.state.CA.parse()
	if err != nil {
		return client.Config{}, err
	}
	certificate, err := ca.IssueClient(name, key.Public())
	return client.Config{
		Cluster: cluster, Endpoints: endpoints, CA: f.state.CA.Certificate, Certificate: string(certificate), Key: string(key.PEM()),
	}, err
}

// keepAdminCurrent makes sure that the admin's config in the folder, if it is still there, names this member.
func (f *folder) keepAdminCurrent(endpoint string) error {
	config, err := client.LoadConfig(f.path(adminFile))
	if err != nil || slices.Contains(config.Endpoints, endpoint) {
		return nil //nolint:nilerr // the file is its owner's to move or change
	}
	config.Endpoints = append(config.Endpoints, endpoint)
	return config.Save(f.path(adminFile))
}
