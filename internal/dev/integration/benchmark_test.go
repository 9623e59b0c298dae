package integration

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nodecurator/nodecurator/curator/curatortest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// These run client and server in one process, for profiling. curator-bench gives the published figures.

const benchFleet = 10_000

func benchCluster(b *testing.B) *curatortest.Cluster {
	c := curatortest.New(b)
	expect(b, c.Admin(), "n", benchFleet, func(i int) []*v1.Label {
		return append(numbered(9, "value"), pairs("rack", fmt.Sprint(i%100))...)
	})
	b.ReportAllocs()
	return c
}

func BenchmarkLabelWrites(b *testing.B) {
	c := benchCluster(b)
	var value atomic.Int64
	for _, writers := range []int{1, 64} {
		var clients []v1.ManagementServiceClient
		for range writers {
			conn := c.Dial(c.AdminConfig())
			get(b, conn, "n-0")
			clients = append(clients, conn.Management())
		}
		b.Run(fmt.Sprint("writers=", writers), func(b *testing.B) {
			var wg sync.WaitGroup
			last := value.Load() + int64(b.N)
			for _, m := range clients {
				wg.Go(func() {
					for i := value.Add(1); i <= last; i = value.Add(1) {
						reply, err := m.SetNodeLabels(b.Context(), &v1.SetNodeLabelsRequest{Id: fmt.Sprint("n-", i%benchFleet), Upsert: pairs("k0", fmt.Sprint(i))})
						if !reply.GetChanged() {
							b.Errorf("nothing changed: %v", err)
							return
						}
					}
				})
			}
			wg.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
		})
	}
}

// BenchmarkFanOut times one write until the last of 1,000 watchers has it.
func BenchmarkFanOut(b *testing.B) {
	const watchers = 1000
	c := curatortest.New(b)
	var received sync.WaitGroup
	received.Add(watchers)
	for range watchers {
		stream := is(c.Dial(c.AdminConfig()).Curator().Watch(b.Context(), watchAll)).ok(b)
		go func() {
			for is(stream.Recv()).err == nil {
				received.Done()
			}
		}()
	}
	received.Wait()
	for i := 0; b.Loop(); i++ {
		received.Add(watchers)
		label(b, c.Admin(), "curatord-1", "i", fmt.Sprint(i))
		received.Wait()
	}
}

func BenchmarkListOnePercent(b *testing.B) {
	c := benchCluster(b)
	for b.Loop() {
		if nodes := is(c.Admin().ListNodes(b.Context(), &v1.ListNodesRequest{Selector: "rack=7"})).ok(b); len(nodes) != benchFleet/100 {
			b.Fatalf("%d nodes match", len(nodes))
		}
	}
}
