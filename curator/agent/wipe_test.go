package agent_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// runOn gives the machine a mainboard with that serial, or with none, and a fresh boot.
func (m *machine) runOn(serial string) *machine {
	m.cfg.HostRoot = testenv.HostRoot(m.t, serial)
	return m
}

// addCard gives the machine a network card with a permanent address.
func (m *machine) addCard(name, address string) {
	dir := filepath.Join(m.cfg.HostRoot, "sys/class/net", name)
	m.ok(os.MkdirAll(dir, 0o700))
	m.ok(os.WriteFile(dir+"/addr_assign_type", []byte("0\n"), 0o600))
	m.ok(os.WriteFile(dir+"/address", []byte(address+"\n"), 0o600))
}

func (m *machine) force() {
	m.t.Helper()
	m.must(m.ops.DecommissionNode(m.t.Context(), &curatorv1.DecommissionNodeRequest{Id: m.name, Force: true}))
}

func (m *machine) release(hold string) {
	m.t.Helper()
	m.must(m.ops.ReleaseNode(m.t.Context(), &curatorv1.ReleaseNodeRequest{Id: m.name, Hold: hold}))
}

func (m *machine) awaitHold(hold string) *curatorv1.Node {
	m.t.Helper()
	return m.await("the hold "+hold, func(n *curatorv1.Node) bool { return nodeview.HasHold(n, hold) })
}

func (m *machine) awaitOtherHardware(serial string) *curatorv1.Node {
	m.t.Helper()
	return m.await("the flag", func(n *curatorv1.Node) bool {
		return n.GetOtherHardware() != nil && n.GetOtherHardware().GetSystemSerial() == serial
	})
}

// awaitPass returns once the agent has had its chance to act on the node as it is now.
func (m *machine) awaitPass() {
	m.t.Helper()
	for _, step := range []string{"first", "second"} {
		m.label("pass", step)
		m.awaitText("state/node.json", `"pass":"`+step+`"`)
	}
}

// withCopy enrols a machine, stops it, and returns a copy of its disk in another. Both have a clean-up.
func (m *machine) withCopy(original, other string) *machine {
	m.cfg.Address = "192.0.2.1"
	m.wipeHook("")
	m.runOn(original).boot().stop()
	twin := m.clone().runOn(other)
	twin.cfg.Address = "192.0.2.2"
	twin.wipeHook("")
	return twin
}

