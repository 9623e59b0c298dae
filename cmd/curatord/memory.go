package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/nodecurator/nodecurator/internal/wait"
)

// garbageStep is as much garbage as a heap of 200 MiB can afford in a process of 500 MiB that also maps etcd's database.
const garbageStep = 110 << 20

// gcPercent lets a heap below garbageStep double between collections, as is usual. A larger one gets garbageStep, or its
// own size less that. So the percentage is never below 50, and returns towards 100 for a large fleet, where a fixed
// limit on memory would make the collector run without pause.
func gcPercent(liveHeap uint64) int {
	if liveHeap <= garbageStep {
		return 100
	}
	return int(100 * max(garbageStep, liveHeap-garbageStep) / liveHeap) //nolint:gosec // at most 100
}

// paceCollector applies gcPercent until ctx ends, unless the operator has tuned the collector.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for current := 100; wait.Sleep(ctx, 250*time.Millisecond); {
		metrics.Read(live)
		if percent := gcPercent(live[0].Value.Uint64()); percent != current { // setting it stops the world
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}
