package agent_test

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// requestRotation returns the node as it was with the old key.
func (m *machine) requestRotation() *curatorv1.Node {
	m.t.Helper()
	before := m.node()
	m.must(m.ops.RequestKeyRotation(m.t.Context(), &curatorv1.RequestKeyRotationRequest{Id: m.name}))
	return before
}

// awaitRotation waits until the cluster has another key, and the agent has only that one and uses it.
func (m *machine) awaitRotation(before *curatorv1.Node) {
	m.t.Helper()
	m.await("a new key", func(n *curatorv1.Node) bool {
		return !bytes.Equal(n.GetKeyFingerprint(), before.GetKeyFingerprint()) && !n.GetKeyRotationRequested() && n.GetId() == before.GetId()
	})
	m.until("one key on disk", func() bool { return strings.Count(m.read("state/state.json"), "BEGIN PRIVATE KEY") == 1 })
	mark := fmt.Sprint(before.GetVersion())
	m.label("rotated", mark)
	m.awaitText("state/node.json", `"rotated":"`+mark+`"`)
	m.awaitCalls("Heartbeat", 2)
}

func TestKeyRotation(t *testing.T) {
	c := newCases(t)

	c.run("needs no restart, and shuts the old key out", func(t *testing.T, m *machine) {
		m.boot().stop()
		thief := m.clone()
		before := m.requestRotation() // while the agent is down
		r := m.start()
		m.awaitRotation(before)
		for range 3 {
			m.awaitRotation(m.requestRotation())
		}
		thief.start().failsWith(agent.ErrUnknownIdentity)
		r.stop()
		m.boot()
		if got := strings.Count(m.log.String(), "rotated the key"); got != 4 || m.node().GetCloned() {
			t.Errorf("%d rotations for 4 requests; node: %v", got, m.node())
		}
	})

	for _, h := range mishaps {
		c.run(h.name, func(_ *testing.T, m *machine) {
			var before *curatorv1.Node
			r := m.suffer(h, "RotateKey", 1, func() { m.awaitHealthy(); before = m.requestRotation() })
			m.awaitRotation(before)
			r.stop()
			m.boot()
		})
	}

	c.run("crash while trying the new key", func(_ *testing.T, m *machine) {
		m.boot().stop()
		before := m.requestRotation()
		m.holdRotation(true).stop()
		m.suffer(mishap{sent: true, crash: true}, "WhoAmI", 2, func() {})
		m.awaitRotation(before)
	})

	for _, sent := range []bool{false, true} {
		c.run(fmt.Sprint("a deletion is not taken for one, sent=", sent), func(_ *testing.T, m *machine) {
			m.wipeHook("")
			m.boot().stop()
			m.requestRotation()
			m.holdRotation(sent).stop()
			m.delete()
			m.start().failsWith(agent.ErrUnknownIdentity)
			m.wantWipes(0)
		})

		c.run(fmt.Sprint("a machine forced out half way still cleans up, sent=", sent), func(t *testing.T, m *machine) {
			m.boot().stop()
			m.requestRotation()
			m.holdRotation(sent).stop()
			m.must(m.ops.DecommissionNode(t.Context(), &curatorv1.DecommissionNodeRequest{Id: m.name, Force: true}))
			m.start().succeeds()
			m.wantCleanup(curatorv1.Cleanup_CLEANUP_NO_HOOK)
			m.wantNoKeys()
		})
	}

	c.run("offers no key that it could not save", func(t *testing.T, m *machine) {
		m.boot()
		m.blockSaves(true)
		before := m.requestRotation()
		m.awaitLog("cannot rotate the key")
		m.awaitCalls("Heartbeat", 10)
		if m.count("RotateKey").Load() != 0 {
			t.Fatal("the agent offered a key that a crash would lose")
		}
		m.blockSaves(false)
		m.awaitRotation(before)
	})

	c.run("does not disturb a running hook", func(_ *testing.T, m *machine) {
		m.hook("changed", `grep -q '"UP"' || exit 0; echo start >>runs; await go; echo end >>runs`)
		m.boot()
		m.awaitText("runs", "start")
		m.awaitRotation(m.requestRotation())
		m.write("go", "", 0o600)
		m.awaitText("runs", "start\nend\nstart\nend\n")
	})
}

