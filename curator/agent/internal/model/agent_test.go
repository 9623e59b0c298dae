package model

import (
	"errors"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// This file carries out an agent's decisions, as package agent does with real calls.

var errLost = errors.New("lost on the way")

func (w *world) parse(h *curatorv1.Hardware) *node.Hardware {
	parsed, err := node.ParseHardware("hardware", h)
	if err != nil {
		w.t.Fatal(err)
	}
	return parsed
}

func (m *machine) local() *decide.Local {
	return &decide.Local{Saved: m.disk.state, Progress: m.agent.progress, Key: fingerprint(m.disk.state.Key), Hardware: m.hardware, BootID: m.bootID(), Synced: true}
}

// call makes one write for an agent. If that lands, landed runs, although the reply may then be lost.
func (w *world) call(m *machine, action admission.Action, rule func(*node.Node) error, landed func()) error {
	if m.cutOff || w.sometimes(10) {
		return errLost
	}
	caller := admission.Caller{Kind: admission.Node, Key: fingerprint(m.disk.state.Key), RunID: m.agent.run, Hardware: w.parse(m.hardware)}
	n := w.record.node
	if (action == admission.BeginCleanup || action == admission.RotateKey) && caller.Key == n.Fingerprint() && n.RunsOn(caller.Hardware, caller.RunID) {
		w.tracker.NoteRun(n.Id, caller.RunID)
	}
	err := w.write(admission.Request{Caller: caller, Action: action}, rule)
	if err == nil && landed != nil {
		landed()
	}
	if w.sometimes(10) {
		return errLost
	}
	if fault.ReasonOf(err) == fault.UnknownIdentity {
		w.refuse(m)
	}
	return err
}

func (w *world) refuse(m *machine) {
	st := &m.disk.state
	if st.NextKey != "" && fingerprint(st.NextKey) == w.record.node.Fingerprint() {
		st.Key, st.NextKey = st.NextKey, ""
		return
	}
	w.note("an agent is refused", m)
	m.agent, m.disk.refusedAt = nil, w.now()
	decide.RememberRefusal(st, w.newID)
}

// watch brings an agent's view up to date. Between two of these it acts on an old one.
func (w *world) watch(m *machine) {
	if m.agent == nil || m.cutOff {
		return
	}
	if fingerprint(m.disk.state.Key) != w.record.node.Fingerprint() {
		w.refuse(m)
		return
	}
	if m.agent.view.GetVersion() != w.record.node.Version {
		w.note("an agent sees the record", m)
	}
	m.agent.view = w.record.node.Proto()
	decide.Remember(&m.disk.state, m.agent.view, m.hardware, w.newID)
	m.agent.progress.Observe(m.agent.view)

	if d, r := &m.disk, w.record; d.sawAt != 0 && r.restoredAt > d.sawAt {
		if d.saw.held.cloned && !r.held.cloned || w.distinct && d.saw.meant != m && r.meant == m && r.acceptedAt < r.restoredAt {
			w.note("an agent sees that a restore has forgotten another machine", m)
			d.sawForgottenAt = w.now()
		}
	}
	m.disk.saw, m.disk.sawAt = w.record, w.now()
	if m.disk.sawCancel == nil {
		m.disk.sawCancel = map[int]int{}
	}
	for _, request := range w.record.calledOff {
		if w.record.request == 0 {
			m.disk.sawCancel[request] = w.now()
		}
	}
}

func (w *world) heartbeat(m *machine) {
	a, n := m.agent, w.record.node
	if a != nil && !m.cutOff && a.view != nil && decide.SendsHeartbeats(a.view, m.local()) && n.HasAgent() && n.Fingerprint() == fingerprint(m.disk.state.Key) {
		w.tracker.Beat(n.Id, a.run, 0)
		a.heardAt, a.heardAs = w.ticks, m.disk.state.Key
	}
}

// reconcile is one pass.
func (w *world) reconcile(m *machine) {
	var tried [decide.Actions]bool
	for m.agent != nil && m.agent.view != nil {
		local := m.local()
		local.Tried = tried
		action := decide.Next(m.agent.view, local).Action
		if action == decide.Wait {
			return
		}
		tried[action] = true
		w.perform(m, action)
	}
}

func (w *world) perform(m *machine, action decide.Action) {
	a, st := m.agent, &m.disk.state
	switch action {
	case decide.VerifyIdentity:
		w.watch(m)
	case decide.Commit:
		_ = w.call(m, admission.Update, (*node.Node).Commit, nil)
	case decide.ReportHardware:
		a.progress.ReportedHardware = w.reportHardware(m) == nil
	case decide.ReportRollback:
		rule := func(n *node.Node) error { return n.ReportRollback(st.RollbackID, decide.RollbackSign(*st)) }
		_ = w.call(m, admission.Update, rule, func() { w.checkRollback(m) })
	case decide.RotateKey:
		w.rotate(m)
	case decide.Acknowledge:
		_ = w.begin(m)
	case decide.CleanUp:
		if w.begin(m) == nil && decide.Approved(w.record.node.Proto(), *st) {
			w.checkWipe(m)
			st.CleanupStarted = st.CleanupStarted || !m.disk.hookGone
			a.progress.Start(action, a.view)
		}
	case decide.ReportFailure:
		if w.call(m, admission.Update, func(n *node.Node) error { return n.FailCleanup(a.progress.Failure) }, nil) == nil {
			// The cluster takes a failure as a sign that the clean-up has begun, even if a restore has lost the approval.
			a.progress.Failure = ""
		}
		w.record.approved = w.record.approved || w.record.node.Decommission.GetLastError() != ""
	case decide.ReportSuccess:
		before := w.record.node
		rule := func(n *node.Node) error { return n.FinishCleanup(storagev1.Cleanup(st.Result())) }
		_ = w.call(m, admission.Update, rule, func() {
			if before.AwaitsCleanup() {
				w.checkDone(m)
			}
		})
	case decide.Reboot:
		w.startReboot(m)
	case decide.RunReadyHook:
		a.progress.Start(action, a.view)
	case decide.ReportRebootFailure:
		w.reportRebootFailure(m)
	case decide.FinishReboot:
		w.finishReboot(m)
	case decide.Finish:
		*st, m.agent = st.WithoutKeys(), nil
	case decide.StopAsCopy:
		m.agent = nil
	}
}

func (w *world) reportHardware(m *machine) error {
	on := w.parse(m.hardware)
	return w.call(m, admission.ReportHardware, func(n *node.Node) error {
		n.ReportHardware(on, w.parse(m.disk.state.Hardware.Proto()), m.agent.run)
		return nil
	}, func() {
		if !w.record.node.RunsOn(on, 0) {
			w.note("other hardware is flagged", m)
			w.record.flaggedBy = m
		}
	})
}

func (w *world) begin(m *machine) error {
	return w.call(m, admission.BeginCleanup, (*node.Node).BeginDecommission, func() {
		w.note("an agent is cleared to begin", m)
		w.checkSoleClaim(m, "cleared to begin")
		w.record.approved = true
	})
}

func (w *world) rotate(m *machine) {
	st := &m.disk.state
	if st.NextKey == "" {
		st.NextKey = fmt.Sprint("key-", w.now())
	}
	err := w.call(m, admission.RotateKey, func(n *node.Node) error { return n.Rotate(fingerprint(st.NextKey)) }, func() {
		w.note("a key is rotated", m)
		w.checkSoleClaim(m, "given a new key")
		w.record.flaggedBy = nil
	})
	if err == nil {
		st.Key, st.NextKey = st.NextKey, ""
	}
}
