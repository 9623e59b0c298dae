// Package watch fans the mirror's changes out to streams.
//
// Nothing is queued for a stream. The hub keeps each node once, in the order of its last change, and a stream is a
// position in that log: whenever it can send, it reads from there to the end. So a write costs the same however
// many watch, a slow reader gets just the latest version of each node, and a stalled one delays nobody.
package watch

import (
	"sync"

	"github.com/nodecurator/nodecurator/internal/server/store"
)

// defaultTombstones is how many deletions a cursor can lag behind and still resume.
const defaultTombstones = 20_000

// Hub serves the streams of one member.
type Hub struct {
	mirror        *store.Mirror
	maxTombstones int

	mu    sync.Mutex
	epoch uint64
	// revision is that of the mirror, and lastChange that of the last item in the log.
	revision, lastChange int64
	// lastRename is the revision at which a node last gave up a name, which leaves no tombstone.
	lastRename int64
	// horizon is the oldest revision after which the log has every deletion.
	horizon int64

	log changeLog
	// tombstones are the deletions in the log, oldest first.
	tombstones []*item

	// changed wakes the fleet's watchers when the log has grown.
	changed notifier
	fleet   map[*fleetWatcher]struct{}
	// single holds the wake-up channels of the watchers of one node, by the id or name that they gave.
	single map[string]map[chan struct{}]struct{}
	// shared holds the batches that end at lastChange, by where they start, for whole-fleet watchers to share.
	shared map[int64]*sharedBatch
}

// New returns a hub that follows a mirror whose store does not run yet.
func New(mirror *store.Mirror) *Hub {
	h := &Hub{
		mirror:        mirror,
		maxTombstones: defaultTombstones,
		log:           newChangeLog(),
		fleet:         map[*fleetWatcher]struct{}{},
		single:        map[string]map[chan struct{}]struct{}{},
		shared:        map[int64]*sharedBatch{},
	}
	mirror.Observe(h.update)
	return h
}

func (h *Hub) update(u store.Update) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.epoch, h.revision, h.horizon = u.Cluster.Epoch, u.Revision, max(h.horizon, u.Horizon)
	if len(u.Nodes) == 0 {
		return
	}
	for _, c := range u.Nodes {
		it := h.append(c, u.Revision)
		h.wake(it.id)
		h.wake(it.name)
		if c.Old != nil && c.Old.Name != it.name {
			h.wake(c.Old.Name)
			h.lastRename = u.Revision
		}
	}
	h.pruneTombstones()
	h.lastChange = u.Revision
	clear(h.shared)
	h.changed.notify(len(u.Nodes) == 1 && !u.MoreQueued, len(h.fleet))
}

func (h *Hub) append(c store.NodeChange, revision int64) *item {
	it := &item{}
	if c.Old == nil {
		it.id, it.serial, it.firstSeen = c.New.Id, c.New.Serial, c.New.Revision
	} else {
		*it = *h.log.take(c.Old.Revision, c.Old.Serial)
	}
	if it.entry = c.New; c.New == nil {
		it.revision, h.tombstones = revision, append(h.tombstones, it)
	} else {
		it.revision, it.name = c.New.Revision, c.New.Name
	}
	h.log.add(it)
	return it
}

func (h *Hub) wake(ref string) {
	for ch := range h.single[ref] {
		select {
		case ch <- struct{}{}:
		default:
		}
	}
}

// pruneTombstones hands each deletion that it forgets to the open streams that have yet to send it. Those are only
// deletions of nodes that the stream knew, so a stalled reader costs no more than the fleet's size.
func (h *Hub) pruneTombstones() {
	excess := len(h.tombstones) - h.maxTombstones
	if excess <= 0 {
		return
	}
	old := h.tombstones[:excess]
	h.horizon = max(h.horizon, old[excess-1].revision)
	for w := range h.fleet {
		if w.position >= h.horizon {
			continue
		}
		for _, it := range old {
			if it.revision > w.position && it.firstSeen <= w.position {
				w.pendingTombstones = append(w.pendingTombstones, it)
			}
		}
	}
	for _, it := range old {
		h.log.take(it.revision, it.serial)
	}
	clear(old)
	h.tombstones = h.tombstones[excess:]
}

// Stats returns how many streams are open, and how many revisions the slowest has yet to be handed.
func (h *Hub) Stats() (streams int, lag int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for w := range h.fleet {
		lag = max(lag, h.lastChange-w.position)
	}
	for _, watchers := range h.single {
		streams += len(watchers)
	}
	return streams + len(h.fleet), lag
}
