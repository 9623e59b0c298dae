package watch

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
)

// fleetWatcher is a stream of all nodes, or of those that match a selector.
type fleetWatcher struct {
	hub      *Hub
	selector labels.Selector
	scope    uint32
	// matched holds the serials of the nodes that the reader has. It is nil without a selector, when an item's firstSeen tells that.
	matched map[uint32]struct{}

	// These are guarded by the hub's lock. All up to position has been handed to the stream, and pendingTombstones
	// holds the deletions after it that the log has since forgotten.
	position          int64
	pendingTombstones []*item
}

// Fleet streams the nodes that match a selector until ctx ends or send fails. The mirror must have caught up with
// the leader since the call came in, or a reader that changes members could see a node go back.
func (h *Hub) Fleet(ctx context.Context, selector labels.Selector, rawCursor []byte, send Send) error {
	from, err := parseCursor(rawCursor)
	if err != nil {
		return err
	}
	w := h.newFleetWatcher(selector)
	defer w.close()
	for pending, changed := w.begin(from); ; pending, changed = w.next() {
		if err := pending(send); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (h *Hub) newFleetWatcher(selector labels.Selector) *fleetWatcher {
	return &fleetWatcher{hub: h, selector: selector, scope: crc32.ChecksumIEEE([]byte(selector.String()))}
}

func (w *fleetWatcher) close() {
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	delete(w.hub.fleet, w)
}

// begin returns the backlog, and a channel that is closed once there is more.
func (w *fleetWatcher) begin(from *cursor) (func(Send) error, <-chan struct{}) {
	h := w.hub
	h.mu.Lock()
	h.fleet[w], w.position = struct{}{}, h.revision
	r := &eventBatch{first: true, to: cursor{h.epoch, h.revision, w.scope}}
	resume, changed := h.canResume(from, w.scope), h.changed.next()
	r.startOver = from != nil && !resume

	if w.selector.Empty() && from == nil {
		s := h.sharedFrom(0, func(items []*item) *eventBatch { return snapshot(r, items) })
		w.position = s.to
		h.mu.Unlock()
		return s.send, changed
	}
	var items func() []*item
	if resume {
		items = h.log.since(from.revision)
	} else if w.selector.Empty() {
		items = h.log.since(0)
	}
	h.mu.Unlock()

	switch {
	case resume:
		w.resume(r, items())
	case w.selector.Empty():
		snapshot(r, items())
	default:
		w.selectNow(r)
	}
	return r.send, changed
}

func snapshot(r *eventBatch, items []*item) *eventBatch {
	for _, it := range items {
		if it.entry != nil {
			r.nodes = append(r.nodes, it.entry)
		}
	}
	return r
}

// match takes the nodes that match now as known to the reader.
func (w *fleetWatcher) match() ([]*store.Entry, int64) {
	nodes, revision := w.hub.mirror.Select(w.selector)
	w.matched = make(map[uint32]struct{}, len(nodes))
	for _, e := range nodes {
		w.matched[e.Serial] = struct{}{}
	}
	return nodes, revision
}

// selectNow fills r from the mirror's label index, which may be ahead of where the watcher registered.
func (w *fleetWatcher) selectNow(r *eventBatch) {
	r.nodes, r.to.revision = w.match()
	w.hub.mu.Lock()
	defer w.hub.mu.Unlock()
	w.position = r.to.revision
}

// resume fills r with the items after a cursor. The reader may have been cut off half way through a later batch,
// so nobody knows just what it has: every node that changed and is not in the selection gets a tombstone.
func (w *fleetWatcher) resume(r *eventBatch, items []*item) {
	if !w.selector.Empty() {
		// What differs between the selection now and at r.to is in the next batch, where a node that is
		// wrongly taken as known costs a needless tombstone. One that is wrongly taken as unknown would be
		// missed, so those that have changed meanwhile all count as known.
		w.match()
		w.hub.mu.Lock()
		later, pending := w.hub.log.since(w.position), w.pendingTombstones
		w.hub.mu.Unlock()
		for _, it := range append(later(), pending...) {
			w.matched[it.serial] = struct{}{}
		}
	}
	for _, it := range items {
		if it.entry != nil && it.entry.Matches(w.selector) {
			r.nodes = append(r.nodes, it.entry)
		} else {
			r.remove(it.id, it.name, it.entry != nil)
		}
	}
}

// next returns what has changed since the last batch, and a channel that is closed once there is more.
func (w *fleetWatcher) next() (func(Send) error, <-chan struct{}) {
	h := w.hub
	h.mu.Lock()
	from, pending, changed := w.position, w.pendingTombstones, h.changed.next()
	to := cursor{h.epoch, h.revision, w.scope}
	w.pendingTombstones = nil
	if w.matched == nil && pending == nil {
		s := h.sharedFrom(from, func(items []*item) *eventBatch { return allChanges(items, from, to) })
		w.position = s.to
		h.mu.Unlock()
		return s.send, changed
	}
	later := h.log.since(from)
	w.position = to.revision
	h.mu.Unlock()

	items := slices.Concat(pending, later())
	if w.matched == nil {
		return allChanges(items, from, to).send, changed
	}
	return w.selectedChanges(items, to).send, changed
}

// sharedFrom returns the batch from a position to the end of the log. The hub must be locked.
func (h *Hub) sharedFrom(from int64, build func([]*item) *eventBatch) *sharedBatch {
	s := h.shared[from]
	if s == nil {
		items := h.log.since(from)
		s = share(h.revision, func() *eventBatch { return build(items()) })
		h.shared[from] = s
	}
	return s
}

func allChanges(items []*item, from int64, to cursor) *eventBatch {
	r := &eventBatch{to: to}
	for _, it := range items {
		if it.entry != nil {
			r.nodes = append(r.nodes, it.entry)
		} else if it.firstSeen <= from {
			r.remove(it.id, it.name, false)
		}
	}
	return r
}

func (w *fleetWatcher) selectedChanges(items []*item, to cursor) *eventBatch {
	r := &eventBatch{to: to}
	for _, it := range items {
		if it.entry != nil && it.entry.Matches(w.selector) {
			w.matched[it.serial] = struct{}{}
			r.nodes = append(r.nodes, it.entry)
		} else if _, known := w.matched[it.serial]; known {
			delete(w.matched, it.serial)
			r.remove(it.id, it.name, it.entry != nil)
		}
	}
	return r
}