func TestACopyOnOtherHardware(t *testing.T) {
	c := newCases(t)
	for name, request := range map[string]func(*machine){"requested": (*machine).decommission, "forced": (*machine).force} {
		for _, serial := range []string{"COPY", ""} {
			c.run("is not wiped in place of the machine: "+name+" "+serial, func(t *testing.T, m *machine) {
				twin := m.withCopy("ORIGINAL", serial)
				request(m)
				copied := twin.start()
				m.awaitOtherHardware(serial)
				twin.awaitPass()
				twin.awaitLog("accept-hardware")
				if n := m.node(); n.GetDecommission().GetBegun() || n.GetStatus().GetExternalAddress() != "192.0.2.1" {
					t.Errorf("the copy has acted as the node: %v", n)
				}

				m.start().succeeds()
				copied.failsWith(agent.ErrDecommissionedElsewhere)
				m.wantWipes(1)
				twin.wantWipes(0)
			})
		}
	}

	c.run("becomes the node once it is accepted, and the former machine does not stay it", func(t *testing.T, m *machine) {
		twin := m.withCopy("OLD-BOARD", "NEW-BOARD")
		swapped := twin.start()
		m.awaitOtherHardware("NEW-BOARD")
		m.must(m.ops.AcceptHardware(t.Context(), &curatorv1.AcceptHardwareRequest{Id: m.name}))
		m.await("the new status", func(n *curatorv1.Node) bool {
			return n.GetStatus().GetExternalAddress() == "192.0.2.2" && n.GetHardware().GetSystemSerial() == "NEW-BOARD" && n.GetOtherHardware() == nil
		})
		m.start()
		m.awaitOtherHardware("OLD-BOARD")
		m.decommission()
		swapped.succeeds()
		twin.wantWipes(1)
		m.wantWipes(0)
	})

	c.run("can be accepted though the disk moved before the enrolment was committed", func(t *testing.T, m *machine) {
		m.meddle.Store(new(func(called string, send func() error) error {
			if called == "Commit" {
				return errLost
			}
			return send()
		}))
		first := m.runOn("OLD-BOARD").start()
		m.awaitCalls("Commit", 1)
		first.stop()
		m.ok(os.RemoveAll(m.path("state/versions.json"))) // as if it had died in that call
		m.meddle.Store(nil)

		m.runOn("NEW-BOARD").start()
		m.awaitOtherHardware("NEW-BOARD")
		m.awaitLog("accept-hardware")
		m.must(m.ops.AcceptHardware(t.Context(), &curatorv1.AcceptHardwareRequest{Id: m.name}))
		m.awaitHealthy()
	})

	c.run("cannot take the identity in a rotation, which shuts it out", func(t *testing.T, m *machine) {
		twin := m.withCopy("ORIGINAL", "COPY")
		m.must(m.ops.RequestKeyRotation(t.Context(), &curatorv1.RequestKeyRotationRequest{Id: m.name}))
		copied := twin.start()
		m.awaitOtherHardware("COPY")
		twin.awaitPass()
		m.start()
		copied.failsWith(agent.ErrUnknownIdentity)
		m.await("the flag to go", func(n *curatorv1.Node) bool { return n.GetOtherHardware() == nil && !n.GetKeyRotationRequested() })
	})

	c.run("is not wiped if its own card appears late", func(t *testing.T, m *machine) {
		const bmc = "00:00:5e:00:53:ff"
		m.runOn("").addCard("usb0", bmc)
		m.addCard("eth0", "00:00:5e:00:53:01")
		m.boot().stop()
		twin := m.clone().runOn("")
		twin.wipeHook("")
		twin.addCard("usb0", bmc)
		twin.start()
		twin.awaitPass()
		twin.addCard("eth0", "00:00:5e:00:53:02")
		m.decommission()
		m.await("an outcome", func(n *curatorv1.Node) bool { return n.GetState() == decommissioned || n.GetOtherHardware() != nil })
		twin.wantWipes(0)
	})

	c.run("cannot be the first to bind a node that an older leader enrolled", func(_ *testing.T, m *machine) {
		twin := m.withCopy("", "COPY")
		twin.write("state/state.json", strings.Replace(twin.read("state/state.json"), "{", `{"hardware": {"system_serial": "ORIGINAL"},`, 1), 0o600)
		twin.start()
		if n := m.awaitOtherHardware("COPY"); n.GetHardware().GetSystemSerial() != "ORIGINAL" {
			m.t.Errorf("the node is bound to %v", n.GetHardware())
		}
	})
}

func TestACopyWithTheSameIdentityOrNone(t *testing.T) {
	c := newCases(t)
	for _, serial := range []string{"SHARED", ""} {
		c.run("is not wiped when the original falls silent "+serial, func(t *testing.T, m *machine) {
			twin := m.withCopy(serial, serial)
			original := m.boot()
			copied := twin.boot()
			if n := m.awaitHold(nodeview.ClonedHold); n.GetStatus().GetExternalAddress() != "192.0.2.1" {
				t.Errorf("the record has the copy's address: %v", n.GetStatus())
			}
			original.stop()
			m.await("the flag to clear", func(n *curatorv1.Node) bool { return !n.GetCloned() })
			if _, err := m.ops.RequestKeyRotation(t.Context(), &curatorv1.RequestKeyRotationRequest{Id: m.name}); err == nil {
				t.Error("the copy can be given the identity")
			}
			m.decommission()
			twin.awaitPass()
			if n := m.node(); n.GetState() != requested || n.GetStatus().GetExternalAddress() != "192.0.2.1" {
				t.Errorf("the copy has acted as the node: %v", n)
			}

			copied.stop()
			m.release(nodeview.ClonedHold)
			m.start().succeeds()
			m.wantWipes(1)
			twin.wantWipes(0)
		})
	}

	c.run("is not wiped, nor is the original, when both come back to a forced decommission", func(_ *testing.T, m *machine) {
		twin := m.withCopy("", "")
		m.force()
		m.runOn("").start()
		twin.start()
		m.awaitHold(nodeview.ClonedHold)
		m.awaitPass()
		twin.awaitPass()
		m.wantWipes(0)
		twin.wantWipes(0)
	})
}

