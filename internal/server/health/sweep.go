package health

import (
	"time"
)

// The writer needs the tracker's lock, so whatever visits many nodes lets go of it after each lockedVisits.
const lockedVisits = 256

// Sweep tells watchers of time-outs. It returns the nodes whose clone flag is wrong, with what it should be. It looks only
// at the nodes whose deadline has passed, unless the rules have changed for all.
func (t *Tracker) Sweep() (cloned map[string]bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	began := time.Now()
	if began.Sub(t.swept) > stallThreshold {
		t.listenFrom(began)
	}
	t.swept = began
	if t.allDue {
		t.allDue = false
		t.eachNode(func(id string, _ *nodeState) { t.due.NoLaterThan(id, began) })
	}
	cloned = map[string]bool{}
	for visits := 1; ; visits++ {
		id, ok := t.due.TakeDue(began)
		if !ok {
			return cloned
		}
		p, now := t.nodes[id], time.Now()
		t.announce(id, p, t.healthOf(p, now))
		p.silent = t.isSilent(p, now)
		if is := p.clone.verdict(now, t.timeout); is != p.clone.flagged {
			cloned[id] = is
		}
		t.schedule(id, p, now)
		t.yieldAfter(visits)
	}
}

func (t *Tracker) isSilent(p *nodeState, now time.Time) bool {
	return p.forced && t.budgetHealth(p, now) == TimedOut
}

// schedule makes sure that a sweep looks at a node no later than when it could find something to change. It must follow
// every change of the node's state. A change of the tracker's that can only put time-outs off needs nothing.
func (t *Tracker) schedule(id string, p *nodeState, now time.Time) {
	if p.announced != t.healthOf(p, now) || p.silent != t.isSilent(p, now) || p.clone.verdict(now, t.timeout) != p.clone.flagged {
		t.due.NoLaterThan(id, now.Add(time.Nanosecond)) // which is after the start of any sweep under way
		return
	}
	var next time.Time
	consider := func(at time.Time) {
		if at.After(now) && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	if healthyUntil := p.heard.Add(t.timeout); healthyUntil.After(now) {
		consider(healthyUntil)
	} else if p.announced != TimedOut {
		consider(t.timeoutOf(p))
	}
	if p.forced {
		consider(p.clone.lastHeard().Add(t.timeout))
	}
	if p.clone.flagged {
		consider(p.clone.switched.Add(quietTimeouts*t.timeout + time.Nanosecond))
	}
	if !next.IsZero() {
		t.due.NoLaterThan(id, next)
	}
}

// eachNode visits the nodes. The tracker must be locked, but is not throughout, so nodes may come and go meanwhile.
func (t *Tracker) eachNode(visit func(id string, p *nodeState)) {
	visits := 0
	for id, p := range t.nodes {
		visit(id, p)
		visits++
		t.yieldAfter(visits)
	}
}

func (t *Tracker) yieldAfter(visits int) {
	if visits%lockedVisits == 0 {
		t.mu.Unlock()
		t.mu.Lock() // a goroutine that has waited for a millisecond gets it in between
	}
}
