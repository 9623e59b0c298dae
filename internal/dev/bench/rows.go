package bench

import (
	"context"
	"fmt"
	"slices"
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
	// onStream rows write on a stream, which kube-apiserver lacks. They are compared with its unary writes.
	onStream bool
	// goals are the row's targets. One without any must keep up with the baseline.
	goals []goal
	run   func(ctx context.Context, t *target, r row) (*result, error)
	// keysPerTxn, unless 0, gives the row etcd as its floor, and grpcFloor gives it gRPC.
	keysPerTxn int
	grpcFloor  bool
}

// goal says that a system should be at least so many times as good as another.
type goal struct {
	system  string
	times   float64
	against string
}

var keepsUp = goal{SystemCurator, 0.9, SystemBaseline}

// rows returns the rows in the order of the table.
func (o *Options) rows() []row {
	return []row{
		{name: "writes", title: fmt.Sprintf("Unary label writes, %s writers on different nodes", count(o.Writers)),
			unit: perSecond, op: "write", isRate: true, grpcFloor: true, run: runWrites,
			goals: []goal{{SystemCurator, 0.6, SystemFloor}, {SystemThree, 0.6, SystemCurator}}},
		{name: "streams", title: "The same writers, each on a stream with one write in flight",
			unit: perSecond, op: "write", isRate: true, onStream: true, grpcFloor: true, run: runStreams, goals: []goal{{SystemCurator, 13, SystemKube}}},
		{name: "pipeline", title: fmt.Sprintf("One client with %s writes in flight on a stream", count(o.InFlight)),
			unit: perSecond, op: "write", isRate: true, onStream: true, keysPerTxn: 100, run: runPipeline, goals: []goal{{SystemCurator, 30, SystemKube}}},
		{name: "hot", title: fmt.Sprintf("%s unary writers on one node", count(o.HotWriters)),
			unit: perSecond, op: "write", isRate: true, run: runHot},
		{name: "single", title: "One unary writer",
			unit: perSecond, op: "write", isRate: true, keysPerTxn: 1, run: runSingle},
		{name: "latency", title: fmt.Sprintf("From a write to the last of %s whole-fleet watchers", count(o.Watchers)),
			unit: seconds, op: "write", grpcFloor: true, run: runLatency},
		{name: "burst", title: fmt.Sprintf("A burst of %s changes to %s watchers, in versions delivered", count(o.Burst), count(o.Watchers)),
			unit: perSecond, op: "version", isRate: true, grpcFloor: true, run: runBurst, goals: []goal{{SystemCurator, 0.8, SystemFloor}}},
		{name: "sync", title: fmt.Sprintf("%s watchers syncing at once", count(o.Syncers)),
			unit: seconds, op: "node", grpcFloor: true, run: runSync},
		{name: "list", title: "List by a selector that matches 1%",
			unit: seconds, op: "list", run: runList},
		{name: "memory", title: fmt.Sprintf("Server memory (RSS), etcd included, with %s watchers", count(o.Watchers)),
			unit: mebibytes, run: runMemory},
	}
}

// runOrder measures memory before the heavy rows, so that it does not depend on which of them are chosen. Writes
// come last, since each system does a different number of them. The gRPC floor can sync only before any change.
var runOrder = []string{"memory", "list", "sync", "latency", "burst", "single", "hot", "writes", "streams", "pipeline"}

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

func runStreams(ctx context.Context, t *target, r row) (*result, error) {
	return t.onStreams().measureRate(ctx, r.name, t.Writers, t.writeApart)
}

func runPipeline(ctx context.Context, t *target, r row) (got *result, err error) {
	got, err = t.onStreams().measureWith(ctx, r, 1, func(clients []conn, s size) (sample, error) {
		return repeatFor(ctx, t.InFlight, s.time(t.Duration), t.writeApart(slices.Repeat(clients, t.InFlight)))
	})
	if err != nil {
		return nil, err
	}
	return got, t.verify(ctx)
}

// onStreams returns the target with clients that write on streams.
func (t *target) onStreams() *target {
	streaming := *t
	streaming.dial = func(ctx context.Context, i int) (conn, error) {
		c, err := t.dial(ctx, i)
		if err != nil {
			return nil, err
		}
		return c.(streamer).onStream(context.WithoutCancel(ctx)) // closing the connection ends it
	}
	return &streaming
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
