package bench

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// audience is a group of whole-fleet watchers. Each must receive every change of a batch once, and nothing else.
type audience struct {
	*target
	ctx     context.Context
	size    int
	current atomic.Pointer[batch]
	// next is the first node of the next batch.
	next int
}

// batch is one change to each of some nodes. Since no node changes twice, no server may leave a version out.
type batch struct {
	fleet *fleet
	// The node first+i, modulo the size of the fleet, gets values[i].
	first   int
	values  []string
	tallies []tally
	waiting atomic.Int64
	// done is closed when the last watcher has everything, at ended.
	done  chan struct{}
	ended time.Time
}

// tally belongs to one watcher. It has the version at which each change came, or 0.
type tally struct {
	versions []uint64
	count    int
}

func newBatch(f *fleet, first, changes, watchers int) *batch {
	r := &batch{fleet: f, first: first, values: make([]string, changes), tallies: make([]tally, watchers), done: make(chan struct{})}
	for i := range r.values {
		r.values[i] = f.nextValue()
	}
	for i := range r.tallies {
		r.tallies[i].versions = make([]uint64, changes)
	}
	r.waiting.Store(int64(watchers))
	return r
}

func (r *batch) node(i int) int { return (r.first + i) % len(r.fleet.names) }

func (r *batch) see(watcher int, got record) error {
	node, err := r.fleet.number(got.name)
	if err != nil {
		return err
	}
	i, t := (node-r.first+len(r.fleet.names))%len(r.fleet.names), &r.tallies[watcher]
	if i >= len(r.values) || got.value != r.values[i] || got.labels != r.fleet.labels {
		return wrongf("a watcher got %+v, which was not just written", got)
	}
	if t.versions[i] != 0 {
		return wrongf("a watcher got %+v twice", got)
	}
	t.versions[i] = got.version
	t.count++
	if t.count == len(r.values) && r.waiting.Add(-1) == 0 {
		r.ended = time.Now()
		close(r.done)
	}
	return nil
}

// complete checks that each watcher got the versions that the writers did.
func (r *batch) complete() error {
	for i := range r.values {
		_, want := r.fleet.last(r.node(i))
		for _, t := range r.tallies {
			if t.versions[i] != want {
				return wrongf("a watcher has the version %d of %s instead of %d", t.versions[i], r.fleet.names[r.node(i)], want)
			}
		}
	}
	return nil
}

// withAudience keeps the watchers connected while use runs. They resume from the present, since syncing is
// measured apart.
func (t *target) withAudience(ctx context.Context, use func(*audience) error) error {
	return t.withClients(ctx, t.Watchers, func(clients []conn) error {
		from, err := present(ctx, clients[0])
		if err != nil {
			return err
		}
		var running, starting sync.WaitGroup
		defer running.Wait()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		a := &audience{target: t, ctx: ctx, size: len(clients)}
		a.current.Store(newBatch(t.fleet, 0, 0, a.size))
		starting.Add(a.size)
		for i, c := range clients {
			running.Go(func() {
				started := sync.OnceFunc(starting.Done)
				defer started()
				cancel(c.watch(ctx, from,
					func(got record) error { return a.current.Load().see(i, got) },
					func(string) error { started(); return nil }))
			})
		}
		starting.Wait()
		if err := use(a); ctx.Err() == nil {
			return err
		}
		return context.Cause(ctx)
	})
}

// change writes to n nodes, and returns the time from the first call until the last watcher has the last change.
func (a *audience) change(writers []conn, n int) (time.Duration, error) {
	r := newBatch(a.fleet, a.next, n, a.size)
	a.next = r.node(n)
	a.current.Store(r)

	var began time.Time
	var err error
	if bare, ok := writers[0].(*floorConn); ok {
		began, err = bare.send(a.ctx, r)
	} else {
		began = time.Now()
		err = r.write(a.ctx, writers)
	}
	if err != nil {
		return 0, err
	}
	select {
	case <-r.done:
		return r.ended.Sub(began), r.complete()
	case <-a.ctx.Done():
		return 0, context.Cause(a.ctx)
	}
}

func (r *batch) write(ctx context.Context, writers []conn) error {
	return each(ctx, len(writers), len(writers), func(ctx context.Context, w int) error {
		for i := w; i < len(r.values); i += len(writers) {
			if err := r.fleet.write(ctx, writers[w], r.node(i), r.values[i]); err != nil {
				return err
			}
		}
		return nil
	})
}
