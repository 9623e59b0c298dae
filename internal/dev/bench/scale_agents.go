package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// Each agent keeps a socket and a lock open, and a few more files while it saves.
	agentsPerProcess = 2000
	ticketFile       = "ticket"
	operatorPause    = 50 * time.Millisecond
)

// hostAgents runs the agents with the numbers "FIRST-LAST", all started at once.
func hostAgents(ctx context.Context, dir, numbers string) error {
	var first, last int
	if _, err := fmt.Sscanf(numbers, "%d-%d", &first, &last); err != nil {
		return err
	}
	spareCollector() // an agent with a process of its own would hardly ever collect
	f, n := newFleet(last+1, false), last+1-first
	return each(ctx, n, n, func(ctx context.Context, i int) error {
		name := f.names[first+i]
		return agent.Run(ctx, agent.Config{
			StateDir: filepath.Join(dir, name), TicketFile: filepath.Join(dir, ticketFile),
			Name: name, Labels: f.firstLabels(first + i), Address: "127.0.0.1",
		})
	})
}

// agentsResult is how a fleet of live agents fared.
type agentsResult struct {
	enrolled, recovered time.Duration
	// Both are in cores, at rest.
	serverCPU, agentsCPU float64
	memory               proc.Usage
	// These count the nodes that were ever reported timed out, before the crash and after it.
	timedOutBefore, timedOutAfter int
	// The operator's calls during each storm. Those after the crash begin when the server is ready.
	enrolling, recovering operatorCalls
	// lostTerms counts the times that the member logged the loss of its quorum or its term.
	lostTerms int
}

// operatorCalls has the seconds that each call took, and how many tries failed.
type operatorCalls struct {
	seconds []float64
	failed  int
}

func (o *ScaleOptions) runAgents(ctx context.Context, p *page) error {
	// Go raises the soft limit to the hard one, in the server too.
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	if need := uint64(max(o.Agents, 4*min(o.Agents, agentsPerProcess)) + 500); files.Max < need {
		return fmt.Errorf("%d agents need %d open files in a process, but the limit is %d; raise `ulimit -Hn`, or lower --agents", o.Agents, need, files.Max)
	}
	var floor time.Duration
	var half, r agentsResult
	limit := patience + 20*o.Heartbeat
	err := o.withSite(ctx, "connections", limit, func(ctx context.Context, s *site) (err error) {
		floor, err = connectionFloor(ctx, s, o.Agents)
		return err
	})
	if err == nil {
		err = o.withSite(ctx, "half", limit, func(ctx context.Context, s *site) error { return half.measure(ctx, s, o, max(1, o.Agents/2), false) })
	}
	if err == nil {
		err = o.withSite(ctx, "agents", limit, func(ctx context.Context, s *site) error { return r.measure(ctx, s, o, o.Agents, true) })
	}
	if err != nil {
		return err
	}
	p.textf("### Live agents\n\n%s agents, each with its own connection and folder, start at once. The floor, as many paced connections "+
		"to bare gRPC with one call each, takes %s. The agents send a heartbeat every %v, and use %s cores of the same machine at rest. "+
		"The server then has %s (%s anonymous).",
		count(o.Agents), elapsed(floor), o.Heartbeat, figure(r.agentsCPU), mebibytes(r.memory.Resident), mebibytes(r.memory.Anonymous))
	p.targets()
	within := func(what string, took time.Duration, times float64, of time.Duration) {
		ratio := took.Seconds() / of.Seconds()
		p.target(what, ratio <= times, "%s, which is %s times %s", elapsed(took), figure(ratio), elapsed(of))
	}
	within("All HEALTHY within 5 times the floor", r.enrolled, 5, floor)
	within("And within 2.5 times the time of half as many", r.enrolled, 2.5, half.enrolled)
	p.target("Under half a core of the server's at rest", r.serverCPU < 0.5, "%s cores", figure(r.serverCPU))
	within("All HEALTHY again within 2 times the floor of `kill -9`", r.recovered, 2, floor)
	p.target("None reported timed out", r.timedOutBefore+r.timedOutAfter == 0, "%d before the kill, %d after", r.timedOutBefore, r.timedOutAfter)
	p.target("No quorum or term lost", r.lostTerms == 0, "%d", r.lostTerms)
	r.enrolling.report(p, "while they enrol")
	r.recovering.report(p, "once the server is ready again")
	return nil
}

func (c operatorCalls) report(p *page, when string) {
	slowest := slices.Max(c.seconds)
	p.target("An operator's calls answer within 2 s "+when, slowest <= 2 && c.failed == 0,
		"the first took %s; of %s, the median took %s and the slowest %s; %d failed",
		seconds(c.seconds[0]), count(len(c.seconds)), seconds(median(c.seconds)), seconds(slowest), c.failed)
}

// connectionFloor returns how long bare gRPC takes to accept n connections, 16 at a time, and answer a call on each.
func connectionFloor(ctx context.Context, s *site, n int) (took time.Duration, err error) {
	bare, err := startGRPCFloor(ctx, s)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	err = bare.withClients(ctx, n, func([]conn) error {
		took = time.Since(began)
		return nil
	})
	s.logf("agents: the floor is %s", elapsed(took))
	return took, err
}

