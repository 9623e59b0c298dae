package agent_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	isNew           = curatorv1.NodeState_NODE_STATE_NEW
	up              = curatorv1.NodeState_NODE_STATE_UP
	requested       = curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
	decommissioning = curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	decommissioned  = curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newCluster(t *testing.T, opts ...curatortest.Option) *curatortest.Cluster {
	t.Helper()
	return curatortest.New(t, append(opts, curatortest.WithHeartbeat(50*time.Millisecond, 2*time.Second))...)
}

// cases runs its subtests side by side on one cluster, each with a machine of its own.
type cases struct {
	t       *testing.T
	cluster *curatortest.Cluster
}

func newCases(t *testing.T) cases {
	t.Parallel()
	return cases{t, newCluster(t)}
}

func (c cases) run(name string, test func(*testing.T, *machine)) {
	c.t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t, newMachine(t, c.cluster))
	})
}

// machine is a disk on which agents are started, and the operator's view of its node.
type machine struct {
	t       *testing.T
	cluster *curatortest.Cluster
	ops     curatorv1.ManagementServiceClient
	name    string
	dir     string
	cfg     agent.Config
	log     testenv.Buffer

	calls  sync.Map // method to *atomic.Int64, counted when the call has returned
	meddle atomic.Pointer[func(method string, send func() error) error]
}

var machines atomic.Int64

func newMachine(t *testing.T, cluster *curatortest.Cluster) *machine {
	m := &machine{t: t, cluster: cluster, ops: cluster.Admin().Management(), name: fmt.Sprint("m", machines.Add(1)), dir: t.TempDir()}
	m.cfg = agent.Config{
		StateDir: m.path("state"), HooksDir: m.path("hooks"), Name: m.name, Ticket: cluster.Ticket(nil),
		Logger: slog.New(slog.NewTextHandler(&m.log, nil)),
	}
	m.cfg.Intercept(func(method string, send func() error) error {
		defer m.count(method).Add(1)
		if f := m.meddle.Load(); f != nil {
			return (*f)(method, send)
		}
		return send()
	})
	m.ok(os.Mkdir(m.cfg.HooksDir, 0o700))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("log of %s:\n%s", m.name, m.log.String())
		}
	})
	return m
}

// clone returns a second machine with a copy of the disk.
func (m *machine) clone() *machine {
	twin := newMachine(m.t, m.cluster)
	twin.name, twin.cfg.Name = m.name, m.name
	m.ok(os.CopyFS(twin.cfg.StateDir, os.DirFS(m.cfg.StateDir)))
	return twin
}

