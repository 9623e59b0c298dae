package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// Restored is as curator.Restored.
type Restored struct {
	ClusterName      string
	Nodes            int
	Endpoints        []string
	Held             []string
	SuspendedTickets []string
}

// Restore makes an empty data folder the only member of the cluster in a backup. It can be run again if it is interrupted.
func Restore(ctx context.Context, cfg *Config, snapshot *store.Snapshot) (Restored, error) {
	d, err := openDataDir(cfg.DataDir)
	if err != nil {
		return Restored{}, err
	}
	defer d.close()
	switch d.state.Phase {
	case phaseEmpty:
		if err := askExternal(ctx, cfg, store.Vacant); errors.Is(err, store.ErrOccupied) {
			return Restored{}, fmt.Errorf("%w; restore under an empty one with --etcd-prefix", err)
		} else if err != nil {
			return Restored{}, err
		}
		d.createIdentity(cfg)
	case phaseRestoring:
		d.state.Name, d.state.External = cfg.name(), cfg.external()
	default:
		return Restored{}, fmt.Errorf("%s is in use by a member; restore into an empty folder", d.dir)
	}
	return d.restoreFromSnapshot(ctx, cfg, snapshot, phaseRestoring, "restored")
}

// restoreFromSnapshot makes the folder the only member of the cluster in a snapshot.
func (d *dataDir) restoreFromSnapshot(ctx context.Context, cfg *Config, snapshot *store.Snapshot, during phase, event string) (Restored, error) {
	at := &Listeners{}
	if !d.state.External {
		var err error
		if at, err = scratchPeer(); err != nil {
			return Restored{}, err
		}
	}
	result, self := Describe(snapshot), node.New(d.state.Name, time.Now())
	suspended, err := records.SuspendTickets(snapshot, time.Now())
	if err != nil {
		return Restored{}, err
	}
	result.SuspendedTickets = suspended
	for _, n := range snapshot.Nodes {
		n.Restore(time.Now())
		if n.Name == self.Name {
			self = n
		}
	}
	if self.Version == 0 {
		snapshot.Nodes = append(snapshot.Nodes, self)
	}
	if err := errors.Join(node.ValidateName(self.Name), self.MakeFirstMember(d.key.Fingerprint(), at.Record())); err != nil {
		return Restored{}, err
	}
	// Under a new peer CA, no former member's etcd can talk to this one.
	snapshot.Cluster.PeerCa, snapshot.Cluster.OtherPeerCas = newAuthority("curator etcd peer CA").record(), nil
	d.state.NodeID = self.Id
	d.state.takeAuthorities(snapshot.Cluster)

	if err := d.savePhase(during); err != nil {
		return Restored{}, err
	}
	etcd, err := d.seed(ctx, cfg, at, snapshot, event)
	if etcd != nil {
		err = errors.Join(err, etcd.Close())
	}
	if err != nil {
		return Restored{}, err
	}
	return result, d.savePhase(phaseMember)
}

// DryRun returns what [Restore] would, without a data folder. It uses the snapshot up.
func DryRun(snapshot *store.Snapshot) (r Restored, err error) {
	r = Describe(snapshot)
	r.SuspendedTickets, err = records.SuspendTickets(snapshot, time.Now())
	return r, err
}

// Describe returns what a snapshot says by itself of its restore.
func Describe(snapshot *store.Snapshot) Restored {
	r := Restored{ClusterName: snapshot.Cluster.Name, Nodes: len(snapshot.Nodes)}
	for _, n := range snapshot.Nodes {
		if endpoint := n.Member.GetEndpoint(); n.IsMember() && endpoint != "" {
			r.Endpoints = append(r.Endpoints, endpoint)
		} else if n.HeldByRestore() {
			r.Held = append(r.Held, n.Name)
		}
	}
	slices.Sort(r.Endpoints)
	slices.Sort(r.Held)
	return r
}

// scratchPeer returns an address for an etcd that nobody will dial. The member announces its real one when it starts.
func scratchPeer() (*Listeners, error) {
	probe, address, err := bind("a scratch port", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &Listeners{peerListen: address, PeerAddress: address}, probe.Close()
}
