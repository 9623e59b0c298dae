// Package bootstrap looks after a member's data folder. It takes a folder to a running etcd, by founding a cluster,
// joining one or starting again, and it restores and recovers one.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// ErrRemoved is why a member stops once it has lost the consensus-member role.
var ErrRemoved = errors.New("this member has been removed from the cluster; to join again, start with a new ticket and an empty data folder")

// Member is a locked data folder, with its ports taken and its etcd started.
type Member struct {
	ID, Name string
	At       *Listeners
	Etcd     *consensus.Etcd
	// [Member.Follow] changes these.
	Key         *identity.Key
	Authorities store.Authorities

	nextKey *identity.Key
	dir     *dataDir
}

// Open readies a member. A first start returns once it has founded or joined its cluster.
func Open(ctx context.Context, cfg *Config) (_ *Member, err error) {
	d, err := openDataDir(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	m := &Member{dir: d}
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if err := d.checkStart(cfg); err != nil {
		return nil, err
	}
	if err := d.removeRescue(); err != nil {
		return nil, err
	}
	if m.At, err = listen(cfg, d.state.Addresses); err != nil {
		return nil, err
	}
	if m.Etcd, err = d.bootstrap(ctx, cfg, m.At); err != nil {
		return nil, err
	}
	if err := m.loadKeyring(); err != nil {
		return nil, err
	}
	m.ID, m.Name = d.state.NodeID, d.state.Name
	return m, nil
}

// MarkRemoved keeps the folder from starting again.
func (m *Member) MarkRemoved() error { return m.dir.savePhase(phaseRemoved) }

// Close stops etcd, frees the ports and unlocks the folder.
func (m *Member) Close() {
	if m.Etcd != nil {
		_ = m.Etcd.Close() // it never fails
	}
	if m.At != nil {
		m.At.close()
	}
	m.dir.close()
}

// firstContactTimeout is how long a first start waits for an external etcd, since a typing error is likelier than an outage.
const firstContactTimeout = 15 * time.Second

// bootstrap takes the folder to phaseMember from wherever it stands, and returns its etcd.
func (d *dataDir) bootstrap(ctx context.Context, cfg *Config, at *Listeners) (etcd *consensus.Etcd, err error) {
	switch phase := d.state.Phase; {
	case phase == phaseMember:
		etcd, err = d.openEtcd(cfg, at, nil)
	case phase == phaseJoining || phase == phaseEmpty && cfg.Ticket != "":
		etcd, err = d.join(ctx, cfg, at)
	default:
		etcd, err = d.initialize(ctx, cfg, at)
	}
	if err == nil {
		d.state.Addresses = at.remember
		err = errors.Join(d.savePhase(phaseMember), d.keepAdminCurrent(at.Endpoint))
	}
	if err != nil && etcd != nil {
		return nil, errors.Join(err, etcd.Close())
	}
	return etcd, err
}

// openEtcd starts or connects to the member's etcd. peers is as in [embedded.Config].
func (d *dataDir) openEtcd(cfg *Config, at *Listeners, peers []string) (*consensus.Etcd, error) {
	if d.state.External {
		return external.Connect(cfg.Etcd)
	}
	config, err := d.embeddedConfig(cfg, at)
	if err != nil {
		return nil, err
	}
	config.Peers = peers
	return embedded.Start(config)
}

func (d *dataDir) embeddedConfig(cfg *Config, at *Listeners) (embedded.Config, error) {
	ca, others, err := d.state.peerAuthorities()
	return embedded.Config{
		Dir: d.path(etcdFolder), Name: d.state.Name, PeerListen: at.peerListen, PeerAddress: at.PeerAddress, PeerCA: ca, OtherPeerCAs: others,
		QuotaBytes: cfg.QuotaBytes, Log: cfg.Log,
	}, err
}

// askExternal runs check against the external etcd, before the folder is tied to it.
func askExternal(ctx context.Context, cfg *Config, check func(context.Context, *consensus.Etcd) error) error {
	if !cfg.external() {
		return nil
	}
	etcd, err := external.Connect(cfg.Etcd)
	if err != nil {
		return err
	}
	defer etcd.Close() //nolint:errcheck // it only read
	limited, cancel := context.WithTimeout(ctx, firstContactTimeout)
	defer cancel()
	if err = check(limited, etcd); err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("etcd at %s does not answer; check --etcd-endpoints, --etcd-cacert, --etcd-cert and --etcd-key (%w)",
			strings.Join(cfg.Etcd.Endpoints, ", "), err)
	}
	return err
}
