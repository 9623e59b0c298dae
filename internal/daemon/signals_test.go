package daemon

import (
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestASignalDeliveredTwiceCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals := make(chan os.Signal, 2)
		var counted atomic.Int32
		go func() {
			awaitSecond(signals, func() { counted.Add(1) })
			counted.Add(1)
		}()
		for _, step := range []struct {
			after time.Duration
			want  int32
		}{{time.Hour, 1}, {time.Millisecond, 1}, {time.Second, 2}} {
			time.Sleep(step.after)
			signals <- os.Interrupt
			synctest.Wait()
			if got := counted.Load(); got != step.want {
				t.Errorf("with one more signal after %v, %d have counted, want %d", step.after, got, step.want)
			}
		}
	})
}
