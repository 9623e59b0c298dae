package peer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

func TestAMemberStopsServingOnceTheLeaderHasBeenOutOfReachForThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil, nil) // which knows no leader
		failFor := func(d time.Duration) error {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(maxRelayDelay) {
				r.flush(t.Context())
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

func TestWhatCouldNotBeRelayedIsKept(t *testing.T) {
	r := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil, nil)
	r.Beat("n", 1)
	r.NoteBusy()
	r.flush(t.Context())
	if len(r.waiting["n"]) != 1 || !r.busy.Load() {
		t.Errorf("the next batch has %v, and busy is %v", r.waiting, r.busy.Load())
	}
}
