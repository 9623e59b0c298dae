package auth

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodecurator/nodecurator/internal/fault"
)

const (
	failureBurst      = 20
	failuresPerSecond = 1
	// Past maxSources addresses with recent failures, the rest share one allowance.
	maxSources = 10_000
)

// Throttle limits the enrolments that fail from each address.
type Throttle struct {
	mu      sync.Mutex
	sources map[netip.Prefix]*rate.Limiter
	swept   time.Time
}

// Fail counts a failure, and returns an error if the address has had too many.
func (t *Throttle) Fail(from netip.Addr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sources == nil {
		t.sources = map[netip.Prefix]*rate.Limiter{}
	}
	if time.Since(t.swept) > time.Minute {
		t.swept = time.Now()
		maps.DeleteFunc(t.sources, func(_ netip.Prefix, l *rate.Limiter) bool { return l.Tokens() >= failureBurst })
	}
	source := networkOf(from)
	if t.sources[source] == nil && len(t.sources) >= maxSources {
		source = netip.Prefix{}
	}
	if t.sources[source] == nil {
		t.sources[source] = rate.NewLimiter(failuresPerSecond, failureBurst)
	}
	if !t.sources[source].Allow() {
		return fault.New(fault.EnrolmentThrottled, "too many enrolments from %s have failed: the limit is %d, and then %d a second; "+
			"check the ticket and the name, and try again", from, failureBurst, failuresPerSecond)
	}
	return nil
}
