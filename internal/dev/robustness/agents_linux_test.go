package robustness

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	agentCount = 6
	// heartbeatTimeout is the default, which the members run with.
	heartbeatTimeout = 15 * time.Second
)

// startAgents runs real agents until the run ends. None may stop, clean up or be reported as timed out.
func (r *run) startAgents() {
	log, err := os.Create(filepath.Join(r.evidence, "agents.log"))
	r.must(err)
	r.t.Cleanup(func() { _ = log.Close() })
	logger := slog.New(slog.NewJSONHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	for i := range agentCount {
		name := fmt.Sprintf("agent-%d", i+1)
		r.tasks.Go(func() {
			err := agent.Run(r.ctx, agent.Config{
				Name: name, StateDir: filepath.Join(r.dir, name), Ticket: r.nodeTicket, Address: "127.0.0.1", Logger: logger.With("agent", name),
				Decommission: func(context.Context, *curatorv1.Node) error {
					r.fail(fmt.Errorf("%s began a clean-up that nobody asked for", name))
					return nil
				},
			})
			r.fail(fmt.Errorf("%s has stopped, with the error %v", name, err)) //nolint:errorlint // it may be nil
		})
	}
	r.awaitHeartbeats()
	conn := r.dial(r.members...)
	r.tasks.Go(func() {
		r.fail(conn.FollowHealth(r.ctx, func(changes map[string]curatorv1.Health, _ bool) {
			for id, health := range changes {
				if name := (*r.live.Load())[id]; health == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT && name != "" {
					r.judgeTimeout(name)
				}
			}
		}))
	})
}

// awaitHeartbeats waits until all agents and members are healthy, and notes their ids.
func (r *run) awaitHeartbeats() {
	r.until("every agent and member to send heartbeats", func(ctx context.Context) error {
		nodes, err := r.admin.ListNodes(ctx, &curatorv1.ListNodesRequest{Selector: "!" + lifeKey + ",!" + purposeKey})
		if err != nil {
			return err
		}
		live := map[string]string{}
		for _, n := range nodes {
			if n.GetHealth() == curatorv1.Health_HEALTH_HEALTHY && !n.GetCloned() {
				live[n.GetId()] = n.GetName()
			}
		}
		if len(live) != agentCount+len(r.members) {
			return fmt.Errorf("only these are healthy: %v", live)
		}
		r.live.Store(&live)
		return nil
	})
}

// judgeTimeout excuses only a member that a fault has silenced, for as long as its next heartbeat may take.
func (r *run) judgeTimeout(name string) {
	for _, m := range r.members {
		if m.name == name && time.Since(time.Unix(0, m.disturbed.Load())) < heartbeatTimeout {
			r.trueTimeouts.Add(1)
			return
		}
	}
	r.fail(fmt.Errorf("%w: %s", errFalseTimeout, name))
}
