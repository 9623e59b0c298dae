package client

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
)

// suspicion is why a client looks for a member.
type suspicion int

const (
	// quiet: the member is due for a probe. It goes on taking calls during its head start.
	quiet suspicion = iota
	// failed: there is no member, or it has failed a call. It is asked first, since a new connection costs more.
	failed
	// useless: the member answers probes but keeps refusing a call. It is asked last.
	useless
)

// reportEvery is how often a search says that it has found nobody, and asks whether anyone still cares.
const reportEvery = time.Second

// search is a race between the endpoints, which the first to answer a probe wins. Each keeps its connection and
// tries again at its own pace, so that an election costs a client one handshake for each member at most.
type search struct {
	client    *Client
	incumbent *link // the link in doubt, or nil
	why       suspicion
	began     time.Time
	order     []string
	done      chan struct{}

	// These are guarded by client.mu.
	waiting int
	wanted  bool             // a call has waited since the last report
	causes  map[string]error // the last failure of each endpoint; run alone writes it
}

// outcome is the result of one try at an endpoint.
type outcome struct {
	endpoint   string
	link       *link // nil unless it answered
	advertised []string
	err        error
}

// acquire returns the link for a new call, waiting for one if need be. It returns nil if ctx or the client ends.
func (c *Client) acquire(ctx context.Context) *link {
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
		s.wanted = true
		c.mu.Unlock()
		select {
		case <-s.done:
		case <-ctx.Done():
		}
		c.mu.Lock()
		s.waiting--
		c.mu.Unlock()
	}
}

// doubt starts a search, unless l has been left or doubted already.
func (c *Client) doubt(l *link, why suspicion) {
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
func (c *Client) startSearch(incumbent *link, why suspicion) {
	order := c.Endpoints()
	rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	if incumbent != nil {
		order = slices.DeleteFunc(order, func(endpoint string) bool { return endpoint == incumbent.endpoint })
		if order = append(order, incumbent.endpoint); why != useless {
			slices.Reverse(order)
		}
	}
	c.search = &search{
		client: c, incumbent: incumbent, why: why, began: time.Now(), order: order,
		done: make(chan struct{}), wanted: true, causes: map[string]error{},
	}
	c.tasks.Go(c.search.run)
}

func (s *search) run() {
	c := s.client
	ctx, cancel := context.WithCancel(c.life)
	var contenders sync.WaitGroup
	outcomes := make(chan outcome)
	won := s.race(ctx, outcomes, func(endpoint string) {
		contenders.Go(func() { s.contend(ctx, endpoint, outcomes) })
	})
	cancel()
	contenders.Wait()
	// Before any call goes on, so that a program that makes one and exits has saved the list.
	c.members.learn(won.advertised, won.endpoint)

	c.mu.Lock()
	if c.life.Err() == nil {
		c.current.Store(won.link)
	}
	c.search = nil
	c.mu.Unlock()
	close(s.done)

	if won.link != nil {
		won.link.update(func(time.Time) {}) // its watchdog may have fired, in vain, during this search
	}
	if s.incumbent != nil && s.incumbent != won.link {
		if s.incumbentFailed() || s.why == useless {
			s.incumbent.leave(silenceLimit) // it is not frozen, so its writes will end by themselves
		} else {
			s.incumbent.leave(c.pace.grace)
		}
	}
}

// race returns the winner, or nothing if the client is closed or no longer needs a member.
func (s *search) race(ctx context.Context, outcomes <-chan outcome, start func(endpoint string)) outcome {
	c := s.client
	next := time.NewTimer(c.pace.stagger)
	defer next.Stop()
	if s.incumbent != nil {
		next.Reset(c.pace.headStart)
	}
	report := time.NewTicker(reportEvery)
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
			// Silence takes longer to mean anything than a refusal.
			if reported || time.Since(s.began) > reportEvery*3/2 {
				reported = s.report()
			}
			continue
		case <-next.C:
			if s.incumbentSpoke() {
				return outcome{link: s.incumbent}
			}
		case o := <-outcomes:
			if o.link != nil && o.link != s.incumbent && s.incumbentSpoke() {
				o.link.leave(0)
				return outcome{link: s.incumbent}
			}
			if o.link != nil {
				return o
			}
			if s.note(o) == len(s.order) && !reported {
				reported = s.report()
			}
		}
		c.doubt(s.incumbent, failed) // its head start is over
		if started < len(s.order) {
			start(s.order[started])
			started++
			next.Reset(c.pace.stagger)
		}
	}
}

// incumbentSpoke reports whether a member that was merely quiet has shown itself to be busy rather than frozen.
func (s *search) incumbentSpoke() bool {
	return s.why == quiet && !s.incumbentFailed() && s.incumbent.answeredSince(s.began)
}

func (s *search) incumbentFailed() bool { return s.causes[s.incumbent.endpoint] != nil }

// note records a failure, and returns how many endpoints have had one.
func (s *search) note(o outcome) int {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.causes[o.endpoint] = o.err
	return len(s.causes)
}

func (s *search) needed() bool {
	s.client.mu.Lock()
	wanted := s.wanted || s.waiting > 0
	s.wanted = false
	s.client.mu.Unlock()
	return wanted || s.incumbent != nil && s.incumbent.busy()
}

// report tells the client's owner that no member answers, and says whether it did.
func (s *search) report() bool {
	c := s.client
	if c.onUnreachable == nil {
		return false
	}
	err := c.unreachable()
	if err != nil {
		c.onUnreachable(err)
	}
	return err != nil
}

// contend tries one endpoint until it answers or ctx ends.
func (s *search) contend(ctx context.Context, endpoint string, outcomes chan<- outcome) {
	c := s.client
	var l *link
	if s.incumbent != nil && s.incumbent.endpoint == endpoint && !s.incumbent.left() {
		l = s.incumbent
	}
	defer func() {
		if l != nil && l != s.incumbent {
			l.close()
		}
	}()
	for pauses := backoff(0); ; {
		o := outcome{endpoint: endpoint}
		if l == nil {
			l, o.err = c.dial(ctx, endpoint)
		}
		if l != nil {
			o.advertised, o.err = l.probe(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return
		case o.err == nil:
			o.link = l
		case l != nil && Reason(o.err) == fault.None:
			// The connection has failed, or is winding down. In that case its writes can still succeed.
			l.leave(silenceLimit)
			l = nil
		}
		select {
		case outcomes <- o:
		case <-ctx.Done():
			return
		}
		if o.link != nil {
			l = nil // it is the race's now
			return
		}
		if !c.sleep(ctx, pauses.next(&c.pace)) {
			return
		}
	}
}
