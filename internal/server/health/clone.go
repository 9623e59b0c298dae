package health

import (
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
)

const (
	// A restarted agent's earlier run never comes back, but its last heartbeat may be held up on its way. That makes two
	// returns, one to each run, so it takes a third to prove two live agents.
	returnsOfAClone = 3
	rememberedRuns  = 8
	// The flag goes when one run alone has been heard for so many time-outs.
	quietTimeouts = 4
)

// cloneDetector looks for runs of an agent that take turns under one identity.
type cloneDetector struct {
	// flagged is what the node's record says.
	flagged bool
	// runs ends with the run that was heard last, which has been alone since switched.
	runs     []run
	switched time.Time
	// returns counts the heartbeats of runs that a later one had seemed to replace.
	returns int
}

// run is one start of an agent. The upper half of its id is the same for all runs of one boot.
type run struct {
	id uint64
	// first and heard are when its first and its last call arrived. booted is first for the earliest run of its boot.
	first, heard, booted time.Time
}

// note takes in a call that arrived at some time. enrolled says that the machine has only just got its key, so that
// no other can have had it for long.
func (c *cloneDetector) note(id uint64, at, now time.Time, timeout time.Duration, enrolled bool) {
	if id == 0 {
		return
	}
	i := slices.IndexFunc(c.runs, func(r run) bool { return r.id == id })
	if i >= 0 && at.After(c.runs[i].heard) {
		c.runs[i].heard = at
	}
	// A heartbeat from before the latest run began is no return. Each member that the earlier run used may relay one.
	if last := len(c.runs) - 1; i >= 0 && (i == last || at.Before(c.runs[last].first)) {
		return
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		c.returns = 0
	}
	latest := run{id: id, first: at, heard: at, booted: at}
	switch sibling := c.ofBoot(id); {
	case i >= 0:
		latest = c.runs[i]
		c.returns++
		c.runs = slices.Delete(c.runs, i, i+1)
	case sibling != nil:
		latest.booted = sibling.booted
	case enrolled && len(c.runs) == 0:
		latest.booted = time.Time{}
	}
	if len(c.runs) == rememberedRuns {
		c.runs = slices.Delete(c.runs, 0, 1)
	}
	c.runs, c.switched = append(c.runs, latest), now
}

// ofBoot returns a run from the same boot as id, or nil.
func (c *cloneDetector) ofBoot(id uint64) *run {
	if i := slices.IndexFunc(c.runs, func(r run) bool { return node.BootOf(r.id) == node.BootOf(id) }); i >= 0 {
		return &c.runs[i]
	}
	return nil
}

func (c *cloneDetector) heardWithin(timeout time.Duration, now time.Time) bool {
	return now.Sub(c.lastHeard()) < timeout
}

// lastHeard returns when any run was, or zero.
func (c *cloneDetector) lastHeard() (last time.Time) {
	for _, r := range c.runs {
		last = later(last, r.heard)
	}
	return last
}

// setFlag follows the record. After an operator has cleared the flag, two more turns bring it back.
func (c *cloneDetector) setFlag(flagged bool) {
	if c.flagged && !flagged {
		c.returns = min(c.returns, returnsOfAClone-2)
	}
	c.flagged = flagged
}

// verdict says whether the node should be flagged. Silence proves nothing, so it leaves the flag as it is.
func (c *cloneDetector) verdict(now time.Time, timeout time.Duration) bool {
	if len(c.runs) == 0 || now.Sub(c.runs[len(c.runs)-1].heard) >= timeout {
		return c.flagged
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		return false
	}
	return c.flagged || c.returns >= returnsOfAClone
}

// conflicts reports whether a run that was heard within the time-out cannot be an earlier start of mine on one boot.
func (c *cloneDetector) conflicts(mine run, now time.Time, timeout time.Duration) bool {
	return slices.ContainsFunc(c.runs, func(r run) bool {
		overlaps := !mine.first.IsZero() && r.heard.After(mine.first)
		return r.id != mine.id && now.Sub(r.heard) < timeout && (node.BootOf(r.id) != node.BootOf(mine.id) || overlaps)
	})
}

// NoteRun takes another call as a sign that a run is alive. It does not count for the node's health.
func (t *Tracker) NoteRun(id string, run uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p, now := t.nodes[id], time.Now(); p != nil {
		p.clone.note(run, now, now, t.timeout, t.enrolledWhileListening(p))
		t.schedule(id, p, now)
	}
}

func (t *Tracker) enrolledWhileListening(p *nodeState) bool {
	return !p.enrolled.IsZero() && !p.enrolled.Before(t.interrupted)
}

// HasConflictingAgent reports whether a node's agent may not be the only one. That is too little to flag a clone, since
// the machine may just have restarted, but reason enough to let a clean-up wait. A caller that names no run is taken
// for the one that was heard last.
func (t *Tracker) HasConflictingAgent(id string, runID uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.nodes[id]
	if p == nil {
		return false
	}
	mine := run{id: runID}
	for _, r := range p.clone.runs {
		if r.id == runID || runID == 0 {
			mine = r
		}
	}
	return p.clone.conflicts(mine, time.Now(), t.timeout)
}

// HasListened reports whether a second live agent would have been heard by now. That takes one time-out from when this
// leader began to listen, and one from when it first heard the run's boot: after a power cut, a machine and its copy
// come back together. Neither applies to the boot in which a machine enrolled while this leader was listening. It
// always takes one time-out from when a member was too busy to hear everyone.
func (t *Tracker) HasListened(id string, runID uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, now := t.nodes[id], time.Now()
	if p == nil || now.Sub(t.swept) > stallThreshold || now.Sub(t.busy) < t.timeout || !t.enrolledWhileListening(p) && now.Sub(t.listening) < t.timeout {
		return false
	}
	boot := p.clone.ofBoot(runID)
	return runID == 0 || boot != nil && now.Sub(boot.booted) >= t.timeout
}
