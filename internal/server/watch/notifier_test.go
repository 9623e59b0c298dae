package watch

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWatchersAreHeldBackOnlyDuringABurstToMany(t *testing.T) {
	const hold = 1000 * messageCost
	synctest.Test(t, func(t *testing.T) {
		var b notifier
		for _, step := range []struct {
			pause time.Duration
			lone  bool
			// The commits come a millisecond apart.
			watchers, commits int
			want              time.Duration
		}{
			{time.Second, true, 1000, 1, 0},
			{0, true, 1000, 1, hold / 2},
			{time.Second, false, 1000, 1, hold / 2},
			{0, false, 1000, 101, 100*time.Millisecond + hold/2},
			{0, false, 1000, 1000, maxHolds * hold},
			{0, false, 10, 5, 0},
			{0, false, 1_000_000, 1000, maxHold},
		} {
			time.Sleep(step.pause)
			woken, start := b.next(), time.Now()
			for commit := 1; ; commit++ {
				b.notify(step.lone, step.watchers)
				var next <-chan time.Time
				if commit < step.commits {
					next = time.After(time.Millisecond)
				}
				select {
				case <-next:
					continue
				case <-woken:
				}
				break
			}
			if time.Since(start) != step.want {
				t.Errorf("%+v: woke after %v", step, time.Since(start))
			}
		}
	})
}
