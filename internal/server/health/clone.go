package health

import (
	"slices"
	"time"
)

const (
	// A restarted agent's earlier run never comes back, but its last heartbeat may be relayed late. That makes two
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
	id    uint64
	heard time.Time
}

func (c *cloneDetector) note(id uint64, now time.Time, timeout time.Duration) {
	if id == 0 {
		return
	}
	i := slices.IndexFunc(c.runs, func(r run) bool { return r.id == id })
	if i >= 0 && i == len(c.runs)-1 {
		c.runs[i].heard = now
		return
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		c.returns = 0
	}
	if i >= 0 {
		c.returns++
		c.runs = slices.Delete(c.runs, i, i+1)
	} else if len(c.runs) == rememberedRuns {
		c.runs = slices.Delete(c.runs, 0, 1)
	}
	c.runs, c.switched = append(c.runs, run{id, now}), now
}

// verdict says whether the node should be flagged. Silence proves nothing, so it leaves the flag as it is.
func (c *cloneDetector) verdict(healthy bool, now time.Time, timeout time.Duration) bool {
	if len(c.runs) == 0 || !healthy {
		return c.flagged
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		return false
	}
	return c.flagged || c.returns >= returnsOfAClone
}

// HasConflictingAgent reports whether a node's agent may not be the only one: a run from another boot has been heard within
// the time-out. That is too little to flag a clone, since the machine may just have restarted, but reason enough to
// let a clean-up wait.
func (t *Tracker) HasConflictingAgent(id string, runID uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.nodes[id]
	return p != nil && runID != 0 && slices.ContainsFunc(p.clone.runs, func(r run) bool {
		return r.id>>32 != runID>>32 && time.Since(r.heard) < t.timeout
	})
}
