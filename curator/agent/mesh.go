package agent

import (
	"context"
	"slices"
	"sync"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/curator/agent/internal/wireguard"
	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// meshProgress tracks the WireGuard file.
type meshProgress struct {
	// fleet is nil while the node is not in the mesh.
	fleet       *fleetWatch
	watch, file retry
}

// fleetWatch follows the other nodes. A change that is nothing to WireGuard costs no pass.
type fleetWatch struct {
	cancel context.CancelFunc

	mu    sync.Mutex
	peers wireguard.Peers
	// synced says that peers is the whole fleet, and changed that the file may lack some of it.
	synced, changed bool
	// refused is why the watch has ended.
	refused error
}

func (m *meshProgress) stopWatch() {
	if m.fleet != nil {
		m.fleet.cancel()
		m.fleet = nil
	}
}

func (s *session) watchFleet(ctx context.Context) *fleetWatch {
	w := &fleetWatch{peers: wireguard.Peers{}}
	ctx, w.cancel = context.WithCancel(ctx)
	cache := client.NewCache(s.conn, client.CacheOptions{
		OnUpdate: func(u client.Update) {
			w.mu.Lock()
			defer w.mu.Unlock()
			for _, gone := range u.Removed {
				w.changed = w.peers.Remove(gone.Node.GetId()) || w.changed
			}
			for _, n := range u.Changed {
				w.changed = n.GetId() != s.nodeID && w.peers.Set(n) || w.changed
			}
			if u.Synced {
				w.synced, w.changed = true, true
			}
			if w.synced && w.changed {
				signal(s.wake)
			}
		},
		OnDisconnect: func(error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.synced = false
		},
	})
	s.workers.Go(func() {
		err := cache.Run(ctx)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.synced, w.refused = false, err
		signal(s.wake)
	})
	return w
}

// maintainMesh writes the file only from a whole view of the fleet, so an outage leaves the tunnels as they are.
func (s *session) maintainMesh(ctx context.Context, n *curatorv1.Node) {
	m := &s.mesh
	if s.cfg.WireGuardConfig == "" || !wireguard.Includes(n.GetState()) {
		m.stopWatch()
		return
	}
	if m.fleet == nil {
		if s.due(&m.watch) {
			m.fleet = s.watchFleet(ctx)
		}
		return
	}
	w := m.fleet
	w.mu.Lock()
	refused, stale := w.refused, w.synced && w.changed
	w.mu.Unlock()
	if refused != nil {
		m.stopWatch()
		s.try(ctx, &m.watch, "cannot watch the other nodes", func(context.Context) error { return refused })
	} else if stale {
		m.watch.reset()
		s.try(ctx, &m.file, "cannot write the WireGuard config", func(context.Context) error { return s.writeMeshFile(w) })
	}
}

func (a *agent) writeMeshFile(w *fleetWatch) error {
	key, err := a.wireGuardKey()
	if err != nil {
		return err
	}
	w.mu.Lock()
	if !w.synced {
		w.mu.Unlock()
		return nil // the next sync marks it changed
	}
	text := w.peers.Config(key, a.cfg.WireGuardPort)
	w.changed = false
	w.mu.Unlock()

	differs, err := wireguard.WriteFile(a.cfg.WireGuardConfig, text)
	if err != nil {
		w.mu.Lock()
		w.changed = true
		w.mu.Unlock()
		return err
	}
	// The hook also runs once after each start: the last agent may have died before it, or the machine rebooted.
	if differs || !a.meshWritten {
		a.meshWritten, a.progress.MeshOwed = true, a.cfg.HooksDir != ""
	}
	return nil
}

// wireGuardKey returns the private key, once it and the place of its copy are on disk.
func (a *agent) wireGuardKey() (string, error) {
	err := a.folder.Update(func(st *statefile.State) {
		if st.WireGuardKey == "" {
			st.WireGuardKey = wireguard.NewKey()
		}
		if !slices.Contains(st.WireGuardFiles, a.cfg.WireGuardConfig) {
			st.WireGuardFiles = append(slices.Clone(st.WireGuardFiles), a.cfg.WireGuardConfig)
		}
	})
	return a.folder.State().WireGuardKey, err
}

// clusternet returns what the record should say, which is nil for a node that stays out of the mesh.
func (a *agent) clusternet() (net *curatorv1.NodeClusterNetworking, err error) {
	if a.cfg.WireGuardConfig == "" {
		return net, nil
	}
	private, err := a.wireGuardKey()
	if err != nil {
		return nil, err
	}
	net = &curatorv1.NodeClusterNetworking{WireguardPort: uint32(a.cfg.WireGuardPort)}
	for _, p := range a.cfg.Prefixes {
		net.Prefixes = append(net.Prefixes, &curatorv1.NodeClusterNetworking_Prefix{Cidr: p.String()})
	}
	net.WireguardPubkey, err = wireguard.PublicKey(private)
	return net, err
}

func (a *agent) checkMeshFile() error {
	path := a.cfg.WireGuardConfig
	if path == "" || slices.Contains(a.folder.State().WireGuardFiles, path) {
		return nil
	}
	return wireguard.CheckFile(path)
}
