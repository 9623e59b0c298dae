package client

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// maxPause keeps a whole fleet's return, jitter included, well inside the heartbeat time-out.
	maxPause = 3 * time.Second
	// silenceLimit is how long a member may ignore a connection when no other answers.
	// It is long, since reconnecting to an overloaded server only adds to its load.
	silenceLimit = 15 * time.Second
	// A node whose heartbeats are far apart has more time to leave a frozen member, and its fleet is probably large. So
	// it waits one part in intervalShare of their interval before it probes, and again before it asks other members.
	intervalShare = 5
)

// retryPolicy is how quickly a client suspects its member and tries again.
type retryPolicy struct {
	// stagger is how long one endpoint has to answer before the next is tried as well.
	stagger time.Duration
	// handshake is how long to wait for the TLS handshake when no other member answers.
	handshake time.Duration
	// A member is probed when it has sent nothing for callQuiet with a call waiting, or for streamQuiet with a
	// stream open. It then has headStart to answer before others are asked.
	callQuiet, streamQuiet, headStart time.Duration
	// A member whose last answer was slow is busy, and a probe would add to its load. It gets twice as long as that
	// answer took, up to busyQuiet.
	busyQuiet time.Duration
	// grace is how long a member that fell silent may still finish the writes that it has, once it is dropped.
	grace time.Duration
	// refresh is how old the member list of a client in use may get.
	refresh time.Duration
	// A timer that fires late shows that this process is starved, so that an answer may be waiting unread. The member
	// then gets lateFactor times that delay more.
	lateFactor int
	// A search in which nothing changes reports less and less often, but once in each slowReport.
	slowReport time.Duration
	// pingAfter is the silence after which gRPC pings. Members permit no less than 10 s.
	pingAfter time.Duration
	// The next pause is the total time waited so far, divided by divisor, and at least minPause.
	minPause, divisor time.Duration
}

// Users are few and someone is waiting for them, so they notice the end of an outage within a twentieth of its
// length. Nodes come in tens of thousands, so their pauses double, heartbeats stand in for their probes and pings, and a
// member that is slow because they all arrive at once does not send each of them to every other member too.
var (
	userPolicy = retryPolicy{
		stagger: 100 * time.Millisecond, callQuiet: time.Second, streamQuiet: 4 * time.Second, headStart: 500 * time.Millisecond,
		grace: 2 * time.Second, refresh: 5 * time.Second, minPause: 25 * time.Millisecond, divisor: 20, handshake: silenceLimit,
		slowReport: reportEvery, pingAfter: silenceLimit - pingTimeout,
	}
	nodePolicy = retryPolicy{
		stagger: time.Second, callQuiet: time.Second, streamQuiet: 7 * time.Second, headStart: time.Second,
		busyQuiet: 3 * time.Second, handshake: identity.Patience, lateFactor: 4, slowReport: 8 * reportEvery, pingAfter: time.Minute,
		grace: 2 * time.Second, refresh: time.Minute, minPause: 100 * time.Millisecond, divisor: 1,
	}
)

// extension returns how much longer a wait should last whose timer, for the time due, has just fired. A wait gets one
// at most, and no more than limit, or a node would still be with a frozen member when it times out.
func (p *retryPolicy) extension(due time.Time, limit time.Duration) time.Duration {
	const usualDelay = 50 * time.Millisecond
	if late := time.Since(due); late > usualDelay {
		return min(time.Duration(p.lateFactor)*late, limit)
	}
	return 0
}

// backoff is the time spent pausing in one run of failures.
type backoff time.Duration

func (b *backoff) next(p *retryPolicy) time.Duration {
	pause := min(max(time.Duration(*b)/p.divisor, p.minPause), maxPause)
	*b += backoff(pause)
	return pause/2 + rand.N(pause) //nolint:gosec // jitter is no secret
}

// sleep reports whether d passed before ctx or the client ended.
func (c *Client) sleep(ctx context.Context, d time.Duration) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	return wait.Sleep(ctx, d)
}
