// Package wait sleeps and retries under a context.
package wait

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Sleep waits for d, or until ctx ends, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Jitter returns d, give or take a quarter, so that processes do not act in step.
func Jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2+1) }

// Backoff returns pauses that double from first up to limit. Each varies by a quarter, so that processes that failed
// together do not try again together.
func Backoff(first, limit time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: limit, Multiplier: 2, RandomizationFactor: 0.25}
}

// Permanent marks an error that another attempt would not cure. It returns nil for nil.
func Permanent(err error) error { return backoff.Permanent(err) }

// Retry calls attempt until it succeeds or returns a [Permanent] error. If ctx ends first, the error is the cause of
// that, with the text of the last failure before it.
func Retry(ctx context.Context, pauses backoff.BackOff, attempt func() error) error {
	var last error
	for pauses.Reset(); ctx.Err() == nil; Sleep(ctx, pauses.NextBackOff()) {
		err := attempt()
		if permanent, ok := errors.AsType[*backoff.PermanentError](err); ok {
			return permanent.Unwrap()
		}
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
	}
	if last == nil || errors.Is(last, context.Cause(ctx)) {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %s", context.Cause(ctx), last.Error())
}
