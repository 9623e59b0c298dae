package robustness

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// maxMachines bounds those that wait, since a decommission needs a leader that has lasted for a while.
	maxMachines = 8
	// syncsInALife is about how often an agent syncs from its first start to its exit.
	syncsInALife = 40
)

// machine runs a real curator-agent, which an operator decommissions once.
type machine struct {
	*host
	journal       journal
	awaitOperator func()
	// spared is when its request was first seen as cancelled.
	spared time.Time
}

// hookScript touches only the machine's journal and its hooks folder. Its sync fails if the disk has lost power.
const hookScript = `#!/bin/sh -e
echo began >>%[1]q
sleep 0.2
if [ -e "${0%%/*}/fail-once" ]; then rm "${0%%/*}/fail-once"; exit 1; fi
sync "$CURATOR_STATE_DIR"
echo succeeded >>%[1]q
`

// newMachine does not start the agent.
func (r *run) newMachine(random *rand.Rand, o orders) *machine {
	r.tally["machines"]++
	name := fmt.Sprint("machine-", r.tally["machines"])
	m := &machine{host: r.newHost(name, "curator-agent", disk.Strict), journal: journal(filepath.Join(r.evidence, name+".journal"))}
	m.ticket = r.nodeTicket
	m.mayExit = func(status int) bool { return status == 0 && m.journal.note(agentDone) == nil }

	hook := filepath.Join(m.hooksDir(), "decommission")
	r.must(errors.Join(os.WriteFile(string(m.journal), nil, 0o600), os.Mkdir(m.hooksDir(), 0o700)))
	// A program that starts while the script is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	err := os.WriteFile(hook, fmt.Appendf(nil, hookScript, m.journal), 0o700)
	syscall.ForkLock.RUnlock()
	r.must(err)
	if random.IntN(3) == 0 {
		r.must(os.WriteFile(filepath.Join(m.hooksDir(), "fail-once"), nil, 0o600))
	}
	if random.IntN(2) == 0 {
		r.must(os.Mkdir(m.dataDir(), 0o700)) // as systemd does, with no sync
	}
	m.boot()
	r.unrecorded.Store(name, m.journal)
	r.machines = append(r.machines, m)
	m.awaitOperator = r.background("the operator of "+name, func() error { return m.operate(o) })
	return m
}

func (m *machine) hooksDir() string { return m.root + "-hooks" }

// boot gives the machine a new boot id.
func (m *machine) boot() {
	m.args = []string{
		"--state-dir", m.dataDir(), "--hooks-dir", m.hooksDir(), "--host-root", testenv.HostRoot(m.t, "serial-of-"+m.name),
		"--address", "127.0.0.1", "--label", purposeKey + "=decommission",
	}
}

// renewMachines retires those that are through, and starts one whose decommission will meet the next fault.
func (r *run) renewMachines(random *rand.Rand) {
	r.machines = slices.DeleteFunc(r.machines, func(m *machine) bool {
		events, err := m.judge()
		if err == nil && slices.Contains(events, cancelled) && m.spared.IsZero() {
			m.spared = time.Now()
		}
		// A hook that ran after a cancel might first have to wait for a new leader.
		through := err == nil && time.Since(m.spared) > heartbeatTimeout
		if through {
			r.retire(m)
		}
		return through
	})
	if len(r.machines) < maxMachines {
		r.newMachine(random, drawOrders(random)).start()
	}
}

// finishMachines waits, while no fault is injected, until each request has been carried out or cancelled.
func (r *run) finishMachines() {
	for _, m := range r.machines {
		r.until("the decommission of "+m.name, func(context.Context) error {
			_, err := m.judge()
			return err
		})
	}
	for _, m := range r.machines {
		r.retire(m)
	}
	r.machines = nil
}

// judge ends the test for anything but [errUnfinished].
func (m *machine) judge() ([]event, error) {
	events, err := m.journal.read()
	m.must(err)
	if err = checkJournal(events); err != nil && !errors.Is(err, errUnfinished) {
		m.must(fmt.Errorf("%s: %w", m.name, err))
	}
	return events, err
}

// retire takes a machine whose journal is complete.
func (r *run) retire(m *machine) {
	m.awaitOperator()
	n, err := r.getNode(m.name)
	r.must(err)
	events, err := m.judge()
	r.must(err)
	want := decommissioned
	if slices.Contains(events, cancelled) {
		want = up
		r.tally["decommissions cancelled"]++
	} else {
		if m.disk != nil {
			r.cutPower(m.host)
		}
		r.must(checkNoKeys(os.DirFS(m.dataDir())))
		r.tally["decommissions finished"]++
		r.tally["runs of a hook"] += len(slices.DeleteFunc(events, func(e event) bool { return e != hookBegan }))
	}
	if n.GetState() != want {
		r.must(fmt.Errorf("%w: %s is %v, and was %v", errLostWrite, m.name, n.GetState(), want))
	}
	m.close()
	r.must(r.deleteNode(n.GetId()))
}

func (r *run) noteIfRecorded(n *curatorv1.Node) {
	if cleanup := n.GetDecommission().GetCleanup(); cleanup != curatorv1.Cleanup_CLEANUP_DONE && cleanup != curatorv1.Cleanup_CLEANUP_NO_HOOK {
		return
	}
	if j, first := r.unrecorded.LoadAndDelete(n.GetName()); first {
		if err := j.(journal).note(recorded); err != nil {
			r.fail(err)
		}
	}
}

// crashMachines starts a few machines that are decommissioned at once, and strikes each somewhere on its way.
func (r *run) crashMachines(random *rand.Rand, b blow) {
	r.setPace(idle)
	for range 2 {
		m := r.newMachine(random, orders{rotate: random.IntN(2) == 0, force: random.IntN(4) == 0})
		var stalled <-chan struct{}
		limit := upTo(random, 600*time.Millisecond)
		if b == powerLoss {
			stalled, limit = m.disk.Stall(random.IntN(syncsInALife)), 3*time.Second
		}
		m.start()
		select {
		case <-stalled:
			r.tally["agents cut at a chosen sync"]++
		case <-m.process.exited:
		case <-time.After(limit):
		}
		r.restartMachines(b, m)
	}
}

// restartMachines leaves a killed agent's hook running, as a real kill does.
func (r *run) restartMachines(b blow, machines ...*machine) {
	var hosts []*host
	for _, m := range machines {
		hosts = append(hosts, m.host)
	}
	if b == powerLoss {
		r.cutPower(hosts...)
	}
	for _, m := range machines {
		m.kill()
		if b == powerLoss {
			m.boot()
		}
		m.start()
		r.tally["agents struck by "+string(b)]++
	}
}