func (m *machine) ok(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) must(_ any, err error) {
	m.t.Helper()
	m.ok(err)
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

// read returns a file of the machine, or "" if there is none.
func (m *machine) read(name string) string {
	text, _ := os.ReadFile(m.path(name))
	return string(text)
}

func (m *machine) write(name, text string, mode os.FileMode) {
	m.t.Helper()
	// A process forked while the file is open for writing would keep it from being executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	m.ok(os.WriteFile(m.path("new"), []byte(text), mode))
	m.ok(os.Rename(m.path("new"), m.path(name)))
}

// hook installs a script, which runs in the machine's folder and can wait for a file there with "await FILE".
func (m *machine) hook(name, script string) {
	m.t.Helper()
	const await = `await() { for i in $(seq 6000); do [ -e "$1" ] && return; sleep 0.02; done; exit 99; }`
	m.write("hooks/"+name, fmt.Sprintf("#!/bin/sh\ncd '%s'\n%s\n%s\n", m.dir, await, script), 0o700)
}

// wipeHook installs a clean-up that leaves a line for each run, for wantWipes.
func (m *machine) wipeHook(then string) { m.hook("decommission", "echo >>wipes\n"+then) }

func (m *machine) wantWipes(want int) {
	m.t.Helper()
	if got := len(m.read("wipes")); got != want {
		m.t.Fatalf("the clean-up ran %d times, want %d", got, want)
	}
}

func (m *machine) count(method string) *atomic.Int64 {
	n, _ := m.calls.LoadOrStore(method, new(atomic.Int64))
	return n.(*atomic.Int64)
}

// awaitCalls waits for n more calls. Heartbeats serve as a clock by which to see that something does not happen.
func (m *machine) awaitCalls(method string, n int64) {
	m.t.Helper()
	goal := m.count(method).Load() + n
	m.until("calls of "+method, func() bool { return m.count(method).Load() >= goal })
}

func (m *machine) until(what string, done func() bool) {
	m.t.Helper()
	testenv.Eventually(m.t, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

func (m *machine) awaitText(file, text string) {
	m.t.Helper()
	testenv.Eventually(m.t, fmt.Sprintf("%q in %s", text, file), func() error {
		if got := m.read(file); !strings.Contains(got, text) {
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
}

func (m *machine) awaitLog(text string) {
	m.t.Helper()
	m.until(text+" in the log", func() bool { return strings.Contains(m.log.String(), text) })
}

func (m *machine) await(what string, done func(*curatorv1.Node) bool) (n *curatorv1.Node) {
	m.t.Helper()
	testenv.Eventually(m.t, what, func() error {
		resp, err := m.ops.GetNode(m.t.Context(), &curatorv1.GetNodeRequest{Id: m.name})
		n = resp.GetNode()
		if err == nil && !done(n) {
			return fmt.Errorf("the node is %v", n)
		}
		return err
	})
	return n
}

func (m *machine) node() *curatorv1.Node {
	m.t.Helper()
	return m.await("the node", func(*curatorv1.Node) bool { return true })
}

func (m *machine) awaitState(state curatorv1.NodeState) *curatorv1.Node {
	m.t.Helper()
	return m.await(state.String(), func(n *curatorv1.Node) bool { return n.GetState() == state })
}

func (m *machine) awaitHealthy() *curatorv1.Node {
	m.t.Helper()
	return m.await("health", func(n *curatorv1.Node) bool { return n.GetHealth() == curatorv1.Health_HEALTH_HEALTHY })
}

func (m *machine) wantCleanup(want curatorv1.Cleanup) {
	m.t.Helper()
	if n := m.node(); n.GetState() != decommissioned || n.GetDecommission().GetCleanup() != want || n.GetDecommission().GetLastError() != "" {
		m.t.Fatalf("the node is %v with %v, want DECOMMISSIONED with %v", n.GetState(), n.GetDecommission(), want)
	}
}

func (m *machine) label(key, value string) {
	m.t.Helper()
	m.must(m.ops.SetNodeLabels(m.t.Context(), &curatorv1.SetNodeLabelsRequest{Id: m.name, Upsert: []*curatorv1.Label{{Key: key, Value: value}}}))
}

func (m *machine) decommission() {
	m.t.Helper()
	m.must(m.ops.DecommissionNode(m.t.Context(), &curatorv1.DecommissionNodeRequest{Id: m.name}))
}

func (m *machine) delete() {
	m.t.Helper()
	m.must(m.ops.DeleteNode(m.t.Context(), &curatorv1.DeleteNodeRequest{Id: m.name, Force: true}))
}

// running is an agent in this process or in another.
type running struct {
	m      *machine
	cancel func()
	done   chan struct{}
	err    error
	proc   *os.Process
}

func (m *machine) start() *running {
	ctx, cancel := context.WithCancel(context.Background())
	r, cfg := &running{m: m, cancel: cancel, done: make(chan struct{})}, m.cfg
	go func() {
		r.err = agent.Run(ctx, cfg)
		close(r.done)
	}()
	m.t.Cleanup(func() { cancel(); <-r.done })
	return r
}

// boot starts an agent, and waits until it is in service.
func (m *machine) boot() *running {
	m.t.Helper()
	r := m.start()
	m.awaitCalls("Heartbeat", 1)
	m.awaitHealthy()
	return r
}

// spawn starts the real program, with the ticket in its environment.
func (m *machine) spawn(args ...string) *running {
	m.t.Helper()
	args = append([]string{"--state-dir", m.cfg.StateDir, "--hooks-dir", m.cfg.HooksDir, "--name", m.name}, args...)
	cmd := exec.Command(testenv.Binary(m.t, "curator-agent"), args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CURATOR_TICKET="+m.cfg.Ticket, "COPY="+m.cfg.Ticket), &m.log
	m.ok(cmd.Start())
	r := &running{m: m, cancel: func() { _ = cmd.Process.Signal(syscall.SIGTERM) }, done: make(chan struct{}), proc: cmd.Process}
	go func() {
		r.err = cmd.Wait()
		close(r.done)
	}()
	m.t.Cleanup(func() { r.cancel(); <-r.done })
	return r
}

func (r *running) wait() error {
	r.m.t.Helper()
	select {
	case <-r.done:
	case <-time.After(time.Minute):
		r.m.t.Fatal("the agent is still running")
	}
	return r.err
}

func (r *running) succeeds() {
	r.m.t.Helper()
	r.m.ok(r.wait())
}

func (r *running) stop() {
	r.m.t.Helper()
	r.cancel()
	r.succeeds()
}

func (r *running) failsWith(want error) {
	r.m.t.Helper()
	if err := r.wait(); !errors.Is(err, want) {
		r.m.t.Fatalf("the agent ended with %v, want %v", err, want)
	}
}

func (r *running) failsSaying(text string) {
	r.m.t.Helper()
	if err := r.wait(); err == nil || !strings.Contains(err.Error(), text) {
		r.m.t.Fatalf("the agent ended with %v, want an error with %q", err, text)
	}
}

// mishap is what befalls one call.
type mishap struct {
	name        string
	sent, crash bool
}

var mishaps = []mishap{{"lost request", false, false}, {"lost reply", true, false}, {"crash before", false, true}, {"crash after", true, true}}

var errLost = fault.New(fault.OutcomeUnknown, "lost on the way")

// suffer starts an agent whose nth call of method has the mishap, and calls trigger to bring that about. After a
// crash it puts the disk back as it was at that call, whatever the dying agent wrote later, and starts another agent.
func (m *machine) suffer(h mishap, method string, nth int64, trigger func()) *running {
	m.t.Helper()
	var seen atomic.Int64
	var crashed atomic.Bool
	struck := make(chan string, 1)
	m.meddle.Store(new(func(called string, send func() error) error {
		if crashed.Load() {
			return errLost
		}
		if called != method || seen.Add(1) != nth {
			return send()
		}
		disk := m.read("state/state.json")
		crashed.Store(h.crash)
		if h.sent {
			_ = send()
		}
		struck <- disk
		return errLost
	}))
	r := m.start()
	trigger()
	m.until("a call of "+method, func() bool { return len(struck) > 0 })
	if !h.crash {
		return r
	}
	r.cancel()
	_ = r.wait()
	m.write("state/state.json", <-struck, 0o600)
	m.meddle.Store(nil)
	return m.start()
}
