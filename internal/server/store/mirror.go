package store

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/nodecurator/nodecurator/internal/identity"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Mirror holds every record as of one revision. What it returns is shared and must not be changed.
type Mirror struct {
	mu sync.RWMutex
	// revision is 0 until the first load.
	revision int64
	// advanced is closed, and replaced, when revision grows.
	advanced     chan struct{}
	head         *storagev1.Head
	headRevision int64
	cluster      *Cluster
	nodes        *nodeIndex
	tickets      map[string]*storagev1.Ticket
	users        map[string]*storagev1.User
	userKeys     map[identity.Fingerprint]*storagev1.User
	observers    []func(Update)
}

// Update is one step of the mirror.
type Update struct {
	Revision int64
	Cluster  *Cluster
	// Nodes is in the order of the nodes' revisions, with deletions at Revision.
	Nodes []NodeChange
	// LostUserKeys are the keys of users that were removed or changed.
	LostUserKeys []identity.Fingerprint
	// Horizon is set by a load: up to this revision there may be deletions that no update has told of.
	Horizon int64
}

// NodeChange has a nil Old for a new node, and a nil New for a deleted one.
type NodeChange struct{ Old, New *Entry }

func newMirror() *Mirror {
	return &Mirror{
		advanced: make(chan struct{}),
		nodes:    newNodeIndex(),
		tickets:  map[string]*storagev1.Ticket{},
		users:    map[string]*storagev1.User{},
		userKeys: map[identity.Fingerprint]*storagev1.User{},
	}
}

// Observe has f called for every update, and must come before the store runs. The mirror is locked during f, so no
// reader is ever ahead of an observer; f must be quick and must not call the mirror.
func (m *Mirror) Observe(f func(Update)) { m.observers = append(m.observers, f) }

// apply takes the mirror to a later revision. A commit reaches the leader's mirror twice, from the writer and from
// the watch, and the second does nothing.
func (m *Mirror) apply(d *delta, revision int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if revision <= m.revision {
		return
	}
	for _, e := range d.nodes {
		if e != nil {
			e.Revision = revision
		}
	}
	m.advance(d, Update{Revision: revision}, revision)
}

// replace makes the mirror hold just the records in whole, and tells observers only of what differs.
func (m *Mirror) replace(whole *delta, u Update, headRevision int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u.Revision <= m.revision {
		return
	}
	for id, s := range m.nodes.byID {
		if e, kept := whole.nodes[id]; !kept {
			whole.nodes[id] = nil
		} else if e.Revision == s.Revision {
			delete(whole.nodes, id)
		}
	}
	markMissing(whole.tickets, m.tickets)
	markMissing(whole.users, m.users)
	m.advance(whole, u, headRevision)
}

func markMissing[R any](now, before map[string]*R) {
	for key := range before {
		if _, kept := now[key]; !kept {
			now[key] = nil
		}
	}
}

func (m *Mirror) advance(d *delta, u Update, headRevision int64) {
	if d.head != nil {
		m.head, m.headRevision = d.head, headRevision
	}
	m.cluster = cmp.Or(d.cluster, m.cluster)
	for id, t := range d.tickets {
		setOrDelete(m.tickets, id, t)
	}
	for name := range d.users {
		if old := m.users[name]; old != nil {
			delete(m.userKeys, userKey(old))
			u.LostUserKeys = append(u.LostUserKeys, userKey(old))
		}
	}
	for name, user := range d.users {
		if setOrDelete(m.users, name, user); user != nil {
			m.userKeys[userKey(user)] = user
		}
	}
	u.Nodes = m.nodes.apply(d.nodes)
	at := func(c NodeChange) int64 {
		if c.New == nil {
			return u.Revision
		}
		return c.New.Revision
	}
	slices.SortFunc(u.Nodes, func(a, b NodeChange) int { return cmp.Compare(at(a), at(b)) })

	m.revision, u.Cluster = u.Revision, m.cluster
	for _, observe := range m.observers {
		observe(u)
	}
	close(m.advanced)
	m.advanced = make(chan struct{})
}

func setOrDelete[R any](records map[string]*R, key string, r *R) {
	if r == nil {
		delete(records, key)
	} else {
		records[key] = r
	}
}

func userKey(u *storagev1.User) (f identity.Fingerprint) {
	copy(f[:], u.Key)
	return f
}

// waitFor returns once the mirror has reached revision.
func (m *Mirror) waitFor(ctx context.Context, revision int64) error {
	for {
		m.mu.RLock()
		reached, advanced := m.revision >= revision, m.advanced
		m.mu.RUnlock()
		if reached {
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// WaitLoaded returns once the mirror holds the records.
func (m *Mirror) WaitLoaded(ctx context.Context) error { return m.waitFor(ctx, 1) }

func (m *Mirror) currentHead() (*storagev1.Head, int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.head, m.headRevision
}
