package consensus_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// BenchmarkFailover times from a fault on the leader to the next leader's first term.
func BenchmarkFailover(b *testing.B) {
	restart := func(c *cluster, m *member) { c.start(m) }
	for name, tt := range map[string]struct{ fault, repair func(*cluster, *member) }{
		"stop":      {func(c *cluster, m *member) { check(c.t, m.Close()) }, restart},
		"crash":     {func(_ *cluster, m *member) { m.Crash() }, restart},
		"partition": {func(c *cluster, m *member) { c.net.Isolate(m.address()) }, func(c *cluster, m *member) { c.net.Heal(m.address()) }},
	} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b, 3)
			leader, _ := c.elect()
			var worst time.Duration
			for b.Loop() {
				old, start := leader, time.Now()
				tt.fault(c, old)
				leader, _ = c.elect(old)
				worst = max(worst, time.Since(start))
				b.StopTimer()
				tt.repair(c, old)
				check(b, old.WaitVoter(patient(b)))
				b.StartTimer()
			}
			b.ReportMetric(worst.Seconds(), "worst-s")
		})
	}
}

// BenchmarkRestart times a lone member from its stop to its next term.
func BenchmarkRestart(b *testing.B) {
	c := newCluster(b, 1)
	for b.Loop() {
		check(b, c.members[0].Close())
		c.start(c.members[0])
		c.elect()
	}
}

// BenchmarkSteadyWrites commits 15,000 keys a second, in batches of 100 KB, with upkeep running. Give it half a
// minute to show where the heap and the database level off.
func BenchmarkSteadyWrites(b *testing.B) {
	const keys, batch, perSecond = 10_000, 200, 15_000
	m := newCluster(b, 1).members[0]
	background(b, m.Maintain)
	value := strings.Repeat("x", 480)
	written := 0
	for b.Loop() {
		time.Sleep(time.Duration(written)*time.Second/perSecond - b.Elapsed())
		ops := make([]clientv3.Op, batch)
		for i := range ops {
			ops[i] = clientv3.OpPut(fmt.Sprint(m.Prefix, "node/", written%keys), value)
			written++
		}
		_, err := m.Client.Txn(b.Context()).Then(ops...).Commit()
		check(b, err)
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	size, err := m.DatabaseBytes(b.Context())
	check(b, err)
	b.ReportMetric(float64(written)/b.Elapsed().Seconds(), "keys/s")
	b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
	b.ReportMetric(float64(size)/1e6, "db-MB")
}
