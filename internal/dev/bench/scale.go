package bench

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ScaleOptions add what only [Scale] needs.
type ScaleOptions struct {
	Options
	// Fleets have 10 labels a node, and WideFleets as many as fit. Sizes ascend, and are at least Writers.
	Fleets, WideFleets []int
	Agents             int
	// AgentDir, if set, takes the place of Dir for the agents' state folders.
	AgentDir string
	// Heartbeat is the agents' interval. Their time-out is three times that.
	Heartbeat time.Duration
	// Rest is how long a fleet that only sends heartbeats is measured.
	Rest time.Duration
	// The failover has agents of its own.
	FailoverAgents    int
	FailoverHeartbeat time.Duration
	// Stalled watchers never read while StalledWrites are made.
	Stalled, StalledWrites int
	Soak                   time.Duration
}

var scenarios = []struct {
	name string
	run  func(*ScaleOptions, context.Context, *page) error
}{
	{"fleets", (*ScaleOptions).runFleets},
	{"agents", (*ScaleOptions).runAgents},
	{"failover", (*ScaleOptions).runFailover},
	{"stalled", (*ScaleOptions).runStalled},
	{"overload", (*ScaleOptions).runOverload},
	{"soak", (*ScaleOptions).runSoak},
}

// Scenarios returns the names that [Options.Only] takes for [Scale].
func Scenarios() (names []string) {
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	return names
}

// Scale runs each scenario on a new cluster, and prints tables. If one fails, it goes on with the rest.
func Scale(ctx context.Context, o ScaleOptions) error {
	spareCollector()
	p, began := new(page), time.Now()
	var failures error
	for _, s := range scenarios {
		if o.wants(s.name) && ctx.Err() == nil {
			o.logf("%s: starting", s.name)
			failures = errors.Join(failures, s.run(&o, ctx, p))
		}
	}
	return errors.Join(failures, o.print(began, p))
}

// targets starts a table for [page.target].
func (p *page) targets() { p.table("Target", "Measured", "Verdict") }

func (p *page) target(what string, met bool, measured string, args ...any) {
	p.row(what, fmt.Sprintf(measured, args...), verdict(met))
}

func percent(part, whole float64) string { return figure(100*part/whole) + "%" }

func elapsed(d time.Duration) string { return seconds(d.Seconds()) }
