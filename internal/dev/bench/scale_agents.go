package bench

import (
	"bytes"
	"context"
	"os"
	"time"
)

// agentsResult is how a fleet of live agents fared on one member.
type agentsResult struct {
	*liveFleet
	rest      atRest
	recovered time.Duration
	// These count the nodes that were ever reported timed out, before the crash and after it.
	timedOutBefore, timedOutAfter int
	// recovering has the operator's calls after the crash, which begin when the server is ready.
	recovering operatorCalls
	// lostTerms counts the times that the member logged the loss of its quorum or its term.
	lostTerms int
}

func (o *ScaleOptions) runAgents(ctx context.Context, p *page) error {
	if err := checkOpenFiles(o.Agents, "--agents"); err != nil {
		return err
	}
	var floor agentsFloor
	var half time.Duration
	var r agentsResult
	limit := patience + 20*o.Heartbeat + 2*o.Rest
	with := func(name, folders string, n int, use func(context.Context, *liveFleet) error) error {
		plan := fleetPlan{members: 1, agents: n, heartbeat: o.Heartbeat, wave: n, host: childAgents, folders: folders, visited: true}
		return o.withSite(ctx, name, limit, func(ctx context.Context, s *site) error { return o.withAgents(ctx, s, plan, use) })
	}
	measureFloor := func() error {
		return o.withSite(ctx, "floor", limit, func(ctx context.Context, s *site) error { return floor.measure(ctx, s, o) })
	}
	err := measureFloor()
	if err == nil {
		err = o.withAgentFolders(func(folders string) error {
			err := with("half", folders, max(1, o.Agents/2), func(_ context.Context, l *liveFleet) error {
				half = l.enrolled
				return nil
			})
			if err != nil {
				return err
			}
			return with("agents", folders, o.Agents, func(ctx context.Context, l *liveFleet) error {
				r.liveFleet, r.rest.empty = l, l.empty
				return r.measure(ctx, o)
			})
		})
	}
	if err == nil {
		err = measureFloor() // again, since a machine's speed drifts within minutes
	}
	if err != nil {
		return err
	}
	connected := median(floor.connected)
	p.textf("### Live agents\n\n%s agents, each with its own connection and folder, start at once. The floor is as many paced connections "+
		"to bare gRPC, with one call each and then a stream of heartbeats. Its time is the mean of one run before and one after. The agents send a heartbeat every %v, and use %s cores of the same machine at rest. "+
		"The server then has %s (%s anonymous).",
		count(o.Agents), o.Heartbeat, figure(r.rest.agentsCPU), mebibytes(r.rest.full.Resident), mebibytes(r.rest.full.Anonymous))
	p.targets()
	within := func(what string, u unit, got, times, of float64) {
		p.target(what, got <= times*of, "%s, which is %s times %s", u(got), figure(got/of), u(of))
	}
	within("All HEALTHY within 5 times the floor", seconds, r.enrolled.Seconds(), 5, connected)
	within("And within 2.5 times the time of half as many", seconds, r.enrolled.Seconds(), 2.5, half.Seconds())
	within("The server's CPU at rest within 1.25 times the floor", cores, r.rest.serverCPU, 1.25, floor.serverCPU)
	within("Its memory for each agent within 1.4 times the floor", kibibytes, r.rest.perAgent(o.Agents), 1.4, floor.perAgent(o.Agents))
	within("All HEALTHY again within 2 times the floor of `kill -9`", seconds, r.recovered.Seconds(), 2, connected)
	p.target("None reported timed out", r.timedOutBefore+r.timedOutAfter == 0, "%d before the kill, %d after", r.timedOutBefore, r.timedOutAfter)
	p.target("No quorum or term lost", r.lostTerms == 0, "%d", r.lostTerms)
	r.enrolling.report(p, "while they enrol")
	r.recovering.report(p, "once the server is ready again")
	return nil
}

// measure goes on from the enrolment to a rest and a crash.
func (r *agentsResult) measure(ctx context.Context, o *ScaleOptions) error {
	if err := r.rest.measure(ctx, r.site, o.Rest, r.hosts); err != nil {
		return err
	}
	err := r.withClients(ctx, 1, func(operator []conn) error {
		if err := r.list(ctx, operator[0], "", 1); err != nil {
			return err
		}
		r.timedOutBefore = r.health.startOver()
		return r.recover(ctx, operator[0], 3*o.Heartbeat)
	})
	if err != nil {
		return err
	}
	r.timedOutAfter = r.health.startOver()
	log, err := os.ReadFile(r.path(r.members[0].name + ".log"))
	if err != nil {
		return err
	}
	r.lostTerms = bytes.Count(log, []byte("has lost its quorum")) + bytes.Count(log, []byte("term as leader has ended"))
	return r.verify(ctx)
}

// recover crashes the server. An operator reads and writes in turn until a time-out after all are HEALTHY again, by
// when any agent that was lost on the way has been reported.
func (r *agentsResult) recover(ctx context.Context, operator conn, timeout time.Duration) error {
	c, crashed := r.cluster, time.Now()
	if err := c.crash(); err != nil {
		return err
	}
	if err := c.members[0].awaitReady(ctx); err != nil {
		return err
	}
	return c.profile("recover", func() error {
		return r.recovering.makeUntil(ctx, func(i int) error {
			switch node := i % len(c.fleet.names); i % 3 {
			case 0:
				return c.read(ctx, operator, node)
			case 1:
				return c.write(ctx, operator, node)
			}
			return c.visit(ctx)
		}, func() bool {
			if at, ok := r.health.reached(len(c.fleet.names)); ok && r.recovered == 0 {
				r.recovered = at.Sub(crashed)
				c.logf("agents: all HEALTHY again after %s", elapsed(r.recovered))
			}
			return r.recovered > 0 && time.Since(crashed) >= r.recovered+timeout
		})
	})
}
