// Package bench measures Curator: against kube-apiserver and two floors with [Compare], and alone with [Scale].
// Every server is a separate process on loopback. Every write changes a value, and a wrong result is an error.
package bench

import (
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"time"
)

// Options say what to measure. Counts and durations must be positive, unless their comment says otherwise.
type Options struct {
	// Curatord and KubeAPIServer are paths. Self is a program that passes its arguments to [Child].
	Curatord, KubeAPIServer, Self string
	// Baseline is the path of an earlier curatord, which [SystemBaseline] needs.
	Baseline string
	// Dir receives the servers' data for as long as they run.
	Dir string
	// Profile is a folder for profiles, or empty.
	Profile string
	// Command is shown with the results.
	Command       string
	Out, Progress io.Writer

	// Only names the rows or the scenarios to run.
	Only []string
	Runs int
	// Duration is the length of one run that measures a rate.
	Duration time.Duration
	// Writers and Burst are at most Nodes.
	Nodes, Writers int

	Systems []string
	// InFlight is at most Nodes.
	InFlight, HotWriters, Watchers, Syncers, Burst, Samples int
}

func (o *Options) wants(name string) bool { return slices.Contains(o.Only, name) }

func (o *Options) logf(format string, args ...any) {
	fmt.Fprintf(o.Progress, "%s %s\n", time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// ballast is never touched, so it takes no memory. It keeps collections rare while the heap is small.
var ballast []byte //nolint:unused // it only has to exist

// spareCollector makes this process collect garbage seldom, since it takes its CPU time from the servers.
func spareCollector() {
	ballast = make([]byte, 64<<20)
	debug.SetGCPercent(300)
	debug.SetMemoryLimit(6 << 30)
}
