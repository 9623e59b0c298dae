package bench

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// conn is one client, with one TLS connection of its own. It decodes all that it receives.
type conn interface {
	// set changes the fleet's key on one node.
	set(ctx context.Context, name, value string) (record, error)
	// list is linearizable.
	list(ctx context.Context, selector string, see func(record) error) error
	// watch sends the whole fleet if from is empty, calls synced with a value for from, and then sends each change.
	// It ends only with an error, which may be a callback's.
	watch(ctx context.Context, from string, see func(record) error, synced func(at string) error) error
	close()
}

// streamer is a conn that can write on a stream.
type streamer interface {
	// onStream returns the same connection in that form.
	onStream(ctx context.Context) (conn, error)
}

// target is a running system that holds a fleet.
type target struct {
	*site
	fleet *fleet
	// forgets says that the system is a floor, which stores no write.
	forgets bool
	// dial returns the i-th client of a group, connected.
	dial func(ctx context.Context, i int) (conn, error)
}

// sample is the result of one run, and the number of operations that its cost is spread over.
type sample struct {
	value float64
	ops   int
}

func rate(ops int, elapsed time.Duration) sample {
	return sample{float64(ops) / elapsed.Seconds(), ops}
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// withClients connects n clients for as long as use runs.
func (t *target) withClients(ctx context.Context, n int, use func([]conn) error) error {
	clients := make([]conn, n)
	defer func() {
		for _, c := range clients {
			if c != nil {
				c.close()
			}
		}
	}()
	err := each(ctx, n, 16, func(ctx context.Context, i int) (err error) {
		clients[i], err = t.dial(ctx, i)
		return err
	})
	if err != nil {
		return err
	}
	return use(clients)
}

func (f *fleet) write(ctx context.Context, c conn, node int, value string) error {
	_, before := f.last(node)
	got, err := c.set(ctx, f.names[node], value)
	if err != nil {
		return err
	}
	return f.acknowledge(node, value, before, got)
}

// write gives a node a value that it never had.
func (t *target) write(ctx context.Context, c conn, node int) error {
	return t.fleet.write(ctx, c, node, t.fleet.nextValue())
}

// writeApart returns an operation in which each client writes at random to nodes that no other writes to.
func (t *target) writeApart(clients []conn) func(context.Context, int) error {
	share := len(t.fleet.names) / len(clients)
	return func(ctx context.Context, i int) error { return t.write(ctx, clients[i], rand.N(share)*len(clients)+i) }
}

// repeat has each worker do op again and again, until d has passed or limit operations have begun.
func repeat(ctx context.Context, workers int, d time.Duration, limit int, op func(ctx context.Context, worker int) error) (sample, error) {
	var begun atomic.Int64
	began := time.Now()
	err := each(ctx, workers, workers, func(ctx context.Context, i int) error {
		// gRPC and net/http register each call with its context, under a lock that the workers need not share.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for more := true; more && begun.Add(1) <= int64(limit); more = time.Since(began) < d {
			if err := op(ctx, i); err != nil {
				return err
			}
		}
		return nil
	})
	return rate(min(int(begun.Load()), limit), time.Since(began)), err
}

// repeatFor is repeat with no limit but time.
func repeatFor(ctx context.Context, workers int, d time.Duration, op func(ctx context.Context, worker int) error) (sample, error) {
	return repeat(ctx, workers, d, math.MaxInt, op)
}

// timeEach returns the median of n durations, in seconds.
func timeEach(n int, op func() (time.Duration, error)) (sample, error) {
	seconds := make([]float64, n)
	for i := range seconds {
		took, err := op()
		if err != nil {
			return sample{}, err
		}
		seconds[i] = took.Seconds()
	}
	return sample{median(seconds), n}, nil
}

// list lists every step-th node, which selector must match, and checks the result.
func (t *target) list(ctx context.Context, c conn, selector string, step int) error {
	count := t.fleet.census(step)
	if err := c.list(ctx, selector, count.see); err != nil {
		return err
	}
	return count.complete()
}

// verify checks that every node is as it was last written.
func (t *target) verify(ctx context.Context) error {
	if t.forgets {
		return nil
	}
	return t.withClients(ctx, 1, func(clients []conn) error { return t.list(ctx, clients[0], "", 1) })
}

var errEnough = errors.New("the watch has served its purpose")

// catchUp watches until it has the whole fleet, and returns where a later watch can start.
func catchUp(ctx context.Context, c conn, see func(record) error) (position string, err error) {
	err = c.watch(ctx, "", see, func(at string) error {
		position = at
		return errEnough
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return position, err
}

// present returns where a watch starts that is to see only later changes.
func present(ctx context.Context, c conn) (string, error) {
	return catchUp(ctx, c, func(record) error { return nil })
}

// sync gets the whole fleet from a watch, and checks it.
func (t *target) sync(ctx context.Context, c conn) error {
	count := t.fleet.census(1)
	if _, err := catchUp(ctx, c, count.see); err != nil {
		return err
	}
	return count.complete()
}
