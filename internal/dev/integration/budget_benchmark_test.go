package integration

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const budgetFleet, budgetRack = 100_000, 40

// enrolAll makes UP nodes that each send one heartbeat, which the cluster's time-out must outlast.
func enrolAll(b *testing.B, c *curatortest.Cluster) {
	token := c.Ticket(nil)
	var all errgroup.Group
	all.SetLimit(64)
	for i := range budgetFleet {
		all.Go(func() error {
			conn, err := client.Dial(withKey(c.AdminConfig(), identity.NewKey()))
			if err != nil {
				return err
			}
			defer conn.Close()
			api, labels := conn.Curator(), append(numbered(8, "value"), pairs("site", fmt.Sprint(i%2), "rack", fmt.Sprint(i/budgetRack))...)
			if _, err = api.Register(b.Context(), &v1.RegisterRequest{Name: fmt.Sprint("n-", i), Ticket: token, Labels: labels}); err == nil {
				_, err = api.Commit(b.Context(), &v1.CommitRequest{})
			}
			if err == nil {
				_, err = api.Heartbeat(b.Context(), &v1.HeartbeatRequest{})
			}
			return err
		})
	}
	must(b, all.Wait())
}

// writeLabels returns how many writes 64 writers make in a second.
func writeLabels(b *testing.B, m v1.ManagementServiceClient, value *atomic.Int64) int64 {
	ctx, cancel := context.WithTimeout(b.Context(), time.Second)
	defer cancel()
	var writers sync.WaitGroup
	first := value.Load()
	for range 64 {
		writers.Go(func() {
			for ctx.Err() == nil {
				i := value.Add(1)
				if _, err := m.SetNodeLabels(b.Context(), &v1.SetNodeLabelsRequest{Id: fmt.Sprint("n-", i%budgetFleet), Upsert: pairs("k0", fmt.Sprint(i))}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	writers.Wait()
	return value.Load() - first
}

// BenchmarkBudget has a budget with a group for each rack over 100,000 nodes in service. It takes turns between the
// cases that it compares, so that the machine's own drift cancels out.
func BenchmarkBudget(b *testing.B) {
	c := curatortest.New(b, curatortest.WithHeartbeat(time.Minute, time.Hour))
	enrolAll(b, c)
	m, ctx := c.Admin().Management(), b.Context()
	set := func() {
		is(m.SetBudget(ctx, &v1.SetBudgetRequest{Budget: &v1.Budget{Name: "racks", Per: []string{"site", "rack"}, MaxOut: atMost(1)}})).ok(b)
	}
	start := func(name string) { is(m.StartMaintenance(ctx, &v1.StartMaintenanceRequest{Id: name})).ok(b) }
	end := func(name string) { is(m.EndMaintenance(ctx, &v1.EndMaintenanceRequest{Id: name})).ok(b) }
	awaitTurn := func(name string) {
		for !nodeview.OutForMaintenance(get(b, c.Admin(), name)) {
			time.Sleep(2 * time.Millisecond)
		}
	}

	b.Run("writes", func(b *testing.B) {
		var value atomic.Int64
		var without, idle, busy int64
		for b.Loop() {
			without += writeLabels(b, m, &value)
			set()
			idle += writeLabels(b, m, &value)
			start("n-0")
			start("n-2")
			awaitTurn("n-0")
			busy += writeLabels(b, m, &value)
			end("n-2")
			end("n-0")
			is(m.DeleteBudget(ctx, &v1.DeleteBudgetRequest{Name: "racks"})).ok(b)
		}
		b.ReportMetric(float64(without)/float64(b.N), "writes/s-without")
		b.ReportMetric(100-100*float64(idle)/float64(without), "%-cost")
		b.ReportMetric(100-100*float64(busy)/float64(without), "%-cost-while-one-waits")
	})

	b.Run("next", func(b *testing.B) {
		set()
		out, next := "n-0", "n-2"
		start(out)
		var total, worst time.Duration
		for b.Loop() {
			start(next)
			awaitTurn(out)
			if nodeview.OutForMaintenance(get(b, c.Admin(), next)) {
				b.Fatal("two nodes of one rack are out")
			}
			began := time.Now()
			end(out)
			awaitTurn(next)
			total, worst = total+time.Since(began), max(worst, time.Since(began))
			out, next = next, out
		}
		b.ReportMetric(total.Seconds()/float64(b.N), "s-mean")
		b.ReportMetric(worst.Seconds(), "s-worst")
	})
}