// holdRotation starts an agent that gets as far as RotateKey and then hears nothing more until it is stopped.
func (m *machine) holdRotation(sent bool) *running {
	m.t.Helper()
	reached := make(chan struct{})
	m.meddle.Store(new(func(method string, send func() error) error {
		select {
		case <-reached:
			return errLost
		default:
		}
		if method != "RotateKey" {
			return send()
		}
		if sent {
			_ = send()
		}
		close(reached)
		return errLost
	}))
	r := m.start()
	m.until("RotateKey", func() bool { return m.count("RotateKey").Load() > 0 })
	cancel := r.cancel
	r.cancel = func() { cancel(); <-r.done; m.meddle.Store(nil) }
	return r
}

func TestOneIdentityOnTwoMachines(t *testing.T) {
	c := newCases(t)

	c.run("a replacement takes over, and the old machine is not wiped", func(t *testing.T, old *machine) {
		old.wipeHook("")
		r := old.boot()
		old.label("rack", "r4")
		before := old.node()
		resp, err := old.ops.ReplaceNode(t.Context(), &curatorv1.ReplaceNodeRequest{Id: old.name})
		old.ok(err)
		r.failsWith(agent.ErrUnknownIdentity)
		old.cfg.Ticket = resp.GetTicket()
		old.start().failsWith(agent.ErrUnknownIdentity)

		m := newMachine(t, old.cluster)
		m.name, m.cfg.Name, m.cfg.Ticket, m.cfg.Address = old.name, old.name, resp.GetTicket(), "192.0.2.9"
		r = m.boot()
		n := m.await("the new status", func(n *curatorv1.Node) bool { return n.GetStatus().GetExternalAddress() == "192.0.2.9" })
		if n.GetId() != before.GetId() || !maps.Equal(nodeview.Labels(n), nodeview.Labels(before)) || n.GetCloned() {
			t.Errorf("the node went from %v to %v", before, n)
		}
		m.decommission()
		r.succeeds()
		old.start().failsWith(agent.ErrUnknownIdentity)
		old.wantWipes(0)
	})

	c.run("a cloned disk is flagged, and the status does not flap", func(t *testing.T, m *machine) {
		m.cfg.Address = "192.0.2.1"
		m.boot().stop()
		twin := m.clone()
		twin.cfg.Address = "192.0.2.2"
		m.boot()
		copied := twin.boot()
		flagged := m.await("the flag", (*curatorv1.Node).GetCloned)
		m.awaitLog("another live agent")
		m.awaitCalls("Heartbeat", 10)
		twin.awaitCalls("Heartbeat", 10)
		if n := m.node(); n.GetVersion() != flagged.GetVersion() || m.count("UpdateStatus").Load()+twin.count("UpdateStatus").Load() != 2 {
			t.Errorf("the agents fought over the status: from %v to %v", flagged, n)
		}
		copied.stop()
		m.await("the survivor's status", func(n *curatorv1.Node) bool {
			return !n.GetCloned() && n.GetStatus().GetExternalAddress() == "192.0.2.1"
		})
	})
}

// blockSaves makes saving the state fail as on a full disk, even for root.
func (m *machine) blockSaves(block bool) {
	m.t.Helper()
	if temp := m.path("state/.state.json.tmp"); block {
		m.until("no save to be under way", func() bool { return os.MkdirAll(temp+"/in-the-way", 0o700) == nil })
	} else {
		m.ok(os.Rename(temp, m.path("out-of-the-way")))
	}
}
