package inventory_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/tools/inventory"
	"github.com/nodecurator/nodecurator/internal/tools/inventory/listing"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// cluster is a real one, whose imports can be made to fail.
type cluster struct {
	*client.Client
	beforeImport func() error
}

func (c cluster) ImportMachines(ctx context.Context, req *curatorv1.ImportMachinesRequest) (*curatorv1.ImportMachinesResponse, error) {
	if c.beforeImport != nil {
		if err := c.beforeImport(); err != nil {
			return nil, err
		}
	}
	return c.Management().ImportMachines(ctx, req)
}

func (c cluster) PruneMachines(ctx context.Context, req *curatorv1.PruneMachinesRequest) (*curatorv1.PruneMachinesResponse, error) {
	return c.Management().PruneMachines(ctx, req)
}

// sheet lists the machines PREFIX-from up to, but without, PREFIX-to.
func sheet(prefix string, from, to int, labels string) string {
	var text strings.Builder
	text.WriteString("name,id,ip,cpu,memory,labels\n")
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "%s-%d,asset-%[2]d,10.%d.%d.%d,32,128Gi,%s\n", prefix, i, i>>16, i>>8&255, i&255, labels)
	}
	return text.String()
}

func prepare(t testing.TB, c cluster, text string, opts inventory.Options) *inventory.Job {
	t.Helper()
	l, err := listing.Read(t.Context(), strings.NewReader(text), listing.Options{})
	if err != nil {
		t.Fatal(err)
	}
	job, err := inventory.Prepare(t.Context(), c, l, opts)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

func apply(t testing.TB, c cluster, text string, opts inventory.Options) (inventory.Summary, error) {
	t.Helper()
	report, err := prepare(t, c, text, opts).Apply(t.Context())
	return report.Summary, err
}

func mustApply(t testing.TB, c cluster, text string, opts inventory.Options, want inventory.Summary) {
	t.Helper()
	if got, err := apply(t, c, text, opts); err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestApply(t *testing.T) {
	c := cluster{Client: curatortest.New(t).Admin()}

	t.Run("an interrupted one prunes nothing, and the next finishes it", func(t *testing.T) {
		opts := inventory.Options{Source: "long", Prune: true, MaxPrune: new(5000)}
		mustApply(t, c, sheet("long", 0, 1, ""), opts, inventory.Summary{Create: 1})

		var calls atomic.Int32
		errCut := errors.New("cut off")
		flaky := cluster{c.Client, func() error {
			if calls.Add(1) > 4 { // The fifth call starts only once another has ended.
				return errCut
			}
			return nil
		}}
		text := sheet("long", 1, 4101, "")
		first, err := apply(t, flaky, text, opts)
		if !errors.Is(err, errCut) || first.Create == 0 || first.Delete != 0 {
			t.Fatalf("got %+v, %v; want some machines created and none deleted", first, err)
		}
		second, err := apply(t, c, text, opts)
		if err != nil || second.Unchanged < first.Create || second.Create+second.Unchanged != 4100 || second.Delete != 1 {
			t.Fatalf("after %+v came %+v, %v", first, second, err)
		}
		mustApply(t, c, text, opts, inventory.Summary{Unchanged: 4100})
		mustApply(t, c, sheet("long", 1, 3000, ""), opts, inventory.Summary{Unchanged: 2999, Delete: 1101})
	})

	t.Run("a held node is only marked, even if its hold goes after the plan", func(t *testing.T) {
		ctx, opts := t.Context(), inventory.Options{Source: "held", Prune: true, MaxPrune: new(3)}
		mustApply(t, c, sheet("held", 0, 4, ""), opts, inventory.Summary{Create: 4})
		for _, name := range []string{"held-2", "held-3"} {
			if _, err := c.Management().HoldNode(ctx, &curatorv1.HoldNodeRequest{Id: name, Hold: &curatorv1.Hold{Name: "backup"}}); err != nil {
				t.Fatal(err)
			}
		}
		text, want := sheet("held", 0, 1, ""), inventory.Summary{Unchanged: 1, Delete: 1, MarkMissing: 2}
		job := prepare(t, c, text, opts)
		if plan, err := job.Plan(ctx); err != nil || plan.Summary != want || job.Deletions() != 1 {
			t.Fatalf("the plan is %+v, %v; want %+v", plan, err, want)
		}
		if _, err := c.Management().ReleaseNode(ctx, &curatorv1.ReleaseNodeRequest{Id: "held-3", Hold: "backup"}); err != nil {
			t.Fatal(err)
		}
		if report, err := job.Apply(ctx); err != nil || report.Summary != want {
			t.Fatalf("got %+v, %v; want %+v", report.Summary, err, want)
		}
		want = inventory.Summary{Unchanged: 1, Delete: 1}
		if plan, err := prepare(t, c, text, opts).Plan(ctx); err != nil || plan.Summary != want {
			t.Fatalf("the next plan is %+v, %v; want %+v", plan, err, want)
		}
	})

	t.Run("the largest machines fit into calls, and so does their undoing", func(t *testing.T) {
		var labels []string
		for i := range 128 {
			labels = append(labels, fmt.Sprintf("%063d=%063[1]d", i))
		}
		opts := inventory.Options{Source: "wide"}
		mustApply(t, c, sheet("wide", 0, 300, strings.Join(labels, "|")), opts, inventory.Summary{Create: 300})
		mustApply(t, c, sheet("wide", 0, 300, ""), opts, inventory.Summary{Update: 300})
	})
}

// BenchmarkApply imports a spreadsheet into an empty cluster of one member.
func BenchmarkApply(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			text := sheet("node", 0, n, "env=prod|rack=r7|tier=web")
			for b.Loop() {
				b.StopTimer()
				running := curatortest.New(b)
				c := cluster{Client: running.Admin()}
				b.StartTimer()
				mustApply(b, c, text, inventory.Options{Source: "default"}, inventory.Summary{Create: n})
				b.StopTimer()
				running.Leader().Stop()
				b.StartTimer()
			}
		})
	}
}
