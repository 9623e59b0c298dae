package load

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestATimeoutCountsOnlyTheTimeInWhichTheProcessKeptUp(t *testing.T) {
	for name, c := range map[string]struct{ overload, want time.Duration }{
		"at ease":               {0, 4 * time.Second},
		"overloaded for a time": {10 * time.Second, 14 * time.Second},
		"overloaded for good":   {time.Hour, 34 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, began := &Meter{}, time.Now()
				go m.Run(t.Context(), func() int {
					if time.Since(began) <= c.overload {
						return overloadedBacklog
					}
					return overloadedBacklog - 1
				})
				ctx, cancel := m.WithTimeout(t.Context(), 4*time.Second)
				defer cancel()
				<-ctx.Done()
				if took := time.Since(began); (took-c.want).Abs() > sampleInterval || !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
					t.Errorf("it ended after %v with %v, want %v", took, context.Cause(ctx), c.want)
				}
			})
		})
	}
}

func TestAFreezeIsLostTimeEvenBeforeTheNextSample(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Meter{}
		m.sample(time.Now(), false)
		watch := m.Start()
		time.Sleep(20 * time.Second)
		for range 2 {
			if got := watch.Elapsed(); got != 2*sampleInterval {
				t.Errorf("%v has elapsed, want %v", got, 2*sampleInterval)
			}
			m.sample(time.Now(), false)
		}
	})
}

func TestBacklogSeesGoroutinesThatWaitToRun(t *testing.T) {
	var stop atomic.Bool
	var spinners sync.WaitGroup
	for range 2 * overloadedBacklog * runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for !stop.Load() {
				runtime.Gosched()
			}
		})
	}
	busy := Backlog()
	stop.Store(true)
	spinners.Wait()
	if idle := Backlog(); busy < overloadedBacklog || idle >= overloadedBacklog/10 {
		t.Errorf("the backlog is %d when busy and %d when idle", busy, idle)
	}
}