// measure enrols n agents. If whole is set, it goes on to their rest and a crash.
func (r *agentsResult) measure(ctx context.Context, s *site, o *ScaleOptions, n int, whole bool) error {
	timeout := 3 * o.Heartbeat
	c, err := startCluster(ctx, s, newFleet(n, false), 1, false, "--heartbeat-interval", o.Heartbeat.String(), "--heartbeat-timeout", timeout.String())
	if err != nil {
		return err
	}
	info, err := c.info(ctx)
	if err != nil {
		return err
	}
	var following sync.WaitGroup
	defer following.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	health := newHealthLog(info.GetMembers()[0].GetNodeId())
	following.Go(func() {
		if err := c.admin.FollowHealth(ctx, health.update); ctx.Err() == nil {
			s.fail(err)
		}
	})

	dir, err := os.MkdirTemp(cmp.Or(o.AgentDir, s.dir), "agents-")
	if err != nil {
		return err
	}
	s.atEnd(func() { _ = os.RemoveAll(dir) }) // after the agents, which start later
	began := time.Now()
	hosts, err := c.startAgents(ctx, dir)
	if err != nil {
		return err
	}
	err = s.profile("enrol", func() error {
		return r.enrolling.makeUntil(ctx, func(int) error { return c.visit(ctx) }, func() bool {
			at, ok := health.reached(n)
			r.enrolled = at.Sub(began)
			return ok
		})
	})
	if err != nil {
		return err
	}
	s.logf("agents: all %d HEALTHY after %s", n, elapsed(r.enrolled))
	if !whole {
		return nil
	}
	if err := pause(ctx, o.Heartbeat); err != nil {
		return err
	}
	if err := s.profile("rest", func() error { return r.rest(ctx, s, hosts, timeout) }); err != nil {
		return err
	}

	err = c.withClients(ctx, 1, func(operator []conn) error {
		if err := c.list(ctx, operator[0], "", 1); err != nil {
			return err
		}
		r.timedOutBefore = health.startOver()
		return r.recover(ctx, c, operator[0], health, timeout)
	})
	if err != nil {
		return err
	}
	r.timedOutAfter = health.startOver()
	log, err := os.ReadFile(c.path(c.members[0].name + ".log"))
	if err != nil {
		return err
	}
	r.lostTerms = bytes.Count(log, []byte("has lost its quorum")) + bytes.Count(log, []byte("term as leader has ended"))
	return c.verify(ctx)
}

// startAgents returns the ids of the processes that hold them.
func (c *cluster) startAgents(ctx context.Context, dir string) (pids []int, err error) {
	ticket, err := c.ticket(ctx)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, ticketFile), []byte(ticket), 0o600); err != nil {
		return nil, err
	}
	for first, n := 0, len(c.fleet.names); first < n; first += agentsPerProcess {
		numbers := fmt.Sprintf("%d-%d", first, min(first+agentsPerProcess, n)-1)
		host, err := c.spawn("agents-"+numbers, c.Self, ChildCommand, childAgents, dir, numbers)
		if err != nil {
			return nil, err
		}
		pids = append(pids, host.PID())
	}
	return pids, nil
}

// rest measures a fleet that only sends heartbeats.
func (r *agentsResult) rest(ctx context.Context, s *site, hosts []int, d time.Duration) error {
	began := time.Now()
	cpu, err := cpuOf(func() error { return pause(ctx, d) }, s.pids(), hosts)
	if err != nil {
		return err
	}
	r.serverCPU, r.agentsCPU = cpu[0]/time.Since(began).Seconds(), cpu[1]/time.Since(began).Seconds()
	s.logf("agents: the server uses %s cores at rest", figure(r.serverCPU))
	r.memory, err = s.usage()
	return err
}

// recover crashes the server. An operator reads and writes in turn until a time-out after all are HEALTHY again, by
// when any agent that was lost on the way has been reported.
func (r *agentsResult) recover(ctx context.Context, c *cluster, operator conn, health *healthLog, timeout time.Duration) error {
	crashed := time.Now()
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
			if at, ok := health.reached(len(c.fleet.names)); ok && r.recovered == 0 {
				r.recovered = at.Sub(crashed)
				c.logf("agents: all HEALTHY again after %s", elapsed(r.recovered))
			}
			return r.recovered > 0 && time.Since(crashed) >= r.recovered+timeout
		})
	})
}

// visit is what one run of curatorctl does: it connects, and makes a write.
func (c *cluster) visit(ctx context.Context) error {
	link, err := client.Dial(c.config)
	if err != nil {
		return err
	}
	defer link.Close()
	_, err = link.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{
		Id: c.members[0].name, Upsert: []*curatorv1.Label{{Key: "visited", Value: fmt.Sprint(time.Now().UnixNano())}},
	})
	return err
}

// makeUntil times one call after another, at least one, until done.
func (c *operatorCalls) makeUntil(ctx context.Context, call func(i int) error, done func() bool) error {
	for i := 0; i == 0 || !done(); i++ {
		began := time.Now()
		// A write with an unknown outcome is followed by another, which settles the node's value.
		for err := call(i); err != nil; err = call(i) {
			c.failed++
			if status.Code(err) != codes.Unavailable || pause(ctx, operatorPause) != nil {
				return fmt.Errorf("an operator's call: %w", err)
			}
		}
		c.seconds = append(c.seconds, time.Since(began).Seconds())
		if err := pause(ctx, operatorPause); err != nil {
			return err
		}
	}
	return nil
}
