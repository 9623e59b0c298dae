package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// minGarbage is as much garbage as a heap of 200 MiB can afford in a process of 500 MiB that also maps etcd's database.
	minGarbage = 90 << 20
	// A heap of at least largeHeap is calm while it takes calmSeconds or more to grow by calmPercent.
	largeHeap   = 64 << 20
	calmPercent = 30
	calmSeconds = 30
	// busyRate is the bytes a second from which a small heap is collected many times a second.
	busyRate = 64 << 20
)

// activity is how fast the process makes garbage.
type activity int

const (
	usual activity = iota
	calm
	busy
)

// heap is the process's memory after a collection, in bytes. What has pointers includes the goroutines' stacks.
type heap struct{ live, withPointers uint64 }

func activityOf(h heap, bytesPerSecond uint64) activity {
	switch {
	case bytesPerSecond >= busyRate:
		return busy
	case h.live >= largeHeap && bytesPerSecond*calmSeconds <= h.live*calmPercent/100:
		return calm
	}
	return usual
}

// gcPercent says how much the heap may grow between collections. A collection takes time for the part of the heap that
// has pointers, so an ordinary heap may double as usual. One that is mostly long labels and raft's log is cheap to
// collect, and grows by as little as half. A calm one is seldom collected anyway, and a small busy one gets more room.
func gcPercent(h heap, a activity) int {
	garbage := min(h.live, max(minGarbage, h.withPointers*3/2, h.live/2))
	switch {
	case a == calm:
		return calmPercent
	case a == busy && h.live > 0:
		garbage = max(garbage, min(minGarbage, 4*h.live))
	case garbage == h.live:
		return 100
	}
	return int(20*garbage/h.live) * 5 //nolint:gosec // at most 400
}

// pacer keeps the collector at [gcPercent].
type pacer struct {
	mu       sync.Mutex
	heap     heap
	activity activity
	percent  int
}

// paceCollector runs a pacer until it is stopped, unless the operator has tuned the collector.
func paceCollector() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		p := &pacer{percent: 100}
		p.afterCollection()
		running.Go(func() { p.followActivity(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// afterCollection must run just after one, since the second figure also counts all that was allocated since.
func (p *pacer) afterCollection() {
	p.update(func() {
		p.heap = heap{live: readMetric("/gc/heap/live:bytes"), withPointers: readMetric("/gc/scan/total:bytes")}
	})
	// The next collection frees this object. Without a pointer in it, it could share its memory with a live one.
	runtime.AddCleanup(new(*byte), (*pacer).afterCollection, p)
}

// followActivity measures the activity each second. It counts as usual unless two measurements in a row agree.
func (p *pacer) followActivity(ctx context.Context) {
	allocated, last := readMetric("/gc/heap/allocs:bytes"), usual
	for wait.Sleep(ctx, time.Second) {
		before, calmedDown := allocated, false
		allocated = readMetric("/gc/heap/allocs:bytes")
		p.update(func() {
			now, was := activityOf(p.heap, allocated-before), p.activity
			p.activity = usual
			if now == last {
				p.activity = now
			}
			last, calmedDown = now, p.activity == calm && was != calm
		})
		// Go would take minutes to give back what a storm of agents has left.
		if calmedDown && readMetric("/memory/classes/heap/objects:bytes")+readMetric("/memory/classes/heap/free:bytes") > readMetric("/gc/heap/live:bytes")*3/2 {
			debug.FreeOSMemory()
		}
	}
}

func (p *pacer) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	if percent := gcPercent(p.heap, p.activity); percent != p.percent { // setting it stops the world
		p.percent = percent
		debug.SetGCPercent(percent)
	}
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
