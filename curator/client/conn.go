package client

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// conn is one connection to one member, and a watchdog over it. It never reconnects. One timer serves all its
// calls, and is set at most once in each callQuiet however many there are.
type conn struct {
	client    *Client
	endpoint  string
	grpc      *grpc.ClientConn
	socket    atomic.Pointer[net.Conn] // until gRPC takes it
	handshake handshake
	pin       *pin // what the member is verified against
	// lastProbe is the answer to the latest probe, until [Client.WhoAmI] takes it.
	lastProbe atomic.Pointer[lastProbe]
	// heartbeats is the open watch that can carry them, or nil.
	heartbeats atomic.Pointer[heartbeatStream]
	// lacksChangeStream says that the member is too old for one.
	lacksChangeStream atomic.Bool

	mu sync.Mutex
	// What is in flight. Writes are those calls and streams that could not be repeated elsewhere.
	calls, streams, writes int
	// heard is when the member last answered, and listed when it was last asked for the member list.
	heard, listed time.Time
	// asked is since when an answer has been owed, or zero. It outlasts a call that gives up, so that short
	// deadlines cannot hide a frozen member.
	asked time.Time
	// nextBeat is when the caller has been asked for its next heartbeat, which is interval after the last. Both may be zero.
	nextBeat time.Time
	interval time.Duration
	// took is how long the last answer was owed. The first includes the wait for the handshake.
	took time.Duration
	// extended is until when silence is excused, since this process was starved.
	extended time.Time
	// closeBy is set once the conn is draining.
	closeBy time.Time
	closed  bool
	timer   *time.Timer
	due     time.Time // zero while the timer is not set
}

type lastProbe struct {
	reply   *curatorv1.WhoAmIResponse
	refusal error
	at      time.Time
}

// use is one call or stream on a conn.
type use struct{ stream, write bool }

func (l *conn) count(u use, n int) {
	if u.stream {
		l.streams += n
	} else {
		l.calls += n
	}
	if u.write {
		l.writes += n
	}
}

// begin admits u, which must then be ended. It refuses a write to a member not heard from for long: a probe costs
// little, and a write to a frozen member has an unknown outcome.
func (l *conn) begin(u use) bool {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || !l.closeBy.IsZero() || u.write && now.Sub(l.heard) > 2*l.client.policy.streamQuiet {
		return false
	}
	l.count(u, 1)
	if l.asked.IsZero() {
		l.asked = now
	}
	l.schedule(now)
	return true
}

func (l *conn) end(u use, answered bool) {
	l.update(func(now time.Time) {
		l.count(u, -1)
		if answered {
			l.noteAnswer(now)
		}
	})
}

// noteAnswer notes an answer, under mu.
func (l *conn) noteAnswer(now time.Time) {
	if !l.asked.IsZero() {
		l.took = now.Sub(l.asked)
	}
	l.heard, l.asked = now, time.Time{}
	if l.calls > 0 {
		l.asked = now
	}
}

// drain closes the conn once its writes have ended, or after grace. Anything else can be repeated elsewhere.
func (l *conn) drain(grace time.Duration) {
	l.update(func(now time.Time) {
		if l.closeBy.IsZero() {
			l.closeBy = now.Add(grace)
		}
	})
}

func (l *conn) update(change func(now time.Time)) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	change(now)
	l.schedule(now)
}

// nextCheck returns when the watchdog must act unless something happens first, or zero for never.
func (l *conn) nextCheck(now time.Time) time.Time {
	policy := &l.client.policy
	switch {
	case l.closed:
		return time.Time{}
	case !l.closeBy.IsZero() && l.writes > 0:
		return l.closeBy
	case !l.closeBy.IsZero(), l.heard.Sub(l.listed) > policy.refresh:
		return now
	case now.Before(l.extended):
		return l.extended
	case !l.asked.IsZero():
		return l.asked.Add(max(policy.callQuiet, l.interval/intervalShare, min(2*l.took, policy.busyQuiet)))
	case l.streams > 0:
		return l.quietUntil()
	}
	return time.Time{}
}

// quietUntil is how long the member's silence is no reason for a probe. A heartbeat that is due soon will serve as one.
func (l *conn) quietUntil() time.Time {
	policy := &l.client.policy
	until := l.heard.Add(policy.streamQuiet)
	if beat := l.nextBeat.Add(2 * policy.callQuiet); beat.After(until) && beat.Sub(l.heard) < policy.refresh {
		return beat
	}
	return until
}

// headStart returns how long a member that is suspect has to answer before others are asked.
func (l *conn) headStart() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.patience()
}

// patience is headStart, under mu.
func (l *conn) patience() time.Duration {
	return max(l.client.policy.headStart, l.interval/intervalShare)
}

// redialPause returns how long to leave the member alone once the conn has failed. Its whole fleet may have lost it at
// once, and would slow its restart.
func (l *conn) redialPause() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.interval / intervalShare
}

// schedule only ever brings the timer forward. One that fires early sets itself again.
func (l *conn) schedule(now time.Time) {
	at := l.nextCheck(now)
	if at.IsZero() || !l.due.IsZero() && !l.due.After(at) {
		return
	}
	l.due = at
	if l.timer == nil {
		l.timer = time.AfterFunc(at.Sub(now), l.check)
	} else {
		l.timer.Reset(at.Sub(now))
	}
}

func (l *conn) check() {
	now := time.Now()
	l.mu.Lock()
	at, draining := l.nextCheck(now), !l.closeBy.IsZero()
	act := !at.IsZero() && !at.After(now)
	if act && !draining && l.extended.Before(cmp.Or(l.asked, l.heard)) {
		l.extended = now.Add(l.client.policy.extension(l.due, l.patience()))
		act = !l.extended.After(now)
	}
	l.due = time.Time{}
	if act {
		l.listed = now
	} else {
		l.schedule(now)
	}
	l.mu.Unlock()
	switch {
	case act && draining:
		l.close()
	case act:
		l.client.markSuspect(l, quiet)
	}
}

// probe asks the member whether it serves. Any answer but "not now" counts, a refusal of the caller too.
func (l *conn) probe(ctx context.Context) (endpoints []string, err error) {
	reply, err := curatorv1.NewCuratorServiceClient(l.grpc).WhoAmI(ctx, &curatorv1.WhoAmIRequest{})
	if transient(err) {
		if failure := l.handshake.failure.Load(); failure != nil {
			return nil, *failure
		}
		return nil, err
	}
	if err := l.followTrust(ctx, reply.GetTrust()); err != nil {
		return nil, err
	}
	l.handshake.stopKeepAlive()
	l.lastProbe.Store(&lastProbe{reply, err, time.Now()})
	l.update(func(now time.Time) {
		l.listed = now
		l.noteAnswer(now)
	})
	return slices.Clone(reply.GetEndpoints()), nil
}

func (l *conn) draining() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.closeBy.IsZero()
}

func (l *conn) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls+l.streams > 0
}

// answeredSince reports whether the member has answered anything after t.
func (l *conn) answeredSince(t time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard.After(t)
}

func (l *conn) close() {
	l.mu.Lock()
	l.closed = true
	if l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	// These fail only if they are closed already.
	_ = l.grpc.Close()
	if socket := l.socket.Swap(nil); socket != nil {
		_ = (*socket).Close()
	}
	l.client.mu.Lock()
	delete(l.client.conns, l)
	l.client.mu.Unlock()
}
