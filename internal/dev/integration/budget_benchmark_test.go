package integration

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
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

// BenchmarkBudget has a budget with a group for each rack over 100,000 nodes in service. It shuffles the cases that
// it compares, so that neither the machine's drift nor periodic work, such as garbage collection, favours one. The case
// without a budget runs twice, and the difference is the noise.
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
		var without, again, idle, busy int64
		drop := func() { is(m.DeleteBudget(ctx, &v1.DeleteBudgetRequest{Name: "racks"})).ok(b) }
		cases := []func(){
			func() { without += writeLabels(b, m, &value) },
			func() { again += writeLabels(b, m, &value) },
			func() {
				set()
				idle += writeLabels(b, m, &value)
				drop()
			},
			func() {
				set()
				start("n-0")
				start("n-2")
				awaitTurn("n-0")
				busy += writeLabels(b, m, &value)
				end("n-2")
				end("n-0")
				drop()
			},
		}
		order := rand.New(rand.NewPCG(1, 2))
		for b.Loop() {
			for _, i := range order.Perm(len(cases)) {
				cases[i]()
			}
		}
		base := float64(without+again) / 2
		b.ReportMetric(base/float64(b.N), "writes/s-without")
		b.ReportMetric(100*math.Abs(float64(without-again))/base, "%-noise")
		b.ReportMetric(100-100*float64(idle)/base, "%-cost")
		b.ReportMetric(100-100*float64(busy)/base, "%-cost-while-one-waits")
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
