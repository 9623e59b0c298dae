package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		start := time.Now()
		if !Sleep(ctx, 2*time.Second) || time.Since(start) != 2*time.Second {
			t.Errorf("the first sleep ended after %v", time.Since(start))
		}
		if Sleep(ctx, time.Hour) || time.Since(start) != 3*time.Second {
			t.Errorf("the second sleep ended after %v", time.Since(start))
		}
	})
}

func TestRetry(t *testing.T) {
	busy, refused := errors.New("busy"), errors.New("refused")
	for name, c := range map[string]struct {
		third error
		want  string
	}{
		"success":   {nil, ""},
		"permanent": {Permanent(refused), "refused"},
		"time-out":  {busy, "context deadline exceeded: busy"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			attempts := 0
			err := Retry(ctx, Backoff(time.Second, 4*time.Second), func() error {
				attempts++
				if attempts == 3 {
					return c.third
				}
				return busy
			})
			got := ""
			if err != nil {
				got = err.Error()
			}
			// A minute has room for 13 to 23 attempts at these pauses.
			if timedOut := errors.Is(err, context.DeadlineExceeded); got != c.want || !timedOut && attempts != 3 || timedOut && (attempts < 13 || attempts > 23) {
				t.Errorf("%s: got %q after %d attempts, want %q", name, got, attempts, c.want)
			}
		})
	}
}
