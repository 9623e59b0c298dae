package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	rollRacks, rollRackSize = 2, 3
	// doomedCount machines ask for a wipe, of which the budget allows allowedWipes in the whole run.
	doomedCount, allowedWipes = 4, 2
)

// roll is machines with an operator each, who all want theirs out at once, for as long as the run lasts.
type roll struct {
	*run
	ending    atomic.Bool
	operators []func()
	wipes     atomic.Int32

	mu      sync.Mutex
	turns   []turn
	reboots int
}

// rolled is a machine whose reboot is a restart of its agent with another boot id.
type rolled struct {
	*roll
	name, rack string
	api        curatorv1.ManagementServiceClient
	hooks      string
	stop       func()
}

func (r *run) startRoll() *roll {
	l := &roll{run: r}
	for _, b := range []*curatorv1.Budget{
		{Name: "racks", Selector: purposeKey + "=roll", Per: []string{"rack"}, MaxOut: &curatorv1.BudgetLimit{Count: 1}},
		{Name: "wipes", Selector: purposeKey + "=doomed", MaxWipes: &curatorv1.BudgetLimit{Count: allowedWipes}, Window: durationpb.New(100 * time.Hour)},
	} {
		r.until("a budget", func(ctx context.Context) error {
			_, err := r.admin.Management().SetBudget(ctx, &curatorv1.SetBudgetRequest{Budget: b})
			return err
		})
	}
	for i := range rollRacks * rollRackSize {
		m := l.newRolled(fmt.Sprint("rolled-", i+1), i)
		m.rack = fmt.Sprint("r", i%rollRacks)
		syscall.ForkLock.RLock() // see newMachine
		err := os.WriteFile(filepath.Join(m.hooks, "reboot"), []byte("#!/bin/sh\necho >>\"${0%/*}/runs\"\n"), 0o700)
		syscall.ForkLock.RUnlock()
		r.must(err)
		m.boot("roll")
		l.operators = append(l.operators, r.background("the operator of "+m.name, func() error { return m.operate(r.random(m.name)) }))
	}
	for i := range doomedCount {
		m := l.newRolled(fmt.Sprint("doomed-", i+1), i)
		m.boot("doomed")
		l.operators = append(l.operators, r.background("the operator of "+m.name, func() error { return m.doom(r.random(m.name)) }))
	}
	return l
}

func (l *roll) newRolled(name string, i int) *rolled {
	m := &rolled{roll: l, name: name, rack: "none", api: l.dial(l.members[i%len(l.members)]).Management(), hooks: filepath.Join(l.dir, name+"-hooks")}
	l.must(os.Mkdir(m.hooks, 0o700))
	return m
}

func (m *rolled) boot(purpose string) {
	ctx, cancel := context.WithCancel(m.ctx)
	config, done := agent.Config{
		Name: m.name, StateDir: filepath.Join(m.dir, m.name), Ticket: m.nodeTicket, Address: "127.0.0.1", HooksDir: m.hooks,
		HostRoot: testenv.HostRoot(m.t, "serial-of-"+m.name), Labels: map[string]string{purposeKey: purpose, "rack": m.rack},
		Decommission: func(context.Context, *curatorv1.Node) error {
			if purpose != "doomed" {
				m.fail(fmt.Errorf("%w: on %s", errWrongWipe, m.name))
			} else if m.wipes.Add(1) > allowedWipes {
				m.fail(fmt.Errorf("%w: %s is one wipe too many", errOverBudget, m.name))
			}
			return nil
		},
	}, make(chan struct{})
	m.tasks.Go(func() {
		defer close(done)
		if err := agent.Run(ctx, config); err != nil && ctx.Err() == nil {
			m.fail(fmt.Errorf("%s has stopped: %w", m.name, err))
		}
	})
	m.stop = func() { cancel(); <-done }
}

var errNotYet = fault.New(fault.WrongState, "not yet")

// await returns the node once it is as wanted.
func (m *rolled) await(wanted func(*curatorv1.Node) bool) (n *curatorv1.Node, err error) {
	err = m.retry(func(ctx context.Context) (err error) {
		if n, err = nodeIn(m.api.GetNode(ctx, &curatorv1.GetNodeRequest{Id: m.name})); err == nil && !wanted(n) {
			return errNotYet
		}
		return err
	}, fault.NotFound, fault.WrongState)
	return n, err
}

