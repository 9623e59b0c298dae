package bench

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// failoverWave agents start at once. All together would leave the members none of the cores that they share.
const failoverWave = agentsPerProcess

// failoverResult is how a large fleet on three members fared when its leader was killed.
type failoverResult struct {
	*liveFleet
	rest atRest
	// recovered is the time from the kill until the next leader had heard every agent.
	recovered time.Duration
	// writes begin at the kill.
	writes                        operatorCalls
	timedOutBefore, timedOutAfter int
}

func (o *ScaleOptions) runFailover(ctx context.Context, p *page) error {
	if err := checkOpenFiles(o.FailoverAgents*11/20, "--failover-agents"); err != nil { // two members share them, not quite evenly
		return err
	}
	if err := checkPorts(o.FailoverAgents * 2 / 3); err != nil { // a survivor keeps its third of the agents, and the killed member's third may dial it too
		return err
	}
	var r failoverResult
	err := o.withAgentFolders(func(folders string) error {
		plan := fleetPlan{members: 3, agents: o.FailoverAgents, heartbeat: o.FailoverHeartbeat, wave: failoverWave, host: childCrowd, folders: folders}
		return o.withSite(ctx, "failover", 2*patience+20*o.FailoverHeartbeat+2*o.Rest, func(ctx context.Context, s *site) error {
			return o.withAgents(ctx, s, plan, func(ctx context.Context, l *liveFleet) error {
				r.liveFleet, r.rest.empty = l, l.empty
				return r.measure(ctx, o)
			})
		})
	})
	if err != nil {
		return err
	}
	p.textf("### A failover under live agents\n\n%s agents join three members in waves, and are all HEALTHY after %s. They send a heartbeat every %v, and use %s cores at rest. "+
		"The members together use %s cores and %s. After `kill -9` of the leader, the next one has heard every agent in %s.",
		count(o.FailoverAgents), elapsed(r.enrolled), o.FailoverHeartbeat, figure(r.rest.agentsCPU), figure(r.rest.serverCPU), mebibytes(r.rest.full.Resident), elapsed(r.recovered))
	p.targets()
	p.target("None reported timed out", r.timedOutBefore+r.timedOutAfter == 0, "%d before the kill, %d after", r.timedOutBefore, r.timedOutAfter)
	slowest := slices.Max(r.writes.seconds)
	p.target("Writes within 3 s, from the kill on", slowest <= 3, "the first took %s; of %s, the median took %s and the slowest %s",
		seconds(r.writes.seconds[0]), count(len(r.writes.seconds)), seconds(median(r.writes.seconds)), seconds(slowest))
	return nil
}

// checkPorts fails unless so many connections can go from one address to another. Linux searches all the even ports of its
// range before it takes an odd one, and that search would take more time than the members' work.
func checkPorts(connections int) error {
	const setting = "net.ipv4.ip_local_port_range"
	system, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	ports, err := system.SysctlInts(setting)
	if err != nil {
		return err
	}
	if have := ports[1] - ports[0] + 1; have < 2*connections {
		return fmt.Errorf(`these agents share one address and need a range of %d ports, but it has %d; run sysctl %s="1024 65535", or lower --failover-agents`, 2*connections, have, setting)
	}
	return nil
}

// measure has an operator write from the kill until every agent is HEALTHY again, and for longer than a time-out.
func (r *failoverResult) measure(ctx context.Context, o *ScaleOptions) error {
	if err := r.rest.measure(ctx, r.site, o.Rest, r.hosts); err != nil {
		return err
	}
	if _, err := r.admin.WhoAmI(ctx); err != nil { // from which it learns of the members that joined after it connected
		return err
	}
	info, err := r.info(ctx)
	if err != nil {
		return err
	}
	leader := slices.IndexFunc(r.members, func(m *member) bool { return m.name == info.GetLeader() })
	if leader < 0 {
		return wrongf("none of %v leads", info.GetMembers())
	}
	operator, n := newCuratorConn(r.fleet, r.admin), len(r.fleet.names)
	r.timedOutBefore = r.health.startOver()
	killed := time.Now()
	r.members[leader].process.Kill()
	err = r.writes.makeUntil(ctx, func(i int) error { return r.write(ctx, operator, i%n) }, func() bool {
		if at, ok := r.health.reached(n); ok && r.recovered == 0 {
			r.recovered = at.Sub(killed)
			r.logf("failover: all HEALTHY again after %s", elapsed(r.recovered))
		}
		return r.recovered > 0 && time.Since(killed) >= max(r.recovered+o.FailoverHeartbeat, 4*o.FailoverHeartbeat)
	})
	if err != nil {
		return err
	}
	r.timedOutAfter = r.health.startOver()
	return r.list(ctx, operator, "", 1)
}
