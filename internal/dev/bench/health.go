package bench

import (
	"sync"
	"time"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// healthLog follows what WatchHealth says of every node but the members.
type healthLog struct {
	members []*curatorv1.Member

	mu                sync.Mutex
	healthy, timedOut map[string]bool
	// stale is set while healthy is not from the present stream.
	stale bool
	// grew is when a node last became healthy.
	grew time.Time
}

func newHealthLog(members []*curatorv1.Member) *healthLog {
	return &healthLog{members: members, healthy: map[string]bool{}, timedOut: map[string]bool{}}
}

func (h *healthLog) update(changes map[string]curatorv1.Health, whole bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if whole {
		clear(h.healthy)
		h.stale = false
	}
	for _, m := range h.members {
		delete(changes, m.GetNodeId())
	}
	for id, health := range changes {
		delete(h.healthy, id)
		switch health {
		case curatorv1.Health_HEALTH_HEALTHY:
			h.healthy[id], h.grew = true, time.Now()
		case curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT:
			h.timedOut[id] = true
		default:
		}
	}
}

// reached reports whether n nodes are healthy, and since when.
func (h *healthLog) reached(n int) (time.Time, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.grew, !h.stale && len(h.healthy) == n
}

// startOver returns how many nodes have timed out since it was last called, and distrusts the present stream.
func (h *healthLog) startOver() (timedOut int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	timedOut, h.stale = len(h.timedOut), true
	clear(h.timedOut)
	return timedOut
}
