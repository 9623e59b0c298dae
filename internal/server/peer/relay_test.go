package peer

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

func TestAgentsAreSentAwayOnceTheLeaderHasBeenOutOfReachForThreeSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRelay(NewLinks("self", nil), store.New(store.Config{}), nil) // which knows no leader
		failFor := func(d time.Duration) error {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(maxRelayDelay) {
				r.flush(t.Context())
			}
			return r.Beat("n", 1)
		}
		if err := failFor(time.Minute); err != nil {
			t.Errorf("with nothing to relay: %v", err)
		}
		for range 2 {
			if err := failFor(3 * time.Second); err != nil {
				t.Errorf("during an ordinary election: %v", err)
			}
			if err := failFor(maxRelayDelay); fault.ReasonOf(err) != fault.NotServing {
				t.Errorf("after more than three seconds: %v", err)
			}
			r.recordOutcome(nil, time.Now(), nil) // a batch arrives
		}
	})
}
