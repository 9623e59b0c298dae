package peer

import (
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/load"
)

// brokenAfter outlasts an election. A member whose calls to the leader have failed for longer takes no calls.
const brokenAfter = 3 * time.Second

// reach is what this member knows of the way to the leader. Raft has a port of its own, so a quorum says nothing of it.
type reach struct {
	mu sync.Mutex
	// failing is nil while the last call was answered. It starts with the first call since.
	failing *load.Stopwatch
	// limit is how long overload can excuse that.
	limit time.Duration
}

// calling leaves agents half of the heartbeat time-out to move to another member. A member that took their heartbeats
// for longer without passing them on would hide a machine from the leader, which could then approve a clone's clean-up.
func (r *reach) calling(meter *load.Meter, heartbeatTimeout time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failing == nil {
		r.failing, r.limit = new(meter.Start()), max(brokenAfter, heartbeatTimeout/2)
	}
}

func (r *reach) answered() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing = nil
}

func (r *reach) broken() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failing != nil && (r.failing.Elapsed() > brokenAfter || r.failing.Total() > r.limit)
}

// Unreachable says that this member has not been able to reach a leader for some seconds, or is nil.
func (r *Relay) Unreachable() error {
	if !r.reach.broken() || r.store.Leading() {
		return nil
	}
	leader := r.links.Leader()
	if leader.ID == "" || leader.ID == r.links.self {
		return fault.DespiteQuorum("this member has a quorum, but no member has been able to take the lead; see their logs")
	}
	return fault.DespiteQuorum("this member cannot reach the leader's API at %s; check the firewall, and try another member", leader.Endpoint)
}

// Contacts records when each other member last called this one as its leader.
type Contacts struct {
	mu    sync.Mutex
	began time.Time
	last  map[string]time.Time
}

// Reset starts a term, whose beginning counts as a call from everyone.
func (c *Contacts) Reset() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.began, c.last = time.Now(), nil
}

// Note records a call from the member with that node id.
func (c *Contacts) Note(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		c.last = map[string]time.Time{}
	}
	c.last[id] = time.Now()
}

// Silence returns how long ago a member last called.
func (c *Contacts) Silence(id string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return min(time.Since(c.began), time.Since(c.last[id]))
}

// Called reports whether a member has called after a time.
func (c *Contacts) Called(id string, after time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last[id].After(after)
}