func TestACleanupThatDidNotSucceedIsAFailure(t *testing.T) {
	c := newCases(t)
	awaitFailure := func(m *machine, text string) {
		m.t.Helper()
		m.await("the failure", func(n *curatorv1.Node) bool {
			return n.GetState() == decommissioning && strings.Contains(n.GetDecommission().GetLastError(), text)
		})
	}
	finish := func(m *machine, r *running) {
		m.t.Helper()
		m.hook("decommission", "")
		r.succeeds()
		m.wantCleanup(cleanupDone)
	}

	c.run("a hook that deletes itself, across a restart", func(_ *testing.T, m *machine) {
		m.wipeHook(`rm "$0"; exit 1`)
		r := m.boot()
		m.decommission()
		awaitFailure(m, "is gone now")
		r.stop()
		r = m.start()
		m.awaitCalls("ReportCleanup", 1)
		awaitFailure(m, "is gone now")
		finish(m, r)
	})
	for _, name := range []string{"decommission.py", "Decommission", "decommission.d", "decommission~"} {
		c.run("a hook named "+name, func(_ *testing.T, m *machine) {
			m.hook(name, "")
			r := m.boot()
			m.decommission()
			awaitFailure(m, name+" to decommission")
			finish(m, r)
		})
	}
	// The last two make a process group of their own.
	for _, start := range []string{"sh -c JOB &", "timeout 100 sh -c JOB &", `bash -c "set -m; sh -c JOB &"`} {
		c.run("a hook that leaves its work in the background: "+start, func(_ *testing.T, m *machine) {
			m.write("job", "echo $$ >pid.new; mv pid.new pid; exec sleep 100", 0o600)
			m.hook("decommission", "rm -f pid\n"+strings.Replace(start, "-c JOB", "job", 1)+"\nawait pid")
			r := m.boot()
			m.decommission()
			awaitFailure(m, "still ran in the background")
			finish(m, r)
			m.until("the job is killed", m.gone)
		})
	}
	c.run("but not one whose background work has ended, or that starts a daemon", func(_ *testing.T, m *machine) {
		m.hook("decommission", "mkfifo gone; true >gone & cat gone\nsetsid sh -c 'touch detached; sleep 1' >/dev/null 2>&1 &\nawait detached")
		r := m.boot()
		m.decommission()
		r.succeeds()
		m.wantCleanup(cleanupDone)
	})
}

func TestTheStatusSaysWhetherThereIsACleanup(t *testing.T) {
	c := newCases(t)
	const present, absent = curatorv1.CleanupHook_CLEANUP_HOOK_PRESENT, curatorv1.CleanupHook_CLEANUP_HOOK_ABSENT
	for name, test := range map[string]struct {
		arrange func(*machine)
		want    curatorv1.CleanupHook
	}{
		"a hook":         {func(m *machine) { m.wipeHook("") }, present},
		"a function":     {func(m *machine) { m.cfg.Decommission = func(context.Context, *curatorv1.Node) error { return nil } }, present},
		"no hook":        {func(m *machine) { m.hook("changed", "") }, absent},
		"no hook folder": {func(m *machine) { m.cfg.HooksDir = "" }, absent},
	} {
		c.run(name, func(t *testing.T, m *machine) {
			test.arrange(m)
			m.boot()
			if got := m.node().GetStatus().GetCleanupHook(); got != test.want {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}

func TestMistakesThatAreCaught(t *testing.T) {
	c := newCases(t)
	c.run("a replacement ticket with another name", func(t *testing.T, old *machine) {
		old.boot().stop()
		resp, err := old.ops.ReplaceNode(t.Context(), &curatorv1.ReplaceNodeRequest{Id: old.name})
		old.ok(err)
		m := newMachine(t, old.cluster)
		m.cfg.Ticket = resp.GetTicket()
		m.start().failsSaying("this ticket replaces " + old.name)
		if !old.node().GetReplacementPending() {
			t.Error("the ticket is spent")
		}
		m.name, m.cfg.Name = old.name, "" // the host name is only a default
		m.boot()
	})
	c.run("a cancelled force keeps a requested rotation", func(t *testing.T, m *machine) {
		m.boot().stop()
		m.must(m.ops.RequestKeyRotation(t.Context(), &curatorv1.RequestKeyRotationRequest{Id: m.name}))
		m.force()
		m.must(m.ops.CancelDecommission(t.Context(), &curatorv1.CancelDecommissionRequest{Id: m.name}))
		if !m.node().GetKeyRotationRequested() {
			t.Error("the node is in service with its old key, and no rotation is requested")
		}
	})
	c.run("a host root that does not exist", func(t *testing.T, m *machine) {
		m.cfg.HostRoot = filepath.Join(m.dir, "hots")
		m.start().failsSaying("host root")
		if _, err := os.Stat(m.cfg.StateDir); err == nil {
			t.Error("the agent has begun to enrol")
		}
	})
	c.run("a damaged file of versions", func(_ *testing.T, m *machine) {
		m.boot().stop()
		m.write("state/versions.json", "{", 0o600)
		m.start().failsSaying("versions.json is damaged")
	})
}
