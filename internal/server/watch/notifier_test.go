package watch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheBellHoldsBackOnlyForABurstToManyWatchers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b notifier
		for _, step := range []struct {
			pause             time.Duration
			changes, watchers int
			want              time.Duration
		}{
			{time.Second, 1, 1000, 0},
			{0, 1, 1000, 1000 * messageCost},
			{time.Second, 64, 1000, 1000 * messageCost},
			{0, 64, 10, 0},
			{0, 64, 1_000_000, maxHold},
		} {
			time.Sleep(step.pause)
			woken, start := b.next(), time.Now()
			b.notify(step.changes, step.watchers)
			b.notify(step.changes, step.watchers)
			<-woken
			if time.Since(start) != step.want {
				t.Errorf("%+v: woke after %v", step, time.Since(start))
			}
		}
	})
}
