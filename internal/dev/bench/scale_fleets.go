package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// fleetResult is what one size of fleet costs.
type fleetResult struct {
	nodes, labels          int
	imported               time.Duration
	reads, writes, restart *result
}

func (o *ScaleOptions) runFleets(ctx context.Context, p *page) error {
	p.textf("### Fleets\n\n%d clients read or write nodes at random. Memory is read after the import and the writes. "+
		"A restart runs from `kill -9` to the first read. Rates and restarts are medians of %d runs.", o.Writers, o.Runs)
	p.table("Nodes", "Labels", "Import", "Writes", "Reads", "Restart", "RSS", "Anonymous", "Highest RSS")
	var usual []fleetResult
	for i, sizes := range [][]int{o.Fleets, o.WideFleets} {
		for _, nodes := range sizes {
			f := newFleet(nodes, i == 1)
			r := fleetResult{nodes: nodes, labels: f.labels}
			err := o.withSite(ctx, fmt.Sprintf("fleet-%dx%d", nodes, f.labels), 3*o.stepLimit(), func(ctx context.Context, s *site) error {
				return r.measure(ctx, s, f)
			})
			if err != nil {
				return err
			}
			labels, used := count(f.labels), r.writes.after
			if f.wide {
				labels += " of full length"
			} else {
				usual = append(usual, r)
			}
			p.row(count(nodes), labels, elapsed(r.imported), perSecond(r.writes.median()), perSecond(r.reads.median()),
				seconds(r.restart.median()), mebibytes(used.Resident), mebibytes(used.Anonymous), mebibytes(r.peak()))
		}
	}
	if len(usual) > 1 {
		judgeFleets(p, usual[len(usual)-2], usual[len(usual)-1])
	}
	return nil
}

func (r *fleetResult) peak() float64 { return max(r.writes.after.Peak, r.restart.after.Peak) }

func judgeFleets(p *page, small, large fleetResult) {
	at := count(large.nodes) + " nodes"
	p.targets()
	p.target(at+" in under 1 GiB", large.peak() < 1<<30, "%s at most", mebibytes(large.peak()))
	p.target("Serving within 5 s of a restart", large.restart.median() <= 5, "%s", seconds(large.restart.median()))
	keeps := func(what string, small, large *result, nodes int) {
		p.target(fmt.Sprintf("%s within 20%% of those at %s nodes", what, count(nodes)),
			large.median() >= 0.8*small.median(), "%s", percent(large.median(), small.median()))
	}
	keeps("Writes", small.writes, large.writes, small.nodes)
	keeps("Reads", small.reads, large.reads, small.nodes)
	growth := float64(large.nodes) / float64(small.nodes)
	importing, restart, memory := float64(large.imported)/float64(small.imported), large.restart.median()/small.restart.median(), large.peak()/small.peak()
	p.target(fmt.Sprintf("No cost grows more than the fleet's %s, give or take 20%%", times(growth)), max(importing, restart, memory) <= 1.2*growth,
		"import %s, restart %s, memory %s", times(importing), times(restart), times(memory))
}

func (r *fleetResult) measure(ctx context.Context, s *site, f *fleet) error {
	c, err := startCluster(ctx, s, f, 1, false)
	if err != nil {
		return err
	}
	err = s.profile("import", func() error {
		began := time.Now()
		defer func() { r.imported = time.Since(began) }()
		return c.load(ctx)
	})
	if err != nil {
		return err
	}
	r.reads, err = c.measureRate(ctx, "reads", s.Writers, func(clients []conn) func(context.Context, int) error {
		return func(ctx context.Context, i int) error { return c.read(ctx, clients[i], rand.N(r.nodes)) }
	})
	if err != nil {
		return err
	}
	if r.writes, err = c.measureRate(ctx, "writes", s.Writers, c.writeApart); err != nil {
		return err
	}

	r.restart = new(result)
	for run := range s.Runs {
		took, err := c.restart(ctx)
		if err != nil {
			return err
		}
		s.logf("%s: restart, run %d: %s", s.name, run+1, elapsed(took))
		r.restart.values = append(r.restart.values, took.Seconds())
	}
	if r.restart.after, err = s.usage(); err != nil {
		return err
	}
	return c.verify(ctx)
}

// read gets one node, and checks it.
func (c *cluster) read(ctx context.Context, from conn, node int) error {
	reader := from.(*curatorConn)
	reply, err := reader.management.GetNode(ctx, &curatorv1.GetNodeRequest{Id: c.fleet.names[node]})
	if err != nil {
		return err
	}
	return c.fleet.check(node, reader.record(reply.GetNode()))
}

// crash kills the only member, and starts it again at once.
func (c *cluster) crash() error {
	c.members[0].process.Kill()
	return c.start(c.members[0])
}

// restart returns the time from a crash to the first read. It polls, so that no client's back-off counts.
func (c *cluster) restart(ctx context.Context) (took time.Duration, err error) {
	began := time.Now()
	if err := c.crash(); err != nil {
		return 0, err
	}
	if err := c.members[0].awaitReady(ctx); err != nil {
		return 0, err
	}
	err = c.withClients(ctx, 1, func(clients []conn) error { return c.read(ctx, clients[0], len(c.fleet.names)-1) })
	return time.Since(began), err
}
