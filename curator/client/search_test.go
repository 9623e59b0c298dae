package client

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var hasty = withPolicy(func(p *retryPolicy) {
	p.callQuiet, p.streamQuiet, p.headStart, p.grace = 50*time.Millisecond, 200*time.Millisecond, 50*time.Millisecond, 50*time.Millisecond
})

func TestFreshClientPassesEveryKindOfBadMember(t *testing.T) {
	t.Parallel()
	good, frozen, isolated, foreign := newFake(t, testCA), newFake(t, testCA), newFake(t, testCA), newFake(t, identity.NewCA("other"))
	thaw := frozen.freeze()
	isolated.notServing.Store(true)
	for range 10 {
		check(t, write(patient(t), dial(t, []string{good.addr, frozen.addr, isolated.addr, foreign.addr, testenv.FreeAddr(t)})))
	}
	wantCount(t, "writes", &good.calls, 10)
	thaw()
	await(t, "one connection for each client", func() bool {
		return good.open.Load() == 10 && frozen.open.Load()+isolated.open.Load()+foreign.open.Load() == 0
	})
}

func TestUnreachableNamesCauseAndWayOut(t *testing.T) {
	t.Parallel()
	frozen, isolated, foreign := newFake(t, testCA), newFake(t, testCA), newFake(t, identity.NewCA("other"))
	frozen.freeze()
	isolated.notServing.Store(true)
	dead := testenv.FreeAddr(t)
	for name, tc := range map[string]struct {
		endpoints, words []string
		is               error
	}{
		"refused":   {[]string{dead}, []string{dead + " (connection refused)", "is curatord running?", "loopback"}, ErrRefused},
		"foreign":   {[]string{foreign.addr}, []string{"another cluster", "use a config file"}, ErrWrongCluster},
		"frozen":    {[]string{dead, frozen.addr}, []string{dead + " (connection refused)", frozen.addr + " (no answer)"}, nil},
		"no quorum": {[]string{dead, isolated.addr}, []string{isolated.addr + " (this member has no quorum)", "more than half"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, expire := withExpiry(t)
			var heard error
			c := dial(t, tc.endpoints, OnUnreachable(func(err error) {
				// On a busy machine the first report may only be of silence.
				if ctx.Err() == nil && containsAll(err.Error(), tc.words) {
					heard = err
					expire()
				}
			}))
			err := write(ctx, c)
			wantError(t, err, codes.DeadlineExceeded, fault.NotServing, tc.words...)
			wantError(t, heard, codes.Unavailable, fault.NotServing)
			for _, target := range []error{ErrRefused, ErrWrongCluster} {
				if want := errors.Is(tc.is, target); errors.Is(err, target) != want || errors.Is(heard, target) != want {
					t.Errorf("%q should match %q: %v", err, target, want)
				}
			}
		})
	}
}

func TestCallWaitsForServerToReturn(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	var down atomic.Bool
	c := dial(t, []string{f.addr}, OnUnreachable(func(err error) { down.Store(errors.Is(err, ErrRefused)) }))
	check(t, read(patient(t), c))
	f.kill()
	reading := background(func() error { return read(patient(t), c) })
	await(t, "the outage to be noticed", down.Load)
	writing := background(func() error { return write(patient(t), c) })
	f.start()
	check(t, errors.Join(next(t, reading), next(t, writing)))
	wantCount(t, "calls", &f.calls, 3)
}

