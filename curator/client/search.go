package client

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// suspicion is why a client looks for a member.
type suspicion int

const (
	// quiet: the member is due for a probe. It goes on taking calls during its head start.
	quiet suspicion = iota
	// failed: there is no member, or it has failed a call. It is asked first, since a new connection costs more.
	failed
	// refusing: the member answers probes but keeps refusing a call. It is asked last.
	refusing
)

// reportEvery is how often a search says that it has found nobody, and asks whether anyone still cares.
const reportEvery = time.Second

// search is a race between the endpoints, which the first to answer a probe wins. Each keeps its connection and
// tries again on its own schedule, so that an election costs a client one handshake for each member at most.
type search struct {
	client  *Client
	suspect *conn // the suspect conn, or nil
	why     suspicion
	began   time.Time
	order   []string
	done    chan struct{}
	// finding is what the last report said, or nil if a cause has changed since. Only run uses it.
	finding error

	// These are guarded by client.mu.
	waiting int
	wanted  bool             // a call has stopped waiting since the last report
	causes  map[string]error // the last failure of each endpoint; run alone writes it
}

// outcome is the result of one try at an endpoint.
type outcome struct {
	endpoint   string
	conn       *conn // nil unless it answered
	advertised []string
	err        error
}

// acquire returns the conn for a new call, waiting for one if need be. It returns nil if ctx or the client ends.
func (c *Client) acquire(ctx context.Context) *conn {
	for {
		if l := c.current.Load(); l != nil {
			return l
		}
		c.mu.Lock()
		if l := c.current.Load(); l != nil || c.life.Err() != nil || ctx.Err() != nil {
			c.mu.Unlock()
			return l
		}
		if c.search == nil {
			c.startSearch(nil, failed)
		}
		s := c.search
		s.waiting++
		c.mu.Unlock()
		select {
		case <-s.done:
		case <-ctx.Done():
		}
		c.mu.Lock()
		// A caller that has timed out may be about to try again, and the search has a place in a busy member's queue.
		s.waiting, s.wanted = s.waiting-1, true
		c.mu.Unlock()
	}
}

// markSuspect starts a search, unless l has been dropped or is suspect already.
func (c *Client) markSuspect(l *conn, why suspicion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current.Load() != l {
		return
	}
	if why != quiet {
		c.current.Store(nil)
	}
	if c.search == nil {
		c.startSearch(l, why)
	}
}

// startSearch needs c.mu.
func (c *Client) startSearch(suspect *conn, why suspicion) {
	order := c.Endpoints()
	rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	if suspect != nil {
		order = slices.DeleteFunc(order, func(endpoint string) bool { return endpoint == suspect.endpoint })
		order = append(order, suspect.endpoint)
		if why != refusing {
			slices.Reverse(order)
		}
	}
	c.search = &search{
		client: c, suspect: suspect, why: why, began: time.Now(), order: order,
		done: make(chan struct{}), wanted: true, causes: map[string]error{},
	}
	c.tasks.Go(c.search.run)
}

func (s *search) run() {
	c := s.client
	ctx, cancel := context.WithCancel(c.life)
	var probers sync.WaitGroup
	outcomes := make(chan outcome)
	won := s.race(ctx, outcomes, func(endpoint string) {
		probers.Go(func() { s.probeUntilAnswered(ctx, endpoint, outcomes) })
	})
	cancel()
	probers.Wait()
	// Before any call goes on, so that a program that makes one and exits has saved the list.
	c.members.learn(won.advertised, won.endpoint)

	c.mu.Lock()
	if c.life.Err() == nil {
		c.current.Store(won.conn)
	}
	c.search = nil
	c.mu.Unlock()
	close(s.done)

	if won.conn != nil {
		won.conn.update(func(time.Time) {}) // its watchdog may have fired, in vain, during this search
	}
	if s.suspect != nil && s.suspect != won.conn {
		if s.suspectFailed() || s.why == refusing {
			s.suspect.drain(silenceLimit) // it is not frozen, so its writes will end by themselves
		} else {
			s.suspect.drain(c.policy.grace)
		}
	}
}

