package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	joinPause = 250 * time.Millisecond
	// etcdStarts allows for the list of members changing under a start, as it does when several join at once.
	etcdStarts = 20
)

// join enrols the member as a node, adds it to etcd as a learner, and waits for its vote.
func (d *dataDir) join(ctx context.Context, cfg *Config, at *Listeners) (etcd *consensus.Etcd, err error) {
	if d.state.Phase == phaseEmpty {
		d.createIdentity(cfg)
	}
	s := &d.state
	if s.NodeID == "" {
		s.Name, s.External = cmp.Or(cfg.Name, s.Name), cfg.external()
	}
	s.Ticket, s.Addresses = cmp.Or(cfg.Ticket, s.Ticket), at.remember
	ticket, err := identity.ParseTicket(s.Ticket)
	if err != nil {
		return nil, err
	}
	if err := askExternal(ctx, cfg, holdsCluster(ticket.CA)); err != nil {
		return nil, err
	}
	if err := d.savePhase(phaseJoining); err != nil {
		return nil, err
	}

	// With data it may have a vote already, and the cluster may be unable to answer without it.
	if embedded.HasData(d.path(etcdFolder)) {
		etcd, err = d.openEtcd(cfg, at, nil)
	} else {
		etcd, err = d.enrol(ctx, cfg, at)
	}
	if err != nil {
		return nil, err
	}
	if err = d.awaitPromotion(ctx, cfg, at, etcd); errors.Is(err, consensus.ErrRemoved) {
		err = errors.Join(ErrRemoved, d.savePhase(phaseRemoved))
	}
	return etcd, err
}

// awaitPromotion keeps announcing the member meanwhile. Its addresses may have been corrected since it was added to etcd,
// and a learner that nobody can reach would never hear of its removal either.
func (d *dataDir) awaitPromotion(ctx context.Context, cfg *Config, at *Listeners, etcd *consensus.Etcd) error {
	c, err := client.DialTicket(d.state.Ticket, d.key.PEM())
	if err != nil {
		return err
	}
	defer c.Close()
	var announcer sync.WaitGroup
	defer announcer.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	announcer.Go(func() {
		for again := true; again; again = wait.Sleep(ctx, time.Second) {
			_, err := peerv1.NewPeerServiceClient(c).Announce(ctx, at.Announcement())
			switch client.Reason(err) {
			case fault.Denied, fault.UnknownIdentity:
				cancel(consensus.ErrRemoved)
			case fault.Taken, fault.Invalid:
				cancel(err)
			}
		}
	})
	slow := time.AfterFunc(10*time.Second, func() {
		cfg.Log.Warn("still catching up with the cluster; the members must be able to reach each other's peer address", "peer", at.PeerAddress)
	})
	defer slow.Stop()
	if err := etcd.WaitVoter(ctx); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func holdsCluster(ca identity.Fingerprint) func(context.Context, *consensus.Etcd) error {
	return func(ctx context.Context, etcd *consensus.Etcd) error {
		cluster, err := store.ReadCluster(ctx, etcd)
		if err == nil && !slices.Contains(cluster.Known, ca) {
			return errors.New("etcd holds another cluster under this prefix; give the same --etcd-endpoints and --etcd-prefix as the other members have")
		}
		return err
	}
}

func (d *dataDir) enrol(ctx context.Context, cfg *Config, at *Listeners) (*consensus.Etcd, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	warn := rate.Sometimes{Interval: 10 * time.Second}
	c, err := client.DialTicket(d.state.Ticket, d.key.PEM(), client.OnUnreachable(func(err error) {
		if errors.Is(err, client.ErrWrongCluster) {
			cancel(err)
		}
		warn.Do(func() { cfg.Log.Warn("cannot reach the cluster yet", "error", err) })
	}))
	if err != nil {
		return nil, err
	}
	defer c.Close()

	self, err := d.register(ctx, cfg, at, c)
	if err != nil {
		return nil, fmt.Errorf("cannot join: %w", cmp.Or(context.Cause(ctx), err))
	}
	peers := peerv1.NewPeerServiceClient(c)
	// An earlier try may have registered other addresses.
	if _, err := peers.Announce(ctx, at.Announcement()); err != nil {
		return nil, fmt.Errorf("cannot join: %w", err)
	}
	for try := 1; ; try++ {
		joined, err := peers.Join(ctx, &peerv1.JoinRequest{})
		if err != nil {
			return nil, fmt.Errorf("cannot join: %w", err)
		}
		s := &d.state
		s.NodeID, s.Name, s.CA, s.PeerCA = self.GetId(), self.GetName(), authorityOf(joined.GetCa()), authorityOf(joined.GetPeerCa())
		s.OtherPeerCAs = authoritiesOf(joined.GetOtherPeerCas())
		if err := d.savePhase(phaseJoining); err != nil {
			return nil, err
		}
		etcd, err := d.openEtcd(cfg, at, joined.GetPeerAddresses())
		if err == nil || try == etcdStarts || !wait.Sleep(ctx, joinPause) {
			return etcd, err
		}
		cfg.Log.Debug("etcd did not start; asking for the members again", "error", err)
	}
}

// register takes the member's node to UP.
func (d *dataDir) register(ctx context.Context, cfg *Config, at *Listeners, c *client.Client) (*curatorv1.Node, error) {
	registered, err := c.Curator().Register(ctx, &curatorv1.RegisterRequest{
		Ticket: d.state.Ticket, Name: d.state.Name, Labels: cfg.labels(),
		Member: &curatorv1.RegisterRequest_Member{Endpoint: at.Endpoint, PeerAddress: at.PeerAddress, FeatureLevel: uint32(node.SupportedLevel)},
	})
	if err != nil {
		return nil, err
	}
	if keys := registered.GetOverriddenLabels(); len(keys) > 0 {
		cfg.Log.Warn("the ticket or the record overrides some labels", "keys", keys)
	}
	switch n := registered.GetNode(); n.GetState() {
	case curatorv1.NodeState_NODE_STATE_DECOMMISSIONED:
		return nil, ErrRemoved
	case curatorv1.NodeState_NODE_STATE_NEW:
		cfg.Log.Info("waiting for an admin to run: curatorctl node approve " + n.GetName())
	}
	for {
		committed, err := c.Curator().Commit(ctx, &curatorv1.CommitRequest{})
		if client.Reason(err) != fault.WrongState || !wait.Sleep(ctx, joinPause) {
			return committed.GetNode(), err
		}
	}
}
