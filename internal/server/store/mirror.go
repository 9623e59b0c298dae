package store

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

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
	records      map[table]map[string]proto.Message
	// recordKeys finds the records whose table has [Table.Key].
	recordKeys map[identity.Fingerprint]*keyHolder
	footprints map[string]footprint
	totals     totals
	observers  []func(Update)
}

// Update is one step of the mirror.
type Update struct {
	Revision int64
	Cluster  *Cluster
	// Nodes is in the order of the nodes' revisions, with deletions at Revision.
	Nodes []NodeChange
	// LostKeys are the keys of records, such as users, that were removed or changed.
	LostKeys []identity.Fingerprint
	// MoreQueued says that other writes are waiting behind this commit. Only the leader knows.
	MoreQueued bool
	// Horizon is set by a load: up to this revision there may be deletions that no update has told of.
	Horizon int64
}

// NodeChange has a nil Old for a new node, and a nil New for a deleted one.
type NodeChange struct{ Old, New *Entry }

func newMirror() *Mirror {
	m := &Mirror{
		advanced:   make(chan struct{}),
		nodes:      newNodeIndex(),
		records:    map[table]map[string]proto.Message{},
		recordKeys: map[identity.Fingerprint]*keyHolder{},
		footprints: map[string]footprint{},
	}
	for _, t := range tables {
		m.records[t] = map[string]proto.Message{}
	}
	return m
}

// Observe has f called for every update, and must come before the store runs. The mirror is locked during f, so no
// reader is ever ahead of an observer; f must be quick and must not call the mirror.
func (m *Mirror) Observe(f func(Update)) { m.observers = append(m.observers, f) }

// apply takes the mirror to a later revision. A commit reaches the leader's mirror twice, from the writer and from
// the watch, and the second does nothing.
func (m *Mirror) apply(d *delta, revision int64, moreQueued bool) {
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
	m.advance(d, Update{Revision: revision, MoreQueued: moreQueued}, revision)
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
	for t, byName := range m.records {
		for name := range byName {
			if id := (recordID{t, name}); whole.records[id] == nil {
				whole.records[id] = nil
			}
		}
	}
	clear(m.footprints)
	m.totals = totals{}
	m.advance(whole, u, headRevision)
}

func (m *Mirror) advance(d *delta, u Update, headRevision int64) {
	if d.head != nil {
		m.head, m.headRevision = d.head, headRevision
	}
	m.cluster = cmp.Or(d.cluster, m.cluster)
	for key, next := range d.footprints {
		m.totals.replace(m.footprints[key], next)
		if m.footprints[key] = next; next.bytes == 0 {
			delete(m.footprints, key)
		}
	}
	u.LostKeys = m.applyRecords(d.records)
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

// applyRecords frees every old key before it takes a new one, because one commit can pass a key from record to record.
func (m *Mirror) applyRecords(next map[recordID]proto.Message) (lostKeys []identity.Fingerprint) {
	for id := range next {
		if key := id.table.key(m.records[id.table][id.name]); !key.IsZero() {
			delete(m.recordKeys, key)
			lostKeys = append(lostKeys, key)
		}
	}
	for id, record := range next {
		setOrDelete(m.records[id.table], id.name, record)
		if key := id.table.key(record); !key.IsZero() {
			m.recordKeys[key] = &keyHolder{id: id, caller: id.table.caller(record)}
		}
	}
	return lostKeys
}

func setOrDelete(byName map[string]proto.Message, name string, record proto.Message) {
	if record == nil {
		delete(byName, name)
	} else {
		byName[name] = record
	}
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