// race returns the winner, or nothing if the client is closed or no longer needs a member.
func (s *search) race(ctx context.Context, outcomes <-chan outcome, start func(endpoint string)) outcome {
	c := s.client
	// next says when to try one more endpoint.
	next := time.NewTimer(c.policy.stagger)
	defer next.Stop()
	var due time.Time
	var extensible time.Duration // by how much the wait may still be extended
	waitFor := func(d time.Duration) {
		due, extensible = time.Now().Add(d), d
		next.Reset(d)
	}
	if waitFor(c.policy.stagger); s.suspect != nil {
		waitFor(s.suspect.headStart())
	}
	period := reportEvery
	report := time.NewTimer(period)
	defer report.Stop()
	start(s.order[0])
	started, reported := 1, false
	for {
		select {
		case <-ctx.Done():
			return outcome{}
		case <-report.C:
			if !s.needed() {
				return outcome{}
			}
			if period = min(2*period, c.policy.slowReport); s.finding == nil {
				period = reportEvery
			}
			report.Reset(period)
			// Silence takes longer to mean anything than a refusal.
			if reported || time.Since(s.began) > reportEvery*3/2 {
				reported = s.report()
			}
			continue
		case <-next.C:
			if s.suspectAnswered() {
				return outcome{conn: s.suspect}
			}
			if more := c.policy.extension(due, extensible); more > 0 {
				waitFor(more)
				extensible = 0
				continue
			}
		case o := <-outcomes:
			if o.conn != nil && o.conn != s.suspect && s.suspectAnswered() {
				o.conn.drain(0)
				return outcome{conn: s.suspect}
			}
			if o.conn != nil {
				return o
			}
			if s.note(o) == len(s.order) && !reported {
				reported = s.report()
			}
		}
		c.markSuspect(s.suspect, failed) // its head start is over
		if started < len(s.order) {
			start(s.order[started])
			started++
			waitFor(c.policy.stagger)
		}
	}
}

// suspectAnswered reports whether a member that was merely quiet has shown itself to be busy rather than frozen.
func (s *search) suspectAnswered() bool {
	return s.why == quiet && !s.suspectFailed() && s.suspect.answeredSince(s.began)
}

func (s *search) suspectFailed() bool { return s.causes[s.suspect.endpoint] != nil }

// note records a failure, and returns how many endpoints have had one.
func (s *search) note(o outcome) int {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.causes[o.endpoint], s.finding = o.err, nil
	return len(s.causes)
}

func (s *search) needed() bool {
	s.client.mu.Lock()
	wanted := s.wanted || s.waiting > 0
	s.wanted = false
	s.client.mu.Unlock()
	return wanted || s.suspect != nil && s.suspect.busy()
}

// report tells the client's owner that no member answers, and says whether it did.
func (s *search) report() bool {
	c := s.client
	if c.onUnreachable == nil {
		return false
	}
	if s.finding == nil {
		s.finding = c.unreachable()
	}
	if s.finding != nil {
		c.onUnreachable(s.finding)
	}
	return s.finding != nil
}

// probe gives up on a suspect that stays silent. A new connection may wait for its handshake for longer.
func (s *search) probe(ctx context.Context, l *conn) (endpoints []string, err error) {
	if l == s.suspect {
		if l.grpc.GetState() == connectivity.Idle { // it has broken, and a call would only have gRPC try to reconnect
			return nil, status.Error(codes.Unavailable, errConnEnded.Error())
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, silenceLimit)
		defer cancel()
	}
	return l.probe(ctx)
}

// probeUntilAnswered tries one endpoint until it answers or ctx ends.
func (s *search) probeUntilAnswered(ctx context.Context, endpoint string, outcomes chan<- outcome) {
	c := s.client
	var l *conn
	if s.suspect != nil && s.suspect.endpoint == endpoint && !s.suspect.draining() {
		l = s.suspect
	}
	defer func() {
		if l != nil && l != s.suspect {
			l.close()
		}
	}()
	for pauses := backoff(0); ; {
		o := outcome{endpoint: endpoint}
		if l == nil {
			l, o.err = c.dial(ctx, endpoint)
		}
		if l != nil {
			o.advertised, o.err = s.probe(ctx, l)
		}
		switch {
		case ctx.Err() != nil:
			return
		case o.err == nil:
			o.conn = l
		case errors.Is(o.err, errMoved):
			// That is no failure of the member's.
			l.drain(silenceLimit)
			if l = nil; c.sleep(ctx, pauses.next(&c.policy)) {
				continue
			}
			return
		case l != nil && Reason(o.err) == fault.None:
			// The connection has failed, or is winding down. In that case its writes can still succeed.
			l.drain(silenceLimit)
			pauses = max(pauses, backoff(l.redialPause()))
			l = nil
		}
		select {
		case outcomes <- o:
		case <-ctx.Done():
			return
		}
		if o.conn != nil {
			l = nil // it is the race's now
			return
		}
		if !c.sleep(ctx, pauses.next(&c.policy)) {
			return
		}
	}
}
