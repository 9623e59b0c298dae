package peer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/load"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

func TestAMemberStopsServingOnceTheLeaderHasBeenOutOfReachForThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil, nil) // which knows no leader
		failFor := func(d time.Duration) error {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(maxRelayDelay) {
				r.flush(t.Context(), time.Minute)
			}
			return r.Unreachable()
		}
		for range 2 {
			if err := failFor(3 * time.Second); err != nil {
				t.Errorf("during an ordinary election: %v", err)
			}
			if err := failFor(maxRelayDelay); fault.ReasonOf(err) != fault.NotServing || fault.IsNoQuorum(err) {
				t.Errorf("after more than three seconds: %v", err)
			}
			r.reach.answered()
			r.Beat("n", 1) // it is the same with heartbeats to relay as without
		}
	})
}

func TestOverloadExcusesAnUnreachableLeaderOnlyForHalfTheHeartbeatTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{time.Second: 3 * time.Second, 16 * time.Second: 8 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			meter := &load.Meter{}
			go meter.Run(t.Context(), func() int { return 1 << 20 })
			r, began := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil, meter), time.Now()
			for ; r.Unreachable() == nil; time.Sleep(maxRelayDelay) {
				r.flush(t.Context(), timeout)
			}
			if served := time.Since(began); served != want+maxRelayDelay {
				t.Errorf("with a time-out of %v it took heartbeats for %v, want %v", timeout, served, want+maxRelayDelay)
			}
		})
	}
}

func TestWhatCouldNotBeRelayedIsKept(t *testing.T) {
	r := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil, nil)
	r.Beat("n", 1)
	r.NoteBusy()
	r.flush(t.Context(), time.Minute)
	if len(r.waiting["n"]) != 1 || !r.busy.Load() {
		t.Errorf("the next batch has %v, and busy is %v", r.waiting, r.busy.Load())
	}
}