func TestFrozenMemberIsLeft(t *testing.T) {
	t.Parallel()
	t.Run("with a read", func(t *testing.T) {
		t.Parallel()
		c, first, second := dialPair(t)
		first.freeze()
		check(t, read(patient(t), c))
		wantCount(t, "reads on the second member", &second.calls, 1)
	})
	t.Run("with a write", func(t *testing.T) {
		t.Parallel()
		c, first, second := dialPair(t, withPolicy(func(p *retryPolicy) { p.streamQuiet, p.grace = time.Hour, time.Millisecond }))
		first.freeze()
		wantError(t, write(patient(t), c), codes.Unavailable, fault.OutcomeUnknown, first.addr)
		check(t, write(patient(t), c))
		wantCount(t, "writes on the second member", &second.calls, 1)
	})
	t.Run("with only calls that give up early", func(t *testing.T) {
		t.Parallel()
		c, first, _ := dialPair(t)
		first.freeze()
		testenv.Eventually(t, "a read", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			return read(ctx, c)
		})
	})
	t.Run("with only a stream", func(t *testing.T) {
		t.Parallel()
		c, first, second := dialPair(t)
		stream, err := c.Curator().Watch(patient(t), &curatorv1.WatchRequest{})
		check(t, err)
		check(t, next(t, first.streams).SendMsg(&curatorv1.WatchEvent{}))
		_, err = stream.Recv()
		check(t, err)
		first.freeze()
		_, err = stream.Recv()
		wantError(t, err, codes.Unavailable, fault.None)
		wantCount(t, "connections to the second member", &second.accepted, 1)
	})
	t.Run("before a write that follows a long pause", func(t *testing.T) {
		t.Parallel()
		c, first, second := dialPair(t)
		first.freeze()
		l := c.current.Load()
		l.update(func(now time.Time) { l.heard = now.Add(-time.Hour) })
		check(t, write(patient(t), c))
		wantCount(t, "writes on the second member", &second.calls, 1)
	})
}

func TestOnlyMemberIsNotRedialled(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	var reports atomic.Int64
	c := dial(t, []string{f.addr}, hasty, OnUnreachable(func(error) { reports.Add(1) }))
	check(t, read(patient(t), c))

	thaw := f.freeze()
	result, before := background(func() error { return write(patient(t), c) }), reports.Load()
	await(t, "the silence to be reported", func() bool { return reports.Load() > before })
	thaw()
	check(t, next(t, result))

	f.notServing.Store(true)
	result, before = background(func() error { return write(patient(t), c) }), f.probes.Load()
	await(t, "several probes", func() bool { return f.probes.Load() > before+5 })
	f.notServing.Store(false)
	check(t, next(t, result))
	wantCount(t, "connections", &f.accepted, 1)
}

func TestSilentConnectionIsReplacedInTheEnd(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]retryPolicy{"a user's": userPolicy, "a node's": nodePolicy} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, testCA)
			c := dial(t, []string{f.addr}, withPolicy(func(p *retryPolicy) { *p = policy }))
			check(t, read(patient(t), c))
			thaw := f.freeze()
			result := background(func() error { return read(patient(t), c) })
			await(t, "a new connection", func() bool { return f.accepted.Load() == 2 })
			thaw()
			check(t, next(t, result))
		})
	}
}

func TestSlowCallOnLiveMemberStays(t *testing.T) {
	t.Parallel()
	c, first, second := dialPair(t, trusting, withPolicy(func(p *retryPolicy) { p.callQuiet = 10 * time.Millisecond }))
	release := make(chan error)
	first.answer(func(context.Context) error { return <-release })
	result, before := background(func() error { return write(patient(t), c) }), first.probes.Load()
	await(t, "several probes", func() bool { return first.probes.Load() > before+5 })
	close(release)
	check(t, next(t, result))
	wantCount(t, "connections to the second member", &second.accepted, 0)
}

func TestLeavingLetsWritesFinish(t *testing.T) {
	t.Parallel()
	c, first, second := dialPair(t, trusting)
	release := make(chan error)
	first.answer(func(context.Context) error { return <-release })
	slow := background(func() error { return write(patient(t), c) })
	await(t, "the slow write to arrive", func() bool { return first.calls.Load() == 2 })
	first.notServing.Store(true)
	check(t, write(patient(t), c))
	wantCount(t, "writes on the second member", &second.calls, 1)
	close(release)
	check(t, next(t, slow))
	await(t, "the old connection to close", func() bool { return first.open.Load() == 0 })
}

func TestMemberThatAnswersOnlyProbesIsLeft(t *testing.T) {
	t.Parallel()
	c, first, second := dialPair(t, trusting)
	first.answer(func(context.Context) error { return errNoQuorum })
	check(t, write(patient(t), c))
	wantCount(t, "writes on the second member", &second.calls, 1)
}

