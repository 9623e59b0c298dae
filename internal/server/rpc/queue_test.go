package rpc

import (
	"crypto/tls"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodecurator/nodecurator/internal/identity"
)

func idle() int { return 0 }

func TestMembersAndUsersShakeHandsFirstAndThenTheNewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, order := newHandshakeQueue(func() int { return easyBacklog }), make(chan string)
		agent := &tls.ClientHelloInfo{ServerName: identity.ServerName, SupportedProtos: []string{"h2"}}
		callers := map[string]*tls.ClientHelloInfo{
			"user":    {ServerName: identity.ServerName, SupportedProtos: []string{"h2", identity.PriorityProtocol}},
			"grpcurl": {SupportedProtos: []string{"h2"}}, "early agent": agent, "late agent": agent,
		}
		for _, name := range []string{"user", "early agent", "grpcurl", "late agent"} {
			go func() {
				done, _ := q.wait(t.Context(), applicantOf(callers[name]))
				done()
				order <- name
			}()
			synctest.Wait()
		}
		go q.run(t.Context())
		got := []string{<-order, <-order, <-order, <-order}
		if diff := cmp.Diff([]string{"user", "grpcurl", "late agent", "early agent"}, got); diff != "" {
			t.Error(diff)
		}
		time.Sleep(2 * maxYield)
	})
}

// storm has n agents wait at once, and counts the outcomes. Those that are admitted never finish their handshakes.
func storm(t *testing.T, q *handshakeQueue, n int) (admitted, turnedAway *atomic.Int64) {
	admitted, turnedAway = new(atomic.Int64), new(atomic.Int64)
	for range n {
		go func() {
			if _, err := q.wait(t.Context(), applicant{rank: rankAgent, patience: maxQueueTime}); errors.Is(err, errTurnedAway) {
				turnedAway.Add(1)
			} else {
				admitted.Add(1)
			}
		}()
	}
	synctest.Wait()
	go q.run(t.Context())
	return admitted, turnedAway
}

func TestHandshakesAreBoundedAndSilentOnesLoseTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandshakeQueue(idle)
		admitted, turnedAway := storm(t, q, 10*maxHandshakes)
		after := func(d time.Duration) string {
			time.Sleep(d)
			synctest.Wait()
			return fmt.Sprint(admitted.Load()/maxHandshakes, admitted.Load()%maxHandshakes, turnedAway.Load(), q.behind())
		}
		if got := []string{after(0), after(slowQueue), after(handshakeTurn)}; !cmp.Equal(got, []string{"1 0 0 false", "1 0 0 true", "2 0 0 true"}) {
			t.Errorf("rounds, remainder, turned away and behind are %q", got)
		}
		after(2 * maxQueueTime)
		if turnedAway.Load() < 3*maxHandshakes || admitted.Load()+turnedAway.Load() != 10*maxHandshakes || q.behind() {
			t.Errorf("in the end %d were admitted and %d turned away, and behind is %v", admitted.Load(), turnedAway.Load(), q.behind())
		}
	})
}

func TestABusyMemberTakesNewCallersSlowlyButNeverStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var backlog atomic.Int64
		backlog.Store(easyBacklog)
		admitted, _ := storm(t, newHandshakeQueue(func() int { return int(backlog.Load()) }), 200)
		time.Sleep(50*maxYield - 1)
		if admitted.Load() != 50 {
			t.Errorf("%d were admitted while it was busy, want 50", admitted.Load())
		}
		backlog.Store(easyBacklog - 1)
		time.Sleep(yieldStep)
		if admitted.Load() != 200 {
			t.Errorf("%d were admitted once it was not, want all 200", admitted.Load())
		}
	})
}

func TestAUserGetsATurnThoughAgentsHoldAllOfTheirs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandshakeQueue(idle)
		storm(t, q, 2*maxHandshakes)
		synctest.Wait()
		began := time.Now()
		if _, err := q.wait(t.Context(), applicant{rank: rankFirst, patience: maxQueueTime}); err != nil || time.Since(began) > 0 {
			t.Errorf("the user got %v after %v", err, time.Since(began))
		}
	})
}

func TestAMemberThatIsFarBehindSlowsOnlyAgentsFurther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandshakeQueue(func() int { return heavyBacklog })
		admitted, _ := storm(t, q, 200)
		time.Sleep(10*maxAgentYield - maxAgentYield/2)
		began := time.Now()
		_, err := q.wait(t.Context(), applicant{rank: rankFirst, patience: maxQueueTime})
		if admitted.Load() != 10 || err != nil || time.Since(began) > maxYield {
			t.Errorf("%d agents were admitted, want 10; a user got %v after %v", admitted.Load(), err, time.Since(began))
		}
		time.Sleep(2 * maxQueueTime)
	})
}

func TestASteadyFlowOfUsersShutsNoAgentOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandshakeQueue(func() int { return heavyBacklog })
		admitted, _ := storm(t, q, 200)
		for began := time.Now(); time.Since(began) < 10*maxAgentYield; time.Sleep(maxAgentYield / 2) {
			done, err := q.wait(t.Context(), applicant{rank: rankFirst, patience: maxQueueTime})
			if err != nil {
				t.Fatal(err)
			}
			done()
		}
		if got := admitted.Load(); got < 9 {
			t.Errorf("%d agents were admitted, want 9 or more", got)
		}
		time.Sleep(2 * maxQueueTime)
	})
}

func TestACallerWaitsAsLongAsItsReleaseDoesOrUntilItIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newHandshakeQueue(idle)
		waited := func(closed <-chan struct{}, protocols ...string) time.Duration {
			a, began := applicantOf(&tls.ClientHelloInfo{ServerName: identity.ServerName, SupportedProtos: protocols}), time.Now()
			a.closed = closed
			if _, err := q.wait(t.Context(), a); !errors.Is(err, errTurnedAway) {
				t.Fatalf("got %v from a queue that gives no turns", err)
			}
			return time.Since(began)
		}
		for range 100 {
			if d := waited(nil, "h2"); d >= 15*time.Second {
				t.Fatalf("an agent of the first release was kept for %v, after which it has gone", d)
			}
			if d := waited(nil, "h2", identity.PatientProtocol); d < time.Minute || d >= identity.Patience {
				t.Fatalf("a patient agent was kept for %v", d)
			}
		}
		closed := make(chan struct{})
		time.AfterFunc(time.Second, func() { close(closed) })
		if d := waited(closed, "h2", identity.PatientProtocol); d != time.Second {
			t.Errorf("a closed connection was kept for %v", d)
		}
	})
}
