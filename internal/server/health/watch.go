package health

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// watcher is one stream. pending holds at most one entry per node, so a stalled reader costs no more than the
// fleet's size.
type watcher struct {
	pending map[string]change
	wake    chan struct{}
}

// change is from what the reader was last told to what holds now.
type change struct{ from, to reading }

type reading struct {
	health curatorv1.Health
	outage *storagev1.Outage
}

func (p *nodeState) reading() reading { return reading{p.announced, p.outage} }

// announce tells watchers of a node's health, if that is news. The tracker must be locked.
func (t *Tracker) announce(id string, p *nodeState, health curatorv1.Health) {
	outage := t.outageAfter(id, p, health)
	if health == Healthy && outage != nil {
		health = Unknown
	} else if health == Healthy && p.outage != nil {
		p.ended = p.outage
	}
	t.tell(id, p, reading{health, outage})
}

func (t *Tracker) tell(id string, p *nodeState, now reading) {
	if p.reading() == now {
		return
	}
	if p.outage != now.outage || p.doubted {
		t.unsaved[id] = struct{}{}
	}
	for w := range t.watchers {
		c, waiting := w.pending[id]
		if !waiting {
			c.from = p.reading()
		}
		c.to = now
		if c.from == c.to {
			delete(w.pending, id)
			continue
		}
		w.pending[id] = c
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
	p.announced, p.outage, p.doubted = now.health, now.outage, false
}

// Watch calls send with the health of every node, and then with changes, until ctx ends or send fails.
func (t *Tracker) Watch(ctx context.Context, send func(nodes []*curatorv1.WatchHealthResponse_NodeHealth, backlog bool) error) error {
	w := &watcher{pending: map[string]change{}, wake: make(chan struct{}, 1)}
	t.mu.Lock()
	t.watchers[w] = struct{}{}
	t.eachNode(func(id string, p *nodeState) { w.pending[id] = change{to: p.reading()} })
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.watchers, w)
	}()

	for backlog := true; ; backlog = false {
		t.mu.Lock()
		pending := w.pending
		w.pending = map[string]change{}
		t.mu.Unlock()
		nodes := make([]*curatorv1.WatchHealthResponse_NodeHealth, 0, len(pending))
		for id, c := range pending {
			nodes = append(nodes, &curatorv1.WatchHealthResponse_NodeHealth{
				NodeId: id, Health: c.to.health, DownSince: node.Timestamp(c.to.outage.GetDownTime()), LastSeen: node.Timestamp(c.to.outage.GetLastSeen()),
			})
		}
		if backlog || len(nodes) > 0 {
			if err := send(nodes, backlog); err != nil {
				return err
			}
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
