package agent_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const cleanupDone = curatorv1.Cleanup_CLEANUP_DONE

func (m *machine) wantNoKeys() {
	m.t.Helper()
	files, err := os.ReadDir(m.cfg.StateDir)
	m.ok(err)
	for _, file := range files {
		if text := m.read("state/" + file.Name()); strings.Contains(text, "PRIVATE KEY") || strings.Contains(text, "wireguard_key") {
			m.t.Errorf("%s still has a key", file.Name())
		}
	}
}

func (m *machine) awaitFailure(text string) *curatorv1.Node {
	m.t.Helper()
	return m.await("a failure with "+text, func(n *curatorv1.Node) bool {
		if n.GetState() == decommissioned {
			m.t.Fatalf("a failing clean-up gave %v", n)
		}
		return strings.Contains(n.GetDecommission().GetLastError(), text)
	})
}

// gone reports whether the process whose id a hook wrote to the file "pid" has ended.
func (m *machine) gone() bool {
	m.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(m.read("pid")))
	m.ok(err)
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func TestDecommission(t *testing.T) {
	c := newCases(t)

	c.run("the program cleans up and exits 0, now and at every later start", func(t *testing.T, m *machine) {
		m.wipeHook("cat >stdin; env >env")
		r := m.spawn()
		m.awaitHealthy()
		m.decommission()
		r.succeeds()
		m.wantCleanup(cleanupDone)
		m.wantNoKeys()
		m.awaitText("stdin", `"state":"DECOMMISSIONING"`)
		m.awaitText("state/node.json", `"state":"DECOMMISSIONED"`)
		if env := m.read("env"); strings.Contains(env, m.cfg.Ticket) || !strings.Contains(env, "CURATOR_NODE_NAME="+m.name+"\n") {
			t.Error("the hook's environment should have the node's name and no ticket")
		}
		m.delete()
		m.spawn().succeeds()
		m.wantWipes(1)
		m.wantNoRecord()
	})

	c.run("with no hook the record says so", func(_ *testing.T, m *machine) {
		r := m.boot()
		m.decommission()
		r.succeeds()
		m.wantCleanup(curatorv1.Cleanup_CLEANUP_NO_HOOK)
	})

	c.run("an agent that was offline acts on return, once the holds are gone", func(t *testing.T, m *machine) {
		m.wipeHook("")
		m.boot().stop()
		m.must(m.ops.HoldNode(t.Context(), &curatorv1.HoldNodeRequest{Id: m.name, Hold: &curatorv1.Hold{Name: "drain"}}))
		m.decommission()
		r := m.start()
		m.awaitCalls("Heartbeat", 5)
		m.wantWipes(0)
		m.must(m.ops.ReleaseNode(t.Context(), &curatorv1.ReleaseNodeRequest{Id: m.name, Hold: "drain"}))
		r.succeeds()
		m.wantWipes(1)
		m.wantCleanup(cleanupDone)
	})

	c.run("a failing hook shows on the node, and is tried until it succeeds", func(t *testing.T, m *machine) {
		m.wipeHook(`[ -e fixed ] && exit; seq 100000; printf '\033[2J\377disk is busy\n' >&2; exit 3`)
		r := m.boot()
		m.decommission()
		failure := m.awaitFailure("disk is busy").GetDecommission().GetLastError()
		if !strings.HasPrefix(failure, "hook decommission: exit status 3: ...") || !strings.HasSuffix(failure, `100000; \x1b[2J?disk is busy`) {
			t.Errorf("the error is %q", failure)
		}
		m.awaitText("wipes", "\n\n")
		m.awaitFailure("disk is busy")
		m.write("fixed", "", 0o600)
		r.succeeds()
		m.wantCleanup(cleanupDone)
	})

	for complaint, spoil := range map[string]func(*machine){
		"chmod +x":         func(m *machine) { m.write("hooks/decommission", "#!/bin/sh\n", 0o600) },
		"is a link":        func(m *machine) { m.ok(os.Symlink("nowhere", m.path("hooks/decommission"))) },
		"interpreter":      func(m *machine) { m.write("hooks/decommission", "#!/bin/sh\r\n", 0o700) },
		"is not a program": func(m *machine) { m.write("hooks/decommission", "true\n", 0o700) },
		"is not a file":    func(m *machine) { m.ok(os.Mkdir(m.path("hooks/decommission"), 0o700)) },
		"has no extension": func(m *machine) { m.write("hooks/decommission.sh", "#!/bin/sh\n", 0o700) },
		"the hooks folder": func(m *machine) { m.ok(os.Remove(m.cfg.HooksDir)) },
		"signal: killed":   func(m *machine) { m.hook("decommission", "kill -9 $$") },
		"time limit of 50ms": func(m *machine) {
			m.cfg.DecommissionTimeout = 50 * time.Millisecond
			m.hook("decommission", "trap 'exit 0' TERM; await never")
		},
		"without saying why": func(m *machine) {
			m.cfg.Decommission = func(context.Context, *curatorv1.Node) error { return errors.New("") }
		},
	} {
		c.run("failure: "+complaint, func(_ *testing.T, m *machine) {
			spoil(m)
			m.boot()
			m.decommission()
			m.awaitFailure(complaint)
		})
	}

	c.run("an agent killed during its hook ends the orphan, and finishes", func(t *testing.T, m *machine) {
		m.wipeHook(`exec 3>&1
			if [ -e pid ]; then grep -s '^State:.S' /proc/$(cat pid)/status >overlap; exit 0; fi
			sleep 120 & echo $! >pid; wait`)
		r := m.spawn()
		m.awaitHealthy()
		m.decommission()
		m.awaitText("pid", "\n")
		m.ok(r.proc.Kill())
		r.failsSaying("killed")
		if m.gone() || m.node().GetState() != decommissioning {
			t.Fatal("the hook should have outlived the agent")
		}
		m.spawn().succeeds()
		m.wantCleanup(cleanupDone)
		m.wantWipes(2)
		if m.read("overlap") != "" {
			t.Error("the second run overlapped the first")
		}
	})

	c.run("a hook that a stop interrupts has not succeeded", func(_ *testing.T, m *machine) {
		m.wipeHook(`[ -e pid ] && exit; trap 'exit 0' TERM; sleep 120 & echo $! >pid; wait`)
		r := m.boot()
		m.decommission()
		m.awaitText("pid", "\n")
		m.awaitCalls("Heartbeat", 3) // they go on during the hook
		r.stop()
		m.until("the hook's child to end", func() bool { return m.gone() })
		m.start().succeeds()
		m.wantWipes(2)
	})

	for _, call := range []struct {
		method string
		nth    int64
	}{{"BeginDecommission", 1}, {"BeginDecommission", 2}, {"ReportCleanup", 1}} {
		for _, h := range mishaps {
			c.run(fmt.Sprint(h.name, " ", call), func(_ *testing.T, m *machine) {
				m.wipeHook("")
				m.suffer(h, call.method, call.nth, func() { m.awaitHealthy(); m.decommission() }).succeeds()
				m.wantCleanup(cleanupDone)
				m.wantWipes(1)
				m.wantNoKeys()
			})
		}
	}

	c.run("no clean-up without the cluster's approval, whatever the record says", func(_ *testing.T, m *machine) {
		m.wipeHook("exit 1")
		m.meddle.Store(new(func(method string, send func() error) error {
			if method == "BeginDecommission" && m.read("wipes") != "" {
				return fault.New(fault.WrongState, "restored meanwhile")
			}
			return send()
		}))
		r := m.boot()
		m.decommission()
		m.awaitFailure("exit status 1")
		m.awaitCalls("BeginDecommission", 2)
		r.stop()
		m.start()
		m.awaitCalls("BeginDecommission", 2)
		m.wantWipes(1)
	})

	c.run("a missing record never runs the hook", func(_ *testing.T, m *machine) {
		m.wipeHook("")
		r := m.boot()
		m.delete()
		r.failsWith(agent.ErrUnknownIdentity)
		m.spawn().failsSaying("exit status 1")
		m.awaitLog("empty " + m.cfg.StateDir)
		m.wantWipes(0)
		m.wantNoRecord()
	})

	c.run("nor does a request that was deleted with its record", func(_ *testing.T, m *machine) {
		m.wipeHook("")
		m.boot().stop()
		m.decommission()
		m.delete()
		m.start().failsWith(agent.ErrUnknownIdentity)
		m.wantWipes(0)
	})

	for exit, want := range map[string]error{"0": nil, "1": agent.ErrUnknownIdentity} {
		c.run("a delete lets a running hook end, with exit "+exit, func(_ *testing.T, m *machine) {
			m.wipeHook("await go; exit " + exit)
			r := m.boot()
			m.decommission()
			m.awaitText("wipes", "\n")
			m.delete()
			m.awaitLog("run to its end")
			m.write("go", "", 0o600)
			r.failsWith(want)
			m.start().failsWith(want)
			m.wantWipes(1)
		})
	}

	c.run("a machine that was forced out cleans up, and its copy does not", func(t *testing.T, m *machine) {
		m.wipeHook("")
		m.boot().stop()
		twin := m.clone()
		twin.wipeHook("")
		m.must(m.ops.DecommissionNode(t.Context(), &curatorv1.DecommissionNodeRequest{Id: m.name, Force: true}))
		m.start().succeeds()
		m.wantWipes(1)
		m.wantCleanup(cleanupDone)
		twin.start().failsWith(agent.ErrDecommissionedElsewhere)
		twin.wantWipes(0)
	})

	c.run("so does one that is forced out while it runs", func(t *testing.T, m *machine) {
		m.wipeHook("")
		m.cfg.WireGuardConfig = m.path("wg.conf")
		r := m.boot()
		m.awaitText("wg.conf", "PrivateKey")
		m.must(m.ops.DecommissionNode(t.Context(), &curatorv1.DecommissionNodeRequest{Id: m.name, Force: true}))
		r.succeeds()
		m.wantWipes(1)
		m.wantCleanup(cleanupDone)
	})

	c.run("a full disk keeps neither the clean-up from finishing nor the keys from going", func(_ *testing.T, m *machine) {
		m.wipeHook("")
		r := m.boot()
		m.blockSaves(true)
		m.decommission()
		r.succeeds()
		m.wantCleanup(cleanupDone)
		m.wantNoKeys()
		m.start().succeeds()
		m.wantWipes(1)
	})

	c.run("a hook runs although its lock cannot be made", func(_ *testing.T, m *machine) {
		m.wipeHook("")
		r := m.boot()
		m.ok(os.Symlink("no/such/folder", m.path("state/hook.lock"))) // as on a read-only disk, even for root
		m.decommission()
		r.succeeds()
		m.wantCleanup(cleanupDone)
		m.wantWipes(1)
	})

	c.run("a hook may remove the state folder", func(_ *testing.T, m *machine) {
		m.wipeHook(`rm -r "$CURATOR_STATE_DIR"`)
		r := m.boot()
		m.decommission()
		r.succeeds()
		m.wantCleanup(cleanupDone)
		m.start().succeeds()
	})

	c.run("a hook that leaves nowhere to save is still reported", func(_ *testing.T, m *machine) {
		m.wipeHook(`mv state old; touch state`)
		r := m.boot()
		m.decommission()
		r.failsSaying("keys may still be on disk")
		m.wantCleanup(cleanupDone)
	})
}

