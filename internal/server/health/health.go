// Package health turns heartbeats into each node's health, and notices clones. It lives in the leader's memory on
// the monotonic clock, and stores only the start and the end of each outage.
package health

import (
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/deadline"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The kinds of health.
const (
	Unknown  = curatorv1.Health_HEALTH_UNKNOWN
	Healthy  = curatorv1.Health_HEALTH_HEALTHY
	TimedOut = curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT
)

const (
	// SweepInterval is how often the leader must call [Tracker.Sweep].
	SweepInterval = 250 * time.Millisecond
	// After a gap of stallThreshold between sweeps, the process itself was stopped or starved, and heard nothing.
	stallThreshold = 2 * time.Second
)

// Tracker knows the health of the nodes that send heartbeats.
type Tracker struct {
	mu      sync.Mutex
	timeout time.Duration
	// Silence counts only from listening on: soon after this leader's term began, or when it last stalled.
	listening, swept time.Time
	// interrupted is when listening was last put back.
	interrupted time.Time
	// busy is until when a member was too busy to hear every node, or had told them to wait.
	busy time.Time
	// owed is when the silence that was allowed before the time-out was lowered runs out.
	owed time.Time
	// returned is when a node that was in service before that was last heard for the first time.
	returned time.Time
	nodes    map[string]*nodeState
	// due has when a sweep must next look at each node, and allDue says that the next one must look at all.
	due      deadline.Queue[string]
	allDue   bool
	watchers map[*watcher]struct{}
	// unsaved has the ids of the nodes whose stored outage may be out of date, and era is that of new outages.
	unsaved map[string]struct{}
	era     uint64
}

type nodeState struct {
	// expected is when the node went into service or got a new machine, and heard is zero until its first heartbeat.
	expected, heard time.Time
	// enrolled is when the node got its key, if this leader saw that.
	enrolled time.Time
	// forced says that the node is out of service, so that it has no health. Its clean-up is still to come.
	forced bool
	// silent says that the agent of a forced node had timed out at the last sweep.
	silent bool
	// announced is the health that watchers were last told.
	announced curatorv1.Health
	// outage is set while the node is shown as down. It never changes.
	outage *storagev1.Outage
	// ended is the last outage that a heartbeat has ended, until that is saved.
	ended *storagev1.Outage
	// doubted says that the stored outage is of another era, so that the next news of the node replaces it.
	doubted bool
	clone   cloneDetector
}

// New returns a tracker that follows a mirror whose store does not run yet.
func New(mirror *store.Mirror) *Tracker {
	t := NewDetached()
	mirror.Observe(t.Update)
	return t
}

// NewDetached returns a tracker that knows only what it is told with [Tracker.Update].
func NewDetached() *Tracker {
	return &Tracker{nodes: map[string]*nodeState{}, watchers: map[*watcher]struct{}{}, unsaved: map[string]struct{}{}}
}

// Update takes in changes to the records, one call at a time. Most commits bear on no node's health, and take no lock.
func (t *Tracker) Update(u store.Update) {
	timeout := u.Cluster.HeartbeatTimeout()
	if timeout == t.timeout && !slices.ContainsFunc(u.Nodes, bearsOnHealth) { // only this method writes the time-out
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if timeout < t.timeout {
		// Agents learn of a shorter interval only from their next heartbeat, which they may have been told to put off.
		// told is when that one is due at the latest. They get the whole of the old time-out from then.
		told := earlier(later(t.busy, t.listening), now.Add(t.timeout))
		t.owed = later(t.owed, later(now, told).Add(t.timeout))
		t.listenFrom(t.owed.Add(-timeout))
	}
	if timeout != t.timeout {
		t.timeout, t.allDue = timeout, true
	}

	for _, c := range u.Nodes {
		t.follow(c, now)
	}
}

func tracked(e *store.Entry) bool { return e != nil && (e.Active() || e.AwaitsCleanup()) }

func bearsOnHealth(c store.NodeChange) bool {
	if !tracked(c.Old) || !tracked(c.New) {
		return tracked(c.Old) || tracked(c.New)
	}
	return c.Old.Active() != c.New.Active() || c.Old.Cloned != c.New.Cloned || c.Old.Fingerprint() != c.New.Fingerprint()
}

func (t *Tracker) follow(c store.NodeChange, now time.Time) {
	if !tracked(c.New) {
		if tracked(c.Old) {
			t.tell(c.Old.Id, t.nodes[c.Old.Id], reading{health: Unknown})
			delete(t.nodes, c.Old.Id)
			t.due.Remove(c.Old.Id)
		}
		return
	}
	p := t.nodes[c.New.Id]
	switch {
	case p == nil:
		p = &nodeState{expected: now, announced: Unknown}
		t.nodes[c.New.Id] = p
		if c.Old != nil {
			p.enrolled = now
		}
	case c.Old.Fingerprint() != c.New.Fingerprint():
		p.clone, p.enrolled = cloneDetector{}, now
		if c.Old.Key == nil || c.New.Key == nil {
			p.expected, p.heard = now, time.Time{} // another machine, not just another key
		}
	}
	if forced := !c.New.Active(); forced != p.forced {
		p.forced, p.expected, p.heard = forced, now, time.Time{}
		t.announce(c.New.Id, p, Unknown)
	}
	p.clone.setFlag(c.New.Cloned)
	t.schedule(c.New.Id, p, now)
}

func (t *Tracker) listenFrom(at time.Time) {
	t.interrupted, t.allDue = time.Now(), true
	if at.After(t.listening) {
		t.listening = at
	}
}

// Reset forgets every heartbeat, for a term that begins now. Silence counts only after pause, since a member that was busy
// under the last leader may have told its agents to send nothing for that long.
func (t *Tracker) Reset(pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.swept = time.Now()
	t.listenFrom(t.swept.Add(pause))
	for id, p := range t.nodes {
		p.heard, p.enrolled, p.clone = time.Time{}, time.Time{}, cloneDetector{flagged: p.clone.flagged}
		t.tell(id, p, reading{health: Unknown})
		p.ended = nil
	}
	clear(t.unsaved)
}

// NoteBusy says that a member is too busy to hear every node, and may tell its agents to send nothing for as long as pause.
// Silence proves nothing until a time-out after that.
func (t *Tracker) NoteBusy(pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busy = later(t.busy, time.Now().Add(pause))
}

// Beat notes a heartbeat that one run of a node's agent sent, age ago.
func (t *Tracker) Beat(id string, run uint64, age time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.nodes[id]
	if p == nil {
		return
	}
	now := time.Now()
	defer t.schedule(id, p, now)
	at := now.Add(-max(age, 0))
	p.clone.note(run, at, now, t.timeout, t.enrolledWhileListening(p))
	if p.forced {
		return
	}
	if p.heard.IsZero() && !p.expected.After(t.listening) {
		t.returned = now
	}
	if at.After(p.heard) {
		p.heard = at
	}
	t.announce(id, p, t.healthOf(p, now))
}

// Of returns a node's health by what this leader has heard, and how long ago it was heard from, which is negative if it never was.
func (t *Tracker) Of(id string) (curatorv1.Health, time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p, now := t.nodes[id], time.Now()
	if p == nil {
		return Unknown, -1
	}
	if p.heard.IsZero() {
		return t.healthOf(p, now), -1
	}
	return t.healthOf(p, now), now.Sub(p.heard)
}

func (t *Tracker) healthOf(p *nodeState, now time.Time) curatorv1.Health {
	if p.forced {
		return Unknown
	}
	return t.agentHealth(p, now)
}

func (t *Tracker) agentHealth(p *nodeState, now time.Time) curatorv1.Health {
	switch {
	case !p.heard.IsZero() && now.Sub(p.heard) < t.timeout:
		return Healthy
	case now.Sub(t.swept) > stallThreshold || now.Before(t.timeoutOf(p)):
		return Unknown
	}
	return TimedOut
}

// timeoutOf returns from when, as things stand, the silence of a node that is not healthy is a time-out.
func (t *Tracker) timeoutOf(p *nodeState) time.Time {
	at := later(t.listening, p.expected).Add(t.timeout)
	if p.announced == TimedOut || p.silent {
		return at
	}
	at = later(at, t.busy.Add(t.timeout))
	if p.heard.IsZero() {
		// A large fleet may still be coming back, one TLS handshake after another.
		at = later(at, earlier(t.returned.Add(t.timeout/5), t.listening.Add(2*t.timeout)))
	}
	return at
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// Count returns how many of the nodes that send heartbeats are shown with each health.
func (t *Tracker) Count() map[curatorv1.Health]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	count := map[curatorv1.Health]int{Unknown: 0, Healthy: 0, TimedOut: 0}
	t.eachNode(func(_ string, p *nodeState) {
		if p.outage != nil {
			count[TimedOut]++
		} else if !p.forced {
			count[p.announced]++
		}
	})
	return count
}

// IsHealthy reports whether a node's heartbeats arrive.
func (t *Tracker) IsHealthy(id string) bool {
	health, _ := t.Of(id)
	return health == Healthy
}

// Unwell returns the health, by id, of each node that has an agent and is not known to be healthy. It is for budgets,
// where being down lets a node pass. So it takes any call of an agent for a sign of life, also that of a forced node.
func (t *Tracker) Unwell() map[string]curatorv1.Health {
	t.mu.Lock()
	defer t.mu.Unlock()
	unwell, now := map[string]curatorv1.Health{}, time.Now()
	t.eachNode(func(id string, p *nodeState) {
		if health := t.budgetHealth(p, now); health != Healthy {
			unwell[id] = health
		}
	})
	return unwell
}

// budgetHealth is the agent's health, except that a node is not down while any of its agents is heard.
func (t *Tracker) budgetHealth(p *nodeState, now time.Time) curatorv1.Health {
	health := t.agentHealth(p, now)
	if health != Healthy && p.clone.heardWithin(t.timeout, now) {
		return Unknown
	}
	return health
}
