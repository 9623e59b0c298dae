package bench

import (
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
	"github.com/nodecurator/nodecurator/internal/dev/bench/proc"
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
	f, n := newFleet(last+1, false), last+1-first
	return each(ctx, n, n, func(ctx context.Context, i int) error {
		name := f.names[first+i]
		return agent.Run(ctx, agent.Config{
			StateDir: filepath.Join(dir, "agents", name), TicketFile: filepath.Join(dir, ticketFile),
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
	// firstAnswer is counted from the crash. calls has the seconds that each later call took.
	firstAnswer time.Duration
	calls       []float64
	failed      int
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
	var r agentsResult
	if err := o.withSite(ctx, "agents", patience+20*o.Heartbeat, func(ctx context.Context, s *site) error { return r.measure(ctx, s, o) }); err != nil {
		return err
	}
	p.textf("### Live agents\n\n%s agents, each with its own connection and folder, start at once and are all HEALTHY after %s. "+
		"They send a heartbeat every %v, and use %s cores of the same machine at rest. The server then has %s (%s anonymous).",
		count(o.Agents), elapsed(r.enrolled), o.Heartbeat, figure(r.agentsCPU), mebibytes(r.memory.Resident), mebibytes(r.memory.Anonymous))
	p.targets()
	p.target("Under half a core of the server's", r.serverCPU < 0.5, "%s cores", figure(r.serverCPU))
	p.target("All HEALTHY within 30 s of `kill -9`", r.recovered <= 30*time.Second, "%s", elapsed(r.recovered))
	p.target("None reported timed out", r.timedOutBefore+r.timedOutAfter == 0, "%d before the kill, %d after", r.timedOutBefore, r.timedOutAfter)
	slowest := slices.Max(r.calls)
	p.target("An operator's calls answer meanwhile, within 5 s", slowest <= 5 && r.failed == 0,
		"the first %s after the kill; of the next %s, the median took %s and the slowest %s; %d failed",
		elapsed(r.firstAnswer), count(len(r.calls)), seconds(median(r.calls)), seconds(slowest), r.failed)
	return nil
}

func (r *agentsResult) measure(ctx context.Context, s *site, o *ScaleOptions) error {
	timeout := 3 * o.Heartbeat
	c, err := startCluster(ctx, s, newFleet(o.Agents, false), 1, false, "--heartbeat-interval", o.Heartbeat.String(), "--heartbeat-timeout", timeout.String())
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

	began := time.Now()
	hosts, err := c.startAgents(ctx)
	if err != nil {
		return err
	}
	if err := s.profile("enrol", func() error { return health.await(ctx, o.Agents) }); err != nil {
		return err
	}
	r.enrolled = time.Since(began)
	s.logf("agents: all HEALTHY after %s", elapsed(r.enrolled))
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
	return c.verify(ctx)
}

// startAgents returns the ids of the processes that hold them.
func (c *cluster) startAgents(ctx context.Context) (pids []int, err error) {
	ticket, err := c.ticket(ctx)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(c.path(ticketFile), []byte(ticket), 0o600); err != nil {
		return nil, err
	}
	for first, n := 0, len(c.fleet.names); first < n; first += agentsPerProcess {
		numbers := fmt.Sprintf("%d-%d", first, min(first+agentsPerProcess, n)-1)
		host, err := c.spawn("agents-"+numbers, c.Self, ChildCommand, childAgents, c.dir, numbers)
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
	if err := c.read(ctx, operator, 0); err != nil {
		return err
	}
	r.firstAnswer = time.Since(crashed)
	return c.profile("recover", func() error {
		for i := 0; len(r.calls) == 0 || r.recovered == 0 || time.Since(crashed) < r.recovered+timeout; i++ {
			call, began := c.read, time.Now()
			if i%2 == 1 {
				call = c.write
			}
			// A write with an unknown outcome is followed by another, which settles the node's value.
			for ; ; r.failed++ {
				err := call(ctx, operator, i%len(c.fleet.names))
				if err == nil {
					break
				}
				if status.Code(err) != codes.Unavailable || pause(ctx, operatorPause) != nil {
					return fmt.Errorf("an operator's call after the restart: %w", err)
				}
			}
			r.calls = append(r.calls, time.Since(began).Seconds())
			if at, ok := health.reached(len(c.fleet.names)); ok && r.recovered == 0 {
				r.recovered = at.Sub(crashed)
				c.logf("agents: all HEALTHY again after %s", elapsed(r.recovered))
			}
			if err := pause(ctx, operatorPause); err != nil {
				return err
			}
		}
		return nil
	})
}
