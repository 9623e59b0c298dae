package auth

import (
	"context"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// expiryInterval is how often users' streams are checked against the clock. An update can give any user an expiry.
const expiryInterval = 500 * time.Millisecond

// Streams ends the open streams of callers who lose their access.
type Streams struct {
	wake chan struct{}

	mu   sync.Mutex
	open map[identity.Fingerprint]map[*stream]struct{}
	// suspect holds keys whose record has changed since their streams were last checked.
	suspect map[identity.Fingerprint]struct{}
}

type stream struct {
	check   func() error
	end     context.CancelCauseFunc
	expires bool
}

// NewStreams returns a registry that follows a mirror whose store does not run yet.
func NewStreams(mirror *store.Mirror) *Streams {
	s := &Streams{
		wake:    make(chan struct{}, 1),
		open:    map[identity.Fingerprint]map[*stream]struct{}{},
		suspect: map[identity.Fingerprint]struct{}{},
	}
	mirror.Observe(s.update)
	return s
}

// Guard calls end with the error of check once that fails, until the returned function is called.
func (s *Streams) Guard(c *Caller, check func() error, end context.CancelCauseFunc) (release func()) {
	st := &stream{check: check, end: end, expires: c.User != nil}
	s.mu.Lock()
	if s.open[c.Key] == nil {
		s.open[c.Key] = map[*stream]struct{}{}
	}
	s.open[c.Key][st] = struct{}{}
	s.mu.Unlock()
	st.recheck() // the record may have changed since the call was let in

	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open[c.Key], st)
		if len(s.open[c.Key]) == 0 {
			delete(s.open, c.Key)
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
		var due []*stream
		select {
		case <-s.wake:
			due = s.takeSuspects()
		case <-tick.C:
			due = s.expiring()
		case <-ctx.Done():
			return
		}
		for _, st := range due {
			st.recheck()
		}
	}
}

func (s *Streams) takeSuspects() (due []*stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.suspect {
		for st := range s.open[key] {
			due = append(due, st)
		}
	}
	clear(s.suspect)
	return due
}

func (s *Streams) expiring() (due []*stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, streams := range s.open {
		for st := range streams {
			if st.expires {
				due = append(due, st)
			}
		}
	}
	return due
}
