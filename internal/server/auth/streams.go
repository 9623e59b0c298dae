package auth

import (
	"context"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/deadline"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// expiryInterval is how often the earliest expiry is compared with the clock. A timer would miss a change of the clock.
const expiryInterval = 500 * time.Millisecond

// Streams ends the open streams of callers who lose their access.
type Streams struct {
	mirror *store.Mirror
	wake   chan struct{}

	mu sync.Mutex
	// open has one stream of each key, which is linked to the others.
	open map[identity.Fingerprint]*stream
	// expiries has those of the users with open streams.
	expiries deadline.Queue[identity.Fingerprint]
	// suspect holds keys whose record has changed since their streams were last checked.
	suspect map[identity.Fingerprint]struct{}
}

type stream struct {
	check          func() error
	end            context.CancelCauseFunc
	previous, next *stream
}

// NewStreams returns a registry that follows a mirror whose store does not run yet.
func NewStreams(mirror *store.Mirror) *Streams {
	s := &Streams{
		mirror:  mirror,
		wake:    make(chan struct{}, 1),
		open:    map[identity.Fingerprint]*stream{},
		suspect: map[identity.Fingerprint]struct{}{},
	}
	mirror.Observe(s.update)
	return s
}

// Guard calls end with the error of check once that fails, until the returned function is called.
func (s *Streams) Guard(c *Caller, check func() error, end context.CancelCauseFunc) (release func()) {
	st := &stream{check: check, end: end}
	s.mu.Lock()
	if st.next = s.open[c.Key]; st.next != nil {
		st.next.previous = st
	}
	s.open[c.Key] = st
	s.mu.Unlock()
	s.followExpiry(c.Key)
	st.recheck() // the record may have changed since the call was let in
	return func() { s.release(c.Key, st) }
}

func (s *Streams) release(key identity.Fingerprint, st *stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.next != nil {
		st.next.previous = st.previous
	}
	switch {
	case st.previous != nil:
		st.previous.next = st.next
	case st.next != nil:
		s.open[key] = st.next
	default:
		delete(s.open, key)
		s.expiries.Remove(key)
	}
}

// followExpiry has a key's streams checked when its user's access ends, if it does.
func (s *Streams) followExpiry(key identity.Fingerprint) {
	if at := Identify(s.mirror, Origin{Key: key}).User.GetExpireTime(); at != 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open[key] != nil {
			s.expiries.NoLaterThan(key, time.Unix(0, at))
		}
	}
}

func (st *stream) recheck() {
	if err := st.check(); err != nil {
		st.end(err)
	}
}

func (s *Streams) update(u store.Update) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range u.LostKeys {
		s.suspect[key] = struct{}{}
	}
	for _, c := range u.Nodes {
		if c.Old != nil && (c.New == nil || c.New.State != c.Old.State || c.New.Fingerprint() != c.Old.Fingerprint()) {
			s.suspect[c.Old.Fingerprint()] = struct{}{}
		}
	}
	if len(s.suspect) > 0 {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// Run does the checking until ctx ends.
func (s *Streams) Run(ctx context.Context) {
	tick := time.NewTicker(expiryInterval)
	defer tick.Stop()
	for {
		select {
		case <-s.wake:
		case <-tick.C:
		case <-ctx.Done():
			return
		}
		for key, streams := range s.takeDue() {
			s.followExpiry(key)
			for _, st := range streams {
				st.recheck()
			}
		}
	}
}

// takeDue returns the streams of the keys that are suspect or have expired.
func (s *Streams) takeDue() map[identity.Fingerprint][]*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for key, ok := s.expiries.TakeDue(now); ok; key, ok = s.expiries.TakeDue(now) {
		s.suspect[key] = struct{}{}
	}
	due := map[identity.Fingerprint][]*stream{}
	for key := range s.suspect {
		for st := s.open[key]; st != nil; st = st.next {
			due[key] = append(due[key], st)
		}
	}
	clear(s.suspect)
	return due
}
