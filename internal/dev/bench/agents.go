package bench

import (
	"cmp"
	"context"
	"errors"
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
	f, n := newFleet(last+1, false), last+1-first
	return each(ctx, n, n, func(ctx context.Context, i int) error {
		name := f.names[first+i]
		return agent.Run(ctx, agent.Config{
			StateDir: filepath.Join(dir, name), TicketFile: filepath.Join(dir, ticketFile),
			Name: name, Labels: f.firstLabels(first + i), Address: "127.0.0.1",
		})
	})
}

// checkOpenFiles fails unless a member can have so many agents. Go raises the soft limit to the hard one, in the server too.
func checkOpenFiles(agents int, flag string) error {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	if need := uint64(max(agents, 4*min(agents, agentsPerProcess)) + 500); files.Max < need {
		return fmt.Errorf("%d agents need %d open files in a process, but the limit is %d; raise `ulimit -Hn`, or lower %s", agents, need, files.Max, flag)
	}
	return nil
}

// liveFleet is a cluster whose agents are all healthy, or were.
type liveFleet struct {
	*cluster
	health *healthLog
	// hosts are the ids of the processes that hold the agents.
	hosts []int
	// empty is the members' use before the first agent came.
	empty     proc.Usage
	enrolled  time.Duration
	enrolling operatorCalls
}

// fleetPlan says how to make a [liveFleet].
type fleetPlan struct {
	members, agents int
	heartbeat       time.Duration
	// wave is how many agents start at once. The next wave follows when they are all healthy.
	wave int
	// host is the kind of child that holds agents.
	host string
	// folders is where the agents' state goes; see [ScaleOptions.withAgentFolders].
	folders string
	// visited says that an operator makes calls while they enrol.
	visited bool
}

// withAgentFolders gives use a place for the state of several fleets. None is deleted before the last has been measured,
// since ext4 without a journal is slow to make files for a minute after many were deleted.
func (o *ScaleOptions) withAgentFolders(use func(dir string) error) error {
	dir, err := os.MkdirTemp(cmp.Or(o.AgentDir, o.Dir), "curator-bench-agents-")
	if err != nil {
		return err
	}
	return errors.Join(use(dir), os.RemoveAll(dir))
}

// withAgents calls use when all agents are healthy.
func (o *ScaleOptions) withAgents(ctx context.Context, s *site, plan fleetPlan, use func(context.Context, *liveFleet) error) error {
	n := plan.agents
	c, err := startCluster(ctx, s, newFleet(n, false), plan.members, false,
		"--heartbeat-interval", plan.heartbeat.String(), "--heartbeat-timeout", (3 * plan.heartbeat).String())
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
	l := &liveFleet{cluster: c, health: newHealthLog(info.GetMembers())}
	following.Go(func() {
		if err := c.admin.FollowHealth(ctx, l.health.update); ctx.Err() == nil {
			s.fail(err)
		}
	})

	dir, err := os.MkdirTemp(plan.folders, "")
	if err != nil {
		return err
	}
	unix.Sync() // or the disk would still be busy with the folders of the last run
	if l.empty, err = s.usage(); err != nil {
		return err
	}
	if err := s.profile("enrol", func() error { return l.enrol(ctx, dir, plan) }); err != nil {
		return err
	}
	return use(ctx, l)
}

// enrol starts the agents, and waits until they are healthy.
func (l *liveFleet) enrol(ctx context.Context, dir string, plan fleetPlan) error {
	began := time.Now()
	ticket, err := l.ticket(ctx)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, ticketFile), []byte(ticket), 0o600); err != nil {
		return err
	}
	call := func(int) error { return nil }
	if plan.visited {
		call = func(int) error { return l.visit(ctx) }
	}
	for first, n := 0, len(l.fleet.names); first < n; first += plan.wave {
		end := min(first+plan.wave, n)
		if err := l.startAgents(plan.host, dir, first, end); err != nil {
			return err
		}
		err := l.enrolling.makeUntil(ctx, call, func() bool {
			at, ok := l.health.reached(end)
			l.enrolled = at.Sub(began)
			return ok
		})
		if err != nil {
			return err
		}
		l.logf("%s: %d HEALTHY after %s", l.name, end, elapsed(l.enrolled))
	}
	return nil
}

// startAgents starts those with the numbers from first up to, but without, end.
func (l *liveFleet) startAgents(kind, dir string, first, end int) error {
	for ; first < end; first += agentsPerProcess {
		numbers := fmt.Sprintf("%d-%d", first, min(first+agentsPerProcess, end)-1)
		host, err := l.spawn("agents-"+numbers, l.Self, ChildCommand, kind, dir, numbers)
		if err != nil {
			return err
		}
		l.hosts = append(l.hosts, host.PID())
	}
	return nil
}

// atRest is the cost of a fleet that only sends heartbeats.
type atRest struct {
	// Both are in cores.
	serverCPU, agentsCPU float64
	// empty is the server's use before any agent came, and full the most during the rest.
	empty, full proc.Usage
}

// measure lets the server settle for a quarter of d, and then watches it for d. hosts hold the agents.
func (r *atRest) measure(ctx context.Context, s *site, d time.Duration, hosts []int) error {
	if err := pause(ctx, d/4); err != nil {
		return err
	}
	return s.profile("rest", func() error {
		began := time.Now()
		cpu, err := cpuOf(func() error { return r.watchMemory(ctx, s, d) }, s.pids(), hosts)
		if err != nil {
			return err
		}
		r.serverCPU, r.agentsCPU = cpu[0]/time.Since(began).Seconds(), cpu[1]/time.Since(began).Seconds()
		s.logf("%s: at rest, the server uses %s cores and %s", s.name, figure(r.serverCPU), mebibytes(r.full.Resident))
		return nil
	})
}

func (r *atRest) watchMemory(ctx context.Context, s *site, d time.Duration) error {
	const samples = 20
	for range samples {
		if err := pause(ctx, d/samples); err != nil {
			return err
		}
		used, err := s.usage()
		if err != nil {
			return err
		}
		if used.Resident > r.full.Resident {
			r.full = used
		}
	}
	return nil
}

// perAgent returns the bytes by which the server has grown for each of n agents.
func (r *atRest) perAgent(n int) float64 { return (r.full.Resident - r.empty.Resident) / float64(n) }

// operatorCalls has the seconds that each call took, and how many tries failed.
type operatorCalls struct {
	seconds []float64
	failed  int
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

func (c operatorCalls) report(p *page, when string) {
	slowest := slices.Max(c.seconds)
	p.target("An operator's calls answer within 2 s "+when, slowest <= 2 && c.failed == 0,
		"the first took %s; of %s, the median took %s and the slowest %s; %d failed",
		seconds(c.seconds[0]), count(len(c.seconds)), seconds(median(c.seconds)), seconds(slowest), c.failed)
}