func TestIdleClientIsSilent(t *testing.T) {
	t.Parallel()
	f, isolated := newFake(t, testCA), newFake(t, testCA)
	isolated.notServing.Store(true)
	c := dial(t, []string{f.addr}, hasty)
	wantCount(t, "connections before the first call", &f.accepted, 0)
	ctx, cancel := context.WithCancel(patient(t))
	_, err := c.Curator().Watch(ctx, &curatorv1.WatchRequest{})
	check(t, err)
	await(t, "probes for the open stream", func() bool { return f.probes.Load() > 2 })
	cancel() // and never read
	var l *conn
	await(t, "the stream and the last probe to end", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		l = c.current.Load()
		return c.search == nil && l != nil && !l.busy()
	})
	// Only the watchdog can start a probe by itself, so with no check due the client is silent for good.
	l.mu.Lock()
	due := l.nextCheck(time.Now())
	l.mu.Unlock()
	if !due.IsZero() {
		t.Errorf("an idle client will probe its member in %v", time.Until(due))
	}

	ctx, cancel = context.WithCancel(patient(t))
	defer cancel()
	c = dial(t, []string{isolated.addr}, OnUnreachable(func(error) { cancel() }))
	wantError(t, read(ctx, c), codes.Canceled, fault.NotServing)
	await(t, "the search to be given up", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.search == nil && len(c.conns) == 0
	})
}

func TestFirstWhoAmICostsOneCall(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	for calls := range int64(2) {
		me, err := c.WhoAmI(patient(t))
		if err != nil || me.GetName() != "oncall" {
			t.Fatal(me, err)
		}
		wantCount(t, "calls of WhoAmI", &f.probes, calls+1)
	}
}

func TestMemberListIsKeptFresh(t *testing.T) {
	t.Parallel()
	joined := testenv.FreeAddr(t)
	for name, tc := range map[string]struct {
		call    func(context.Context, *Client) error
		refresh time.Duration
	}{"by heartbeats": {heartbeat, time.Hour}, "by use": {read, 50 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFake(t, testCA)
			f.advertise(f.addr)
			changes := make(chan []string, 10)
			c := dial(t, []string{f.addr}, trusting, withPolicy(func(p *retryPolicy) { p.refresh = tc.refresh }),
				OnEndpoints(func(endpoints []string) { changes <- endpoints }))
			fixed := dial(t, nil, WithEndpoints(f.addr))
			check(t, tc.call(patient(t), c))
			f.advertise(f.addr, joined)
			await(t, "the new member", func() bool { return tc.call(patient(t), c) == nil && len(changes) > 0 })
			want := sortedSet([]string{f.addr, joined})
			if diff := cmp.Diff([][]string{want, want}, [][]string{<-changes, c.Endpoints()}); diff != "" {
				t.Error(diff)
			}
			check(t, tc.call(patient(t), fixed))
			if got := fixed.Endpoints(); len(got) != 1 {
				t.Errorf("a client with fixed endpoints learned %v", got)
			}
		})
	}
}

func TestLearning(t *testing.T) {
	t.Parallel()
	var m memberList
	m.known.Store(&[]string{"t:1", "t:2"})
	for _, step := range []struct {
		what, via        string
		advertised, want []string
	}{
		{"tunnels stay while one is in use", "t:1", []string{"m:1", "m:2"}, []string{"m:1", "m:2", "t:1", "t:2"}},
		{"a removed member goes", "t:1", []string{"m:2"}, []string{"m:2", "t:1", "t:2"}},
		{"no list changes nothing", "m:2", nil, []string{"m:2", "t:1", "t:2"}},
		{"nor does a malformed one", "m:2", []string{"m:2", "m"}, []string{"m:2", "t:1", "t:2"}},
		{"a member reached directly has the last word", "m:2", []string{"m:2"}, []string{"m:2"}},
	} {
		m.learn(step.advertised, step.via)
		if !slices.Equal(*m.known.Load(), step.want) {
			t.Fatalf("%s: got %v, want %v", step.what, *m.known.Load(), step.want)
		}
	}
}

