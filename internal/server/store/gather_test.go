package store

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAWriteWaitsOnlyForACrowdThatIsStillThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gatherer
		for _, step := range []struct {
			// underWay is from the last commit. One write is queued, and more arrive, 10 µs apart.
			underWay, arrive int
			// idle is the time from the last commit to that write.
			idle, want time.Duration
		}{
			{1, 0, 0, 0},
			{3, 0, 0, 0},
			{64, 31, 0, 310 * time.Microsecond},
			{64, 0, 0, maxGather},
			{1, 0, 0, 0},
			{64, 0, time.Second, 0},
		} {
			g.note(step.underWay)
			time.Sleep(step.idle)
			var queued atomic.Int64
			queued.Store(1)
			wake, start := make(chan struct{}, step.arrive), time.Now()
			go func() {
				for range step.arrive {
					time.Sleep(10 * time.Microsecond)
					queued.Add(1)
					wake <- struct{}{}
				}
			}()
			g.wait(func() int { return int(queued.Load()) }, wake)
			if time.Since(start) != step.want {
				t.Errorf("%+v: waited %v", step, time.Since(start))
			}
		}
	})
}
