package bench

import (
	"context"
	"fmt"
	"time"
)

// row is one line of the comparison.
type row struct {
	name, title string
	unit        unit
	// op is what CPU time is divided by, or empty.
	op string
	// A rate is better when it is higher, and all else when it is lower.
	isRate bool
	// times is how many times better than kube-apiserver Curator should be.
	times float64
	// ofFloor, unless 0, is the largest multiple of the floor that Curator should take.
	ofFloor float64
	run     func(ctx context.Context, t *target, r row) (*result, error)
	// keysPerTxn, unless 0, gives the row etcd as its floor, and sends gives it gRPC.
	keysPerTxn int
	sends      bool
}

// rows returns the rows in the order of the table.
func (o *Options) rows() []row {
	return []row{
		{name: "writes", title: fmt.Sprintf("Label writes, %s writers on different nodes", count(o.Writers)),
			unit: perSecond, op: "write", isRate: true, times: 15, keysPerTxn: 100, run: runWrites},
		{name: "hot", title: fmt.Sprintf("%s writers on one node", count(o.HotWriters)),
			unit: perSecond, op: "write", isRate: true, times: 50, run: runHot},
		{name: "single", title: "One writer",
			unit: perSecond, op: "write", isRate: true, times: 4, keysPerTxn: 1, run: runSingle},
		{name: "latency", title: fmt.Sprintf("From a write to the last of %s whole-fleet watchers", count(o.Watchers)),
			unit: seconds, op: "write", times: 1 / 0.7, ofFloor: 1.3, sends: true, run: runLatency},
		{name: "burst", title: fmt.Sprintf("A burst of %s changes to %s watchers, in versions delivered", count(o.Burst), count(o.Watchers)),
			unit: perSecond, op: "version", isRate: true, times: 15, sends: true, run: runBurst},
		{name: "sync", title: fmt.Sprintf("%s watchers syncing at once", count(o.Syncers)),
			unit: seconds, op: "node", times: 5, sends: true, run: runSync},
		{name: "list", title: "List by a selector that matches 1%",
			unit: seconds, op: "list", times: 10, run: runList},
		{name: "memory", title: fmt.Sprintf("Server memory (RSS), etcd included, with %s watchers", count(o.Watchers)),
			unit: mebibytes, times: 3, run: runMemory},
	}
}

// runOrder measures memory before the heavy rows, so that it does not depend on which of them are chosen. Writes
// come last, since each system does a different number of them. The gRPC floor can sync only before any change.
var runOrder = []string{"memory", "list", "sync", "latency", "burst", "single", "hot", "writes"}

// Rows returns the names that [Options.Only] takes for [Compare].
func Rows() (names []string) {
	for _, r := range new(Options).rows() {
		names = append(names, r.name)
	}
	return names
}

func runWrites(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureRate(ctx, r.name, t.Writers, t.writeApart)
}

func runSingle(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureRate(ctx, r.name, 1, t.writeApart)
}

func runHot(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureRate(ctx, r.name, t.HotWriters, func(clients []conn) func(context.Context, int) error {
		return func(ctx context.Context, i int) error { return t.write(ctx, clients[i], 0) }
	})
}

// measureWith measures run with n clients.
func (t *target) measureWith(ctx context.Context, r row, n int, run func([]conn, size) (sample, error)) (got *result, err error) {
	err = t.withClients(ctx, n, func(clients []conn) error {
		got, err = t.measure(r.name, r.unit, func(s size) (sample, error) { return run(clients, s) })
		return err
	})
	return got, err
}

// measureWatched is measureWith while the watchers are connected.
func (t *target) measureWatched(ctx context.Context, r row, n int, run func(*audience, []conn, size) (sample, error)) (got *result, err error) {
	err = t.withAudience(ctx, func(a *audience) error {
		got, err = t.measureWith(ctx, r, n, func(writers []conn, s size) (sample, error) { return run(a, writers, s) })
		return err
	})
	return got, err
}

// latency times single writes, each on a system that has come to rest.
func (a *audience) latency(writers []conn, s size) (sample, error) {
	return timeEach(s.of(a.Samples), func() (time.Duration, error) {
		if err := pause(a.ctx, 20*time.Millisecond); err != nil {
			return 0, err
		}
		return a.change(writers, 1)
	})
}

func runLatency(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureWatched(ctx, r, 1, (*audience).latency)
}

func runMemory(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureWatched(ctx, r, 1, func(a *audience, writers []conn, _ size) (sample, error) {
		if _, err := a.latency(writers, warmUp); err != nil {
			return sample{}, err
		}
		used, err := t.usage()
		return sample{used.Resident, 1}, err
	})
}

func runBurst(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureWatched(ctx, r, t.Writers, func(a *audience, writers []conn, s size) (sample, error) {
		took, err := a.change(writers, s.of(t.Burst))
		return rate(s.of(t.Burst)*a.size, took), err
	})
}

func runSync(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureWith(ctx, r, t.Syncers, func(clients []conn, s size) (sample, error) {
		n, began := s.of(len(clients)), time.Now()
		err := each(ctx, n, n, func(ctx context.Context, i int) error { return t.sync(ctx, clients[i]) })
		return sample{time.Since(began).Seconds(), n * t.Nodes}, err
	})
}

func runList(ctx context.Context, t *target, r row) (*result, error) {
	return t.measureWith(ctx, r, 1, func(clients []conn, s size) (sample, error) {
		return timeEach(s.of(5*t.Samples), func() (time.Duration, error) {
			began := time.Now()
			err := t.list(ctx, clients[0], t.fleet.selector(), selectorSize)
			return time.Since(began), err
		})
	})
}