func TestTicketAndNodeClients(t *testing.T) {
	t.Parallel()
	f, key := newFake(t, testCA), identity.NewKey()
	enrolling, err := DialTicket(identity.NewTicket(testCA.Fingerprint(), []string{f.addr}).Encode(), key.PEM())
	check(t, err)
	enrolled, err := Dial(Config{Endpoints: []string{f.addr}, CA: string(testCA.CertificatePEM()), Certificate: string(key.SelfSigned()), Key: string(key.PEM())})
	check(t, err)
	for _, c := range []*Client{enrolling, enrolled} {
		check(t, errors.Join(heartbeat(patient(t), c), c.Close()))
		if c.policy != nodePolicy {
			t.Error("a node retries at a user's pace")
		}
	}
	if dial(t, []string{f.addr}).policy != userPolicy {
		t.Error("a user retries at a node's pace")
	}
}

func TestANodeGivesABusyMemberLongerBeforeItProbes(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{
		time.Millisecond: time.Second, 800 * time.Millisecond: 1600 * time.Millisecond, time.Minute: 3 * time.Second,
	} {
		now := time.Now()
		l := &conn{client: &Client{policy: nodePolicy}, calls: 1, asked: now.Add(-took), listed: now}
		l.noteAnswer(now)
		if got := l.nextCheck(now).Sub(now); got != want {
			t.Errorf("after an answer that took %v it waits %v, want %v", took, got, want)
		}
	}
}

func TestANodeWithRareHeartbeatsGivesItsMemberLonger(t *testing.T) {
	for interval, want := range map[time.Duration]time.Duration{0: time.Second, 5 * time.Second: time.Second, 15 * time.Second: 3 * time.Second} {
		now := time.Now()
		l := &conn{client: &Client{policy: nodePolicy}, calls: 1, asked: now, heard: now, listed: now, interval: interval}
		if quiet := l.nextCheck(now).Sub(now); quiet != want || l.headStart() != want {
			t.Errorf("with heartbeats every %v it waits %v and then %v, want %v each", interval, quiet, l.headStart(), want)
		}
	}
}

func TestANodeLetsAMemberThatItHasLostRestartInPeace(t *testing.T) {
	t.Parallel()
	const interval = 5 * time.Second
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, withPolicy(func(p *retryPolicy) { *p = nodePolicy }))
	check(t, read(patient(t), c))
	l := c.current.Load()
	l.update(func(time.Time) { l.interval = interval })
	lost := time.Now()
	f.cut()
	check(t, read(patient(t), c))
	if took, least := time.Since(lost), interval/intervalShare/2; took < least || f.accepted.Load() != 2 {
		t.Errorf("connection %d answered after %v, want the second after %v or more", f.accepted.Load(), took, least)
	}
}

func TestANodeThatWasStarvedWaitsALittleLongerAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			policy               retryPolicy
			interval, late, want time.Duration
		}{
			{nodePolicy, 5 * time.Second, time.Millisecond, 0},
			{nodePolicy, 5 * time.Second, 100 * time.Millisecond, 400 * time.Millisecond},
			{nodePolicy, 5 * time.Second, 2 * time.Second, time.Second},
			{nodePolicy, 15 * time.Second, 2 * time.Second, 3 * time.Second},
			{userPolicy, 0, time.Second, 0},
		} {
			now := time.Now()
			l := &conn{client: &Client{policy: c.policy}, calls: 1, asked: now.Add(-10 * time.Second), interval: c.interval, due: now.Add(-c.late)}
			l.check()
			if probes := l.listed.Equal(now); probes != (c.want == 0) || !probes && l.due.Sub(now) != c.want {
				t.Errorf("%v late: probes is %v, and the next check is due at %v; want it after %v", c.late, probes, l.due, c.want)
			} else if !probes {
				l.timer.Stop()
				time.Sleep(c.want + c.late)
				if l.check(); !l.listed.Equal(time.Now()) {
					t.Errorf("%v late twice: it still does not probe", c.late)
				}
			}
		}
	})
}

func TestASearchOutlastsThePauseBetweenTwoTriesOfACall(t *testing.T) {
	t.Parallel()
	c := &Client{life: t.Context()}
	c.search = &search{client: c, done: make(chan struct{})}
	ctx, expire := context.WithCancel(t.Context())
	gaveUp := make(chan *conn)
	go func() { gaveUp <- c.acquire(ctx) }()
	await(t, "the call waits", c.search.needed)
	expire()
	next(t, gaveUp)
	if got := []bool{c.search.needed(), c.search.needed()}; !slices.Equal(got, []bool{true, false}) {
		t.Errorf("at the next two reports the search is needed: %v", got)
	}
}
