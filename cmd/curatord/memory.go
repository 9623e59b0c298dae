package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minGarbage is as much garbage as a heap of 200 MiB can afford in a process of 500 MiB that also maps etcd's database.
const minGarbage = 110 << 20

// gcPercent says how much the heap may grow between collections. A collection takes time for the part of the heap that
// has pointers, so an ordinary heap may double as usual. One that is mostly long labels and raft's log is cheap to
// collect, and grows by as little as half.
func gcPercent(live, withPointers uint64) int {
	garbage := min(live, max(minGarbage, 2*withPointers, live/2))
	if garbage == live {
		return 100
	}
	return int(20*garbage/live) * 5 //nolint:gosec // at most 100
}

// paceCollector applies gcPercent after each collection from now on, unless the operator has tuned the collector.
func paceCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		adjustCollector(100)
	}
}

// adjustCollector must run just after a collection, since the second figure also counts all that was allocated since.
func adjustCollector(current int) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	percent := gcPercent(heap[0].Value.Uint64(), heap[1].Value.Uint64())
	if percent != current { // setting it stops the world
		debug.SetGCPercent(percent)
	}
	// The next collection frees this object. Without a pointer in it, it could share its memory with a live one.
	runtime.AddCleanup(new(*byte), adjustCollector, percent)
}