// write is conditional, so that no try can land after a later step.
func (m *rolled) write(wanted func(*curatorv1.Node) bool, call func(ctx context.Context, version uint64) error) error {
	return m.retry(func(ctx context.Context) error {
		n, err := nodeIn(m.api.GetNode(ctx, &curatorv1.GetNodeRequest{Id: m.name}))
		if err != nil || wanted(n) {
			return err
		}
		return call(ctx, n.GetVersion())
	}, fault.StaleVersion)
}

func inMaintenance(n *curatorv1.Node) bool { return n.GetMaintenance() != nil }

func (m *rolled) hookRuns() int {
	runs, _ := os.ReadFile(filepath.Join(m.hooks, "runs")) // there is none before the first
	return len(runs)
}

func (m *rolled) operate(random *rand.Rand) error {
	_, err := m.await(func(n *curatorv1.Node) bool { return n.GetStatus().GetRebootHook() })
	for reboots := 0; err == nil && !m.ending.Load(); sleep(m.ctx, upTo(random, time.Second)) {
		reboot := random.IntN(2) == 0
		if reboot {
			reboots++
		}
		if err = m.takeTurn(random, reboot, reboots); err == nil && m.hookRuns() != reboots {
			err = fmt.Errorf("%w: %d runs for %d requests", errRebootedTwice, m.hookRuns(), reboots)
		}
	}
	return err
}

func (m *rolled) takeTurn(random *rand.Rand, reboot bool, reboots int) error {
	err := m.write(inMaintenance, func(ctx context.Context, version uint64) error {
		_, err := m.api.StartMaintenance(ctx, &curatorv1.StartMaintenanceRequest{Id: m.name, ExpectedVersion: version, Reboot: reboot})
		return err
	})
	if err != nil {
		return err
	}
	if _, err := m.await(func(n *curatorv1.Node) bool { return nodeview.OutForMaintenance(n) && m.hookRuns() >= reboots }); err != nil {
		return err
	}
	t := turn{machine: m.name, group: m.rack, from: m.history.now()}
	sleep(m.ctx, upTo(random, 2*time.Second))
	t.to = m.history.now()
	if err := m.noteTurn(t, reboot); err != nil {
		return err
	}
	inService := func(n *curatorv1.Node) bool { return !inMaintenance(n) }
	if reboot {
		m.stop()
		m.boot("roll")
		_, err := m.await(inService)
		return err
	}
	return m.write(inService, func(ctx context.Context, version uint64) error {
		_, err := m.api.EndMaintenance(ctx, &curatorv1.EndMaintenanceRequest{Id: m.name, ExpectedVersion: version})
		return err
	})
}

func (l *roll) noteTurn(t turn, reboot bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.turns = append(l.turns, t); reboot {
		l.reboots++
	}
	// A turn is short, so only the latest can overlap it.
	return checkTurns(l.turns[max(0, len(l.turns)-20*rollRacks*rollRackSize):])
}

// doom asks for a wipe, and deletes the record after it, which must not let another machine go.
func (m *rolled) doom(random *rand.Rand) error {
	if _, err := m.await(func(n *curatorv1.Node) bool { return n.GetState() == up }); err != nil {
		return err
	}
	sleep(m.ctx, upTo(random, 3*time.Second))
	err := m.write(func(n *curatorv1.Node) bool { return n.GetState() != up }, func(ctx context.Context, version uint64) error {
		_, err := m.api.DecommissionNode(ctx, &curatorv1.DecommissionNodeRequest{Id: m.name, ExpectedVersion: version})
		return err
	})
	if err != nil {
		return err
	}
	n, err := m.await(func(n *curatorv1.Node) bool {
		return n.GetState() == decommissioned || m.ending.Load() && nodeview.BudgetReason(n) != ""
	})
	if err != nil || n.GetState() != decommissioned {
		return err
	}
	m.stop()
	return m.deleteNode(n.GetId())
}

// finish waits, while no fault is injected, until each operator has had the turn that they asked for.
func (l *roll) finish() {
	l.ending.Store(true)
	for _, await := range l.operators {
		await()
	}
	if l.wipes.Load() != allowedWipes || len(l.turns) < rollRacks*rollRackSize {
		l.must(fmt.Errorf("%w: the budgets let through %d wipes and %d turns", errUnfinished, l.wipes.Load(), len(l.turns)))
	}
	l.tally["turns under a budget"], l.tally["reboots among them"] = len(l.turns), l.reboots
}
