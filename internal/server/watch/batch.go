package watch

import (
	"sync"

	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Send delivers one WatchEvent, and blocks while the reader is behind.
type Send func(*wire.Message) error

// eventBatch is all that takes a reader from one position to a later one.
type eventBatch struct {
	removed []*curatorv1.WatchEvent_NodeTombstone
	nodes   []*store.Entry
	to      cursor
	// first batches end the backlog, and are sent even if they are empty.
	first, startOver bool
}

func (r *eventBatch) remove(id, name string, leftSelector bool) {
	r.removed = append(r.removed, &curatorv1.WatchEvent_NodeTombstone{NodeId: id, Name: name, LeftSelector: leftSelector})
}

// send cuts the batch into messages, which point at the nodes' shared encodings. Removals come first, since a name
// may have passed to a new node. Only the last has a cursor: until then the reader is between two positions.
func (r *eventBatch) send(send Send) (err error) {
	if len(r.removed)+len(r.nodes) == 0 && !r.first {
		return nil
	}
	event, size := &wire.Message{}, 0
	add := func(p wire.Part) {
		if size >= wire.ChunkBytes {
			err = send(event)
			event, size = &wire.Message{}, 0
		}
		event.Parts, size = append(event.Parts, p), size+p.Len()
	}
	if r.startOver {
		add(wire.Bytes(wire.Marshal(&curatorv1.WatchEvent{StartOver: true})))
	}
	for i := 0; i < len(r.removed) && err == nil; i++ {
		add(wire.Bytes(wire.Marshal(&curatorv1.WatchEvent{NodeTombstones: r.removed[i : i+1]})))
	}
	for i := 0; i < len(r.nodes) && err == nil; i++ {
		add(Encoded(r.nodes[i]))
	}
	if err != nil {
		return err
	}
	last := &curatorv1.WatchEvent{Cursor: r.to.encode()}
	if r.first {
		last.Progress = curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED
	}
	event.Parts = append(event.Parts, wire.Bytes(wire.Marshal(last)))
	return send(event)
}

// gRPC does some work for each part of a message, for each watcher. So a shared batch joins its parts, unless that would
// copy much of the fleet.
const maxJoinedNodes = 1024

// sharedBatch is built by the first watcher that needs it, outside the hub's lock.
type sharedBatch struct {
	to     int64
	events func() []*wire.Message
}

func share(to int64, build func() *eventBatch) *sharedBatch {
	return &sharedBatch{to: to, events: sync.OnceValue(func() (events []*wire.Message) {
		batch := build()
		_ = batch.send(func(event *wire.Message) error { // which never fails
			if len(batch.nodes) <= maxJoinedNodes {
				event.Parts = []wire.Part{wire.Bytes(event.Bytes())}
			}
			events = append(events, event)
			return nil
		})
		return events
	})}
}

func (s *sharedBatch) send(send Send) error {
	for _, event := range s.events() {
		if err := send(event); err != nil {
			return err
		}
	}
	return nil
}
