package watch

import (
	"context"
	"hash/crc32"
	"sort"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// Node streams the node with that id or name, as [Hub.Fleet] streams many. It sleeps through changes to others, so
// that ten thousand agents can each watch themselves.
func (h *Hub) Node(ctx context.Context, ref string, rawCursor []byte, send Send) error {
	from, err := parseCursor(rawCursor)
	if err != nil {
		return err
	}
	wake := h.subscribe(ref)
	defer h.unsubscribe(ref, wake)

	scope := crc32.ChecksumIEEE([]byte("node " + ref))
	sent, revision := h.mirror.NodeAt(ref)
	r := h.backlog(ref, sent, from, cursor{revision: revision, scope: scope})
	for {
		if err := r.send(send); err != nil {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		var current *store.Entry
		r = &eventBatch{to: r.to}
		current, r.to.revision = h.mirror.NodeAt(ref)
		if sent != nil && (current == nil || current.Id != sent.Id) {
			r.remove(sent.Id, sent.Name, h.mirror.Node(sent.Id) != nil) // it may only have been renamed
		}
		if current != nil && current != sent {
			r.nodes = append(r.nodes, current)
		}
		sent = current
	}
}

// backlog returns the first batch for a node that is current, or nil, at the revision in to.
func (h *Hub) backlog(ref string, current *store.Entry, from *cursor, to cursor) *eventBatch {
	h.mu.Lock()
	defer h.mu.Unlock()
	to.epoch = h.epoch
	resume := h.canResume(from, to.scope) && from.revision <= to.revision && (node.IsID(ref) || from.revision >= h.lastRename)
	r := &eventBatch{first: true, startOver: from != nil && !resume, to: to}
	if resume && current != nil && current.Revision <= from.revision {
		return r
	}
	if resume {
		first := sort.Search(len(h.tombstones), func(i int) bool { return h.tombstones[i].revision > from.revision })
		for _, it := range h.tombstones[first:] {
			if (it.id == ref || it.name == ref) && it.revision <= to.revision {
				r.remove(it.id, it.name, false)
			}
		}
	}
	if current != nil {
		r.nodes = append(r.nodes, current)
	}
	return r
}

func (h *Hub) subscribe(ref string) chan struct{} {
	wake := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.single[ref] == nil {
		h.single[ref] = map[chan struct{}]struct{}{}
	}
	h.single[ref][wake] = struct{}{}
	return wake
}

func (h *Hub) unsubscribe(ref string, wake chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.single[ref], wake)
	if len(h.single[ref]) == 0 {
		delete(h.single, ref)
	}
}
