// Package membership keeps etcd's members in step with the nodes that have the consensus-member role. The records
// are the truth and change first; etcd follows, so a crash between the two is mended by whoever leads next.
// Only the leader uses it.
package membership

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

const stepTimeout = 15 * time.Second

// Manager changes the membership, one step at a time.
type Manager struct {
	self  string
	store *store.Store
	etcd  *consensus.Etcd
	links *peer.Links
	// contacts tells a member that is far away from one that is gone.
	contacts *peer.Contacts
	log      *slog.Logger
	// turn is held from a check to the change that rests on it. No other kind of call waits for it.
	turn chan struct{}
}

// New returns the manager of the member with that node id.
func New(self string, s *store.Store, etcd *consensus.Etcd, links *peer.Links, contacts *peer.Contacts, log *slog.Logger) *Manager {
	return &Manager{self: self, store: s, etcd: etcd, links: links, contacts: contacts, log: log, turn: make(chan struct{}, 1)}
}

// step runs f alone, once etcd agrees with the records, with etcd's members as they then are.
func (m *Manager) step(ctx context.Context, f func(context.Context, []consensus.Peer) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return fault.New(fault.NotServing, "another change of membership is under way; try again")
	}
	peers, err := m.reconcile(ctx)
	if err != nil {
		return fault.New(fault.NotServing, "etcd's membership is not settled (%v); try again", err)
	}
	return f(ctx, peers)
}

// Reconcile removes, moves and promotes etcd's members as the records say, and keeps the leader's own record current.
func (m *Manager) Reconcile(ctx context.Context) error {
	if err := m.RecordLevel(ctx, m.self, node.SupportedLevel); err != nil || m.etcd.Members == nil {
		return err
	}
	return m.step(ctx, func(context.Context, []consensus.Peer) error { return nil })
}

func (m *Manager) reconcile(ctx context.Context) ([]consensus.Peer, error) {
	var peers []consensus.Peer
	var err error
	if m.etcd.Members != nil {
		if peers, err = m.etcd.Members.Peers(ctx); err != nil {
			return nil, err
		}
	}
	// In this order, every peer that was added for a record is seen with that record.
	if leading, err := m.store.Sync(ctx); err != nil || !leading {
		return nil, store.ErrNotLeader
	}
	members := m.store.Members()
	if !slices.ContainsFunc(members, func(e *store.Entry) bool { return e.Id == m.self }) {
		return nil, errors.New("the leader is being removed")
	}
	var settled []consensus.Peer
	for _, p := range peers {
		e := recordOf(p, peers, members)
		if e == nil {
			if err := m.etcd.Members.Remove(ctx, p.Address); err != nil {
				return nil, err
			}
			m.log.Info("removed a member from etcd", "peer", p.Address)
			continue
		}
		if to := e.Member.PeerAddress; to != p.Address {
			if err := m.etcd.Members.Move(ctx, p.Address, to); err != nil {
				return nil, err
			}
			p.Address = to
		}
		if p.Learner {
			if err := m.etcd.Members.Promote(ctx, p.Address); err == nil {
				p.Learner = false
				m.log.Info("a member has joined", "name", e.Name)
			} else if !errors.Is(err, consensus.ErrNotReady) {
				return nil, err
			}
		}
		settled = append(settled, p)
	}
	return settled, m.forgetMoves(ctx, members)
}

// forgetMoves frees the addresses that etcd no longer has for other members.
func (m *Manager) forgetMoves(ctx context.Context, members []*store.Entry) error {
	for _, e := range members {
		if e.Member.GetMovedFrom() == "" {
			continue
		}
		err := m.store.Write(ctx, store.TheCluster, func(tx *store.Tx) error {
			if n := tx.Node(e.Id); n != nil {
				tx.Edit(n).FinishMove(e.Member.PeerAddress)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func recordOf(p consensus.Peer, peers []consensus.Peer, members []*store.Entry) *store.Entry {
	for _, e := range members {
		if e.Member.GetPeerAddress() == p.Address {
			return e
		}
	}
	for _, e := range members {
		if _, moved := peerOf(e, peers); !moved && e.Member.GetMovedFrom() == p.Address {
			return e
		}
	}
	return nil
}

func peerOf(e *store.Entry, peers []consensus.Peer) (consensus.Peer, bool) {
	i := slices.IndexFunc(peers, func(p consensus.Peer) bool { return p.Address == e.Member.GetPeerAddress() })
	if i < 0 {
		return consensus.Peer{}, false
	}
	return peers[i], true
}
