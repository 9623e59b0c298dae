package watch

import (
	"sync"

	"github.com/nodecurator/nodecurator/internal/store"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Send delivers one WatchEvent, and blocks while the reader is behind.
type Send func(*wire.Message) error

// round is all that takes a reader from one position to a later one.
type round struct {
	removed []*curatorv1.WatchEvent_NodeTombstone
	nodes   []*store.Entry
	to      cursor
	// first rounds end the backlog, and are sent even if they are empty.
	first, startOver bool
}

func (r *round) remove(id, name string, leftSelector bool) {
	r.removed = append(r.removed, &curatorv1.WatchEvent_NodeTombstone{NodeId: id, Name: name, LeftSelector: leftSelector})
}

// events cuts the round into messages, which point at the nodes' shared encodings. Removals come first, since a
// name may have passed to a new node. Only the last has a cursor: until then the reader is between two positions.
func (r *round) events() []*wire.Message {
	if len(r.removed)+len(r.nodes) == 0 && !r.first {
		return nil
	}
	current, size := &wire.Message{}, 0
	events := []*wire.Message{current}
	add := func(p wire.Part) {
		if size >= wire.ChunkBytes {
			current, size = &wire.Message{}, 0
			events = append(events, current)
		}
		current.Parts, size = append(current.Parts, p), size+p.Len()
	}
	if r.startOver {
		add(wire.Bytes(wire.Marshal(&curatorv1.WatchEvent{StartOver: true})))
	}
	for i := range r.removed {
		add(wire.Bytes(wire.Marshal(&curatorv1.WatchEvent{NodeTombstones: r.removed[i : i+1]})))
	}
	for _, e := range r.nodes {
		add(e.Encoded())
	}
	last := &curatorv1.WatchEvent{Cursor: r.to.encode()}
	if r.first {
		last.Progress = curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED
	}
	current.Parts = append(current.Parts, wire.Bytes(wire.Marshal(last)))
	return events
}

func sendAll(send Send, events []*wire.Message) error {
	for _, event := range events {
		if err := send(event); err != nil {
			return err
		}
	}
	return nil
}

// sharedRound is built by the first watcher that needs it, outside the hub's lock.
type sharedRound struct {
	to     int64
	events func() []*wire.Message
}

func share(to int64, build func() *round) *sharedRound {
	return &sharedRound{to: to, events: sync.OnceValue(func() []*wire.Message { return build().events() })}
}
