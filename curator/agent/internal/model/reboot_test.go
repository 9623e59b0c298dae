package model

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
)

// This file carries out an agent's decisions about a reboot.

func (m *machine) bootID() []byte { return fmt.Append(nil, m.boot) }

func (w *world) startReboot(m *machine) {
	a, request, boot := m.agent, decide.RebootRequest(m.agent.view), m.bootID()
	started := decide.Started(a.view, m.disk.state)
	if started != nil {
		boot = started.BootID
	}
	if w.call(m, admission.BeginReboot, func(n *node.Node) error { return n.BeginReboot(request, boot) }, nil) != nil || started != nil {
		return
	}
	w.note("a reboot hook starts", m)
	if m.rebootedFor.Equal(request) && !w.wentBack {
		w.violation("one request has rebooted a machine twice")
	}
	m.rebootedFor, m.disk.state.Reboot = request, &statefile.Reboot{Request: request, BootID: boot}
	a.progress.Start(decide.Reboot, a.view)
}

func (w *world) endRebootHook(m *machine) {
	rebooting := m.agent.progress.Running == hooks.Reboot
	if w.sometimes(3) {
		if rebooting {
			m.rebootedFor, m.disk.state.Reboot = time.Time{}, nil
		}
		m.agent.progress.End(errors.New("exit status 1"))
		return
	}
	m.agent.progress.End(nil)
	if rebooting {
		run := *m.disk.state.Reboot
		run.Ended = true
		m.disk.state.Reboot = &run
		w.powerOff(m)
	}
}

func (w *world) reportRebootFailure(m *machine) {
	a := m.agent
	failure := cmp.Or(a.progress.RebootFailure, decide.Interrupted)
	rule := func(n *node.Node) error {
		n.FailReboot(decide.RebootRequest(a.view), failure)
		return nil
	}
	if w.call(m, admission.Update, rule, nil) == nil {
		a.progress.RebootFailure = ""
	}
}

func (w *world) finishReboot(m *machine) {
	before, request := w.record.node, decide.RebootRequest(m.agent.view)
	_ = w.call(m, admission.Update, func(n *node.Node) error { return n.FinishReboot(request, m.bootID(), time.Now()) }, func() {
		if before.Rebooting() && !w.record.node.Rebooting() {
			w.note("a reboot finishes", m)
			if string(before.Maintenance.Reboot.BootId) == string(m.bootID()) || !w.tracker.IsHealthy(before.Id) {
				w.violation("a reboot has finished before the machine was back")
			}
		}
	})
}
