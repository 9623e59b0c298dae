package curator

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

const announceTimeout = 5 * time.Second

// serveAsMember does, until ctx ends, all that only a current member may do.
func (m *member) serveAsMember(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.intact, cancel)()
	slow := time.AfterFunc(10*time.Second, func() {
		// With a quorum, watchLeader says what is wrong, and a recovery would only split the cluster.
		if m.store.Online().Err() != nil {
			m.log.Warn("waiting for a quorum; if the other members are gone for good, stop this one and run curatord recover")
		}
	})
	defer slow.Stop()
	if m.store.WaitLoaded(ctx) != nil || m.checkMembership() != nil {
		return nil // supervise reports why
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { m.campaign(ctx) })
	wg.Go(func() { m.watchLeader(ctx) })
	wg.Go(func() { m.relay.Run(ctx) })
	wg.Go(func() { m.followRotations(ctx) })

	if err := m.announce(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	slow.Stop()
	m.warnOfIgnoredSettings()
	close(m.ready)
	for {
		changed := m.links.LeaderChanged()
		m.relay.Beat(m.id, 0)
		select {
		case <-time.After(m.store.Cluster().HeartbeatInterval()):
		case <-changed:
			// An older leader drops what a member says of its machine.
			if self := m.store.Node(m.id); self != nil && !bytes.Equal(self.Status.GetBootId(), m.at.Announcement().GetBootId()) {
				wg.Go(func() { _ = m.announce(ctx) }) // it was accepted before
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// announce tells the leader where this member is. It returns once that is on record here too, or ctx has ended.
func (m *member) announce(ctx context.Context) error {
	for ; ctx.Err() == nil; wait.Sleep(ctx, 20*time.Millisecond) {
		limited, cancel := context.WithTimeout(ctx, announceTimeout)
		var err error
		if m.store.Leading() {
			err = m.members.Announce(limited, m.id, m.at.Announcement())
		} else {
			err = m.links.AskLeader(limited, func(ctx context.Context, leader peerv1.PeerServiceClient) error {
				_, err := leader.Announce(ctx, m.at.Announcement())
				return err
			})
		}
		if err == nil {
			_, err = m.store.Sync(limited)
		}
		cancel()
		if reason := fault.ReasonOf(err); err == nil || reason == fault.Taken || reason == fault.Invalid {
			return err
		}
	}
	return nil
}

// warnOfIgnoredSettings speaks up when a flag that counts only at the first start no longer says what holds.
func (m *member) warnOfIgnoredSettings() {
	cfg, cluster := m.cfg, m.store.Cluster()
	if len(cfg.ClusterNetworks) > 0 && !slices.Equal(cfg.ClusterNetworks, cluster.Config.Networks) ||
		cfg.HeartbeatInterval != 0 && cfg.HeartbeatInterval != cluster.HeartbeatInterval() ||
		cfg.HeartbeatTimeout != 0 && cfg.HeartbeatTimeout != cluster.HeartbeatTimeout() {
		m.log.Warn("the flags for networks and heartbeats count only when a cluster is founded; change these with curatorctl cluster config")
	}
	if self := m.store.Node(m.id); self != nil && (cfg.Name != "" && cfg.Name != self.Name || cfg.ClusterName != "" && cfg.ClusterName != cluster.Name) {
		m.log.Warn("--name and --cluster-name count only at the first start", "name", self.Name, "cluster", cluster.Name)
	}
}
