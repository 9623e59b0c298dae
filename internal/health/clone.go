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

// cloneWatch looks for runs of an agent that take turns under one identity.
type cloneWatch struct {
	// flagged is what the node's record says.
	flagged bool
	// runs ends with the run that was heard last, which has been alone since switched.
	runs     []uint64
	switched time.Time
	// returns counts the heartbeats of runs that a later one had seemed to replace.
	returns int
}

func (c *cloneWatch) note(run uint64, now time.Time, timeout time.Duration) {
	if run == 0 || len(c.runs) > 0 && c.runs[len(c.runs)-1] == run {
		return
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		c.returns = 0
	}
	if i := slices.Index(c.runs, run); i >= 0 {
		c.returns++
		c.runs = slices.Delete(c.runs, i, i+1)
	} else if len(c.runs) == rememberedRuns {
		c.runs = slices.Delete(c.runs, 0, 1)
	}
	c.runs, c.switched = append(c.runs, run), now
}

// verdict says whether the node should be flagged. Silence proves nothing, so it leaves the flag as it is.
func (c *cloneWatch) verdict(healthy bool, now time.Time, timeout time.Duration) bool {
	if len(c.runs) == 0 || !healthy {
		return c.flagged
	}
	if now.Sub(c.switched) > quietTimeouts*timeout {
		return false
	}
	return c.flagged || c.returns >= returnsOfAClone
}
