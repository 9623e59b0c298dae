package curatortest

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/freeport"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Member is one curatord. It keeps its folder and its addresses across restarts.
type Member struct {
	cluster *Cluster
	config  curator.Config

	mu sync.Mutex
	// server is nil while the member is stopped.
	server      *curator.Server
	partitioned bool
}

func (c *Cluster) newMember(name string, o options) (*Member, error) {
	m := &Member{cluster: c, config: o.config}
	cfg := &m.config
	cfg.Name, cfg.DataDir = name, filepath.Join(c.dir, name)
	addresses := []*string{&cfg.Listen, &cfg.PeerListen}
	if o.members > 1 {
		addresses = append(addresses, &cfg.Advertise, &cfg.PeerAdvertise)
	}
	for _, address := range addresses {
		reserved, release, err := freeport.Reserve()
		if err != nil {
			return nil, err
		}
		*address = reserved
		c.onClose(func() error { release(); return nil })
	}
	if o.members > 1 {
		// The members reach each other through proxies, which is where a partition cuts.
		err := errors.Join(c.network.Proxy(cfg.PeerAdvertise, cfg.PeerListen), c.network.ProxyAPI(cfg.Advertise, cfg.Listen, cfg.PeerAdvertise))
		if err != nil {
			return nil, err
		}
	} else {
		cfg.Advertise = cfg.Listen
	}
	c.members = append(c.members, m)
	c.onClose(m.stop)
	return m, nil
}

// Members returns the members, running or not, in the order of their names.
func (c *Cluster) Members() []*Member { return slices.Clone(c.members) }

// Leader waits until a member that runs and is not cut off leads, and returns it.
func (c *Cluster) Leader() (leader *Member) {
	c.check(until(func(ctx context.Context) error {
		var endpoints []string
		for _, m := range c.members {
			if m.reachable() {
				endpoints = append(endpoints, m.Endpoint())
			}
		}
		conn, err := client.Dial(c.config, client.WithEndpoints(endpoints...))
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		info, err := conn.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
		for _, m := range c.members {
			if m.Name() == info.GetLeader() && m.reachable() {
				leader = m
				return nil
			}
		}
		return errors.Join(errors.New("no member leads"), err)
	}))
	return leader
}

func (m *Member) reachable() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.server != nil && !m.partitioned
}

// Name returns the name of the member's node.
func (m *Member) Name() string { return m.config.Name }

// Endpoint returns the HOST:PORT of the member's API.
func (m *Member) Endpoint() string { return m.config.Advertise }

// Stop stops the member cleanly, if it runs.
func (m *Member) Stop() { m.cluster.check(m.stop()) }

func (m *Member) stop() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.server == nil {
		return nil
	}
	err := m.server.Stop()
	m.server = nil
	if err != nil && !errors.Is(err, curator.ErrRemoved) {
		return fmt.Errorf("%s: %w", m.Name(), err)
	}
	return nil
}

// Start starts a stopped member again. It does not wait for a quorum, though clients' calls do.
func (m *Member) Start() { m.cluster.check(m.start()) }

func (m *Member) start() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.server != nil {
		return nil
	}
	// The context is the member's life, so it can only be cut short while the start is overdue.
	ctx, cancel := context.WithCancel(context.Background())
	overdue := time.AfterFunc(patience, cancel)
	defer overdue.Stop()
	if m.server, err = curator.Start(ctx, m.config); err != nil {
		return fmt.Errorf("%s: %w", m.Name(), err)
	}
	return nil
}

// Partition cuts the member off from the others, silently and in both directions. Clients still reach it.
func (m *Member) Partition() { m.cut(true, m.cluster.network.Isolate) }

// Heal ends a partition.
func (m *Member) Heal() { m.cut(false, m.cluster.network.Heal) }

func (m *Member) cut(partitioned bool, apply func(peerAddress string)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.cluster.members) > 1 {
		m.partitioned = partitioned
		apply(m.config.PeerAdvertise)
	}
}
