// Package load tells a member when it is itself too busy to keep up, so that it does not blame others for their
// silence: not its peers for a lost quorum, nor nodes for missed heartbeats.
package load

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	sampleInterval = 100 * time.Millisecond
	// With overloadedBacklog goroutines waiting for each processor, every step of a call takes tens of milliseconds.
	overloadedBacklog = 200
	// maxExtension is the most that an overload adds to a time-out, since a real outage can come during one.
	maxExtension = 30 * time.Second
)

// Backlog returns how many goroutines wait for each processor.
func Backlog() int {
	sample := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64()) / runtime.GOMAXPROCS(0)
}

// Meter adds up the time in which this process was overloaded, or did not run at all. One that is nil or does not run
// measures none.
type Meter struct {
	mu sync.Mutex
	// sampled is zero unless the meter runs.
	sampled time.Time
	lost    time.Duration
}

// Run measures with a function such as [Backlog], until ctx ends.
func (m *Meter) Run(ctx context.Context, backlog func() int) {
	m.sample(time.Now(), false)
	defer m.sample(time.Time{}, false)
	for wait.Sleep(ctx, sampleInterval) {
		m.sample(time.Now(), backlog() >= overloadedBacklog)
	}
}

func (m *Meter) sample(now time.Time, overloaded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if overloaded {
		m.lost += now.Sub(m.sampled)
	} else {
		m.lost += m.overdue()
	}
	m.sampled = now
}

// overdue is how late the next sample is, beyond ordinary jitter.
func (m *Meter) overdue() time.Duration {
	if m.sampled.IsZero() {
		return 0
	}
	return max(0, time.Since(m.sampled)-2*sampleInterval)
}

func (m *Meter) total() time.Duration {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// After a freeze, other timers may fire before the next sample.
	return m.lost + m.overdue()
}

// Stopwatch measures the time in which the process was able to listen.
type Stopwatch struct {
	meter      *Meter
	started    time.Time
	lostBefore time.Duration
}

// Start returns a stopwatch that starts now.
func (m *Meter) Start() Stopwatch {
	return Stopwatch{meter: m, started: time.Now(), lostBefore: m.total()}
}

// Lost returns how much of the time since the start was lost to overload.
func (s Stopwatch) Lost() time.Duration { return s.meter.total() - s.lostBefore }

// Total returns all the time since the start.
func (s Stopwatch) Total() time.Duration { return time.Since(s.started) }

// Elapsed returns the time since the start, less up to half a minute of overload.
func (s Stopwatch) Elapsed() time.Duration {
	return s.Total() - min(s.Lost(), maxExtension)
}

// WithTimeout is [context.WithTimeout] by a [Stopwatch]. The context has no deadline, and its cause says that it expired.
func (m *Meter) WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	watch := m.Start()
	var check func()
	check = func() {
		if left := d - watch.Elapsed(); left > 0 && ctx.Err() == nil {
			time.AfterFunc(max(left, sampleInterval), check)
			return
		}
		cancel(context.DeadlineExceeded)
	}
	first := time.AfterFunc(d, check)
	return ctx, func() {
		first.Stop()
		cancel(nil)
	}
}
