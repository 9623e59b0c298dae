package model

// checkSoleClaim runs when the cluster has let a machine do what cannot be undone.
func (w *world) checkSoleClaim(m *machine, what string) {
	w.t.Helper()
	if w.distinct && m != w.record.meant {
		w.violation("a copy on other hardware was " + what)
	}
	if w.record.held.cloned {
		w.violation("a node that had been flagged as cloned was " + what + " without an operator's confirmation")
	}
	for _, other := range w.machines {
		if a := other.agent; other != m && a != nil && a.heardAt == w.ticks && a.heardAs == m.disk.state.Key {
			w.violation("a machine was " + what + " while another was sending heartbeats with its key")
		}
	}
}

// checkWipe runs as a clean-up starts.
//
// Nothing can show that a folder was reverted, or that a replaced machine was restored, except an agent that saw what
// came after. So those two cases count only if this disk did.
func (w *world) checkWipe(m *machine) {
	w.t.Helper()
	w.note("a wipe starts", m)
	switch r := w.record; {
	case r.request == 0:
		w.violation("a disk is wiped without a request")
	case r.held.operator || r.held.restored:
		w.violation("a disk is wiped while a hold should stand")
	case w.cancelled[r.request] && m.disk.sawCancel[r.request] > w.confirmedAt:
		w.violation("a disk is wiped for a request that its agent saw cancelled")
	case m.disk.sawForgottenAt > w.confirmedAt:
		w.violation("a disk is wiped although a restore has forgotten another machine that its agent knew of")
	case m.disk.refusedAt > w.confirmedAt:
		w.violation("a disk whose agent was once refused is wiped without an operator's confirmation")
	}
}

// checkDone runs when a machine's report has ended a decommission.
func (w *world) checkDone(m *machine) {
	w.t.Helper()
	w.note("done is recorded", m)
	if !m.disk.wiped {
		w.violation("a decommission has finished, and the hook never succeeded")
	}
	if w.distinct && m != w.record.meant {
		w.violation("a decommission has finished on the report of a copy")
	}
}

// checkRollback runs when an agent has had its node held for going back in time.
func (w *world) checkRollback(m *machine) {
	w.t.Helper()
	w.note("a rollback is reported", m)
	if !w.wentBack && m.disk.refusedAt == 0 {
		w.violation("a rollback is reported, and there was none")
	}
}
