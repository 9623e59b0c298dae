package curatortest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Node is an UP node with no agent, so it sends no heartbeats and carries out nothing. Dial its Config to act as it.
type Node struct {
	ID, Name string
	Config   client.Config
}

// AddNode enrols a node that has those labels as its own.
func (c *Cluster) AddNode(name string, labels map[string]string) *Node {
	key, n := identity.NewKey(), &Node{Name: name, Config: c.config}
	n.Config.Certificate, n.Config.Key = string(key.SelfSigned()), string(key.PEM())
	req := &curatorv1.RegisterRequest{Name: name, Ticket: c.Ticket(&curatorv1.CreateTicketRequest{AutoApprove: true, MaxUses: 1})}
	for key, value := range labels {
		req.Labels = append(req.Labels, &curatorv1.Label{Key: key, Value: value})
	}
	c.check(within(func(ctx context.Context) error {
		conn, err := client.Dial(n.Config)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.Curator().Register(ctx, req); err != nil {
			return err
		}
		committed, err := conn.Curator().Commit(ctx, &curatorv1.CommitRequest{})
		n.ID = committed.GetNode().GetId()
		return err
	}))
	return n
}

// Agent is a real agent that runs in this process.
type Agent struct {
	config agent.Config

	mu  sync.Mutex
	run *agentRun
}

type agentRun struct {
	stop context.CancelFunc
	done chan struct{}
	err  error
}

// StartAgent starts an agent, and waits until its node is UP and HEALTHY. Where config has none, it gets a state
// folder, a ticket, and a name such as agent-1. With a replacement ticket, give the name of the node that it replaces.
func (c *Cluster) StartAgent(config agent.Config) *Agent {
	c.mu.Lock()
	c.agents++
	own := fmt.Sprintf("agent-%d", c.agents)
	c.mu.Unlock()
	config.Name, config.StateDir = cmp.Or(config.Name, own), cmp.Or(config.StateDir, filepath.Join(c.dir, own))
	config.Logger = cmp.Or(config.Logger, c.log)
	if config.Ticket == "" && config.TicketFile == "" {
		config.Ticket = c.Ticket(nil)
	}
	a := &Agent{config: config}
	a.Start()
	c.onClose(func() error { a.Stop(); return nil })

	run := a.current()
	var ended error
	err := until(func(ctx context.Context) error {
		select {
		case <-run.done:
			ended = errors.Join(fmt.Errorf("the agent of %s has ended", config.Name), run.err)
			return nil
		default:
		}
		got, err := c.admin.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: config.Name})
		if n := got.GetNode(); err == nil && (n.GetHealth() != curatorv1.Health_HEALTH_HEALTHY || n.GetStatus() == nil) {
			return fmt.Errorf("%s is %v and %v", config.Name, n.GetState(), n.GetHealth())
		}
		return err
	})
	c.check(cmp.Or(ended, err))
	return a
}

func (a *Agent) current() *agentRun {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.run
}

// StateDir returns the agent's folder.
func (a *Agent) StateDir() string { return a.config.StateDir }

// Start runs the agent again on the same folder, after stopping it if it runs. It waits for nothing.
func (a *Agent) Start() {
	a.Stop()
	ctx, stop := context.WithCancel(context.Background())
	run := &agentRun{stop: stop, done: make(chan struct{})}
	a.mu.Lock()
	a.run = run
	a.mu.Unlock()
	go func() {
		defer close(run.done)
		defer stop()
		run.err = agent.Run(ctx, a.config)
	}()
}

// Stop stops the agent, if it runs.
func (a *Agent) Stop() {
	if run := a.current(); run != nil {
		run.stop()
		<-run.done
	}
}

// Wait returns what [agent.Run] returned, once it has.
func (a *Agent) Wait() error {
	run := a.current()
	<-run.done
	return run.err
}