// Each time, the cancel comes a little later, until the agent has won. Then a new machine starts over.
func TestCancelRacesTheAgent(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	cancelled := 0
	for range 15 {
		m := newMachine(t, cluster)
		var cleanups atomic.Int64
		m.cfg.Decommission = func(ctx context.Context, _ *curatorv1.Node) error {
			cleanups.Add(1)
			resp, err := m.ops.GetNode(ctx, &curatorv1.GetNodeRequest{Id: m.name})
			if state := resp.GetNode().GetState(); state != decommissioning {
				t.Errorf("the clean-up ran on a node that is %v (%v)", state, err)
			}
			return nil
		}
		r := m.boot()
		// The first cancel is sure to win: it comes after the agent has seen the request and before its answer.
		var once atomic.Bool
		m.meddle.Store(new(func(method string, send func() error) error {
			if method == "BeginDecommission" && !once.Swap(true) {
				if _, err := m.ops.CancelDecommission(t.Context(), &curatorv1.CancelDecommissionRequest{Id: m.name}); err != nil {
					t.Error(err)
				}
			}
			return send()
		}))
		m.decommission()
		m.until("the agent's answer", func() bool { return m.count("BeginDecommission").Load() > 0 })

		for delay := time.Duration(0); ; delay += delay/2 + 10*time.Microsecond {
			cancelled++
			if state := m.node().GetState(); state != up || cleanups.Load() != 0 || delay > time.Minute {
				t.Fatalf("after a cancel that won by %v: %v, and %d clean-ups", delay, state, cleanups.Load())
			}
			m.decommission()
			time.Sleep(delay)
			_, err := m.ops.CancelDecommission(t.Context(), &curatorv1.CancelDecommissionRequest{Id: m.name})
			if client.Reason(err) == fault.WrongState {
				break
			}
			m.ok(err)
		}
		r.succeeds()
		m.wantCleanup(cleanupDone)
		if cleanups.Load() != 1 {
			t.Fatalf("%d clean-ups", cleanups.Load())
		}
	}
	t.Logf("%d cancels won", cancelled)
}
