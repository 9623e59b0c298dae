package agent

import (
	"context"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// retry spaces out the tries at one job, with a jittered and capped back-off. The zero value is due at once. It
// holds no timer, and reads only the monotonic clock.
type retry struct {
	pauses backoff.BackOff
	next   time.Time
	logged string
}

// failed puts off the next try. It logs err unless that would repeat the last line.
func (r *retry) failed(log *slog.Logger, what string, err error) {
	if text := err.Error(); text != r.logged {
		r.logged = text
		log.Warn(what+"; will keep trying", "error", text)
	}
	r.putOff()
}

func (r *retry) putOff() {
	if r.pauses == nil {
		r.pauses = newBackoff()
	}
	r.next = time.Now().Add(r.pauses.NextBackOff())
}

func (r *retry) putOffAtMost(limit time.Duration) {
	r.putOff()
	r.next = time.Now().Add(min(r.wait(), wait.Jitter(limit)))
}

func (r *retry) hasFailed() bool { return !r.next.IsZero() }

func (r *retry) reset() { *r = retry{} }

// wait returns how long it is until the next try.
func (r *retry) wait() time.Duration {
	if r.next.IsZero() {
		return 0
	}
	return max(0, time.Until(r.next))
}

// retryUntilDone repeats a call until it succeeds, the cluster refuses it for good, or ctx ends.
func (a *agent) retryUntilDone(ctx context.Context, what string, call func(context.Context) error) error {
	var r retry // only for its log
	pauses := newBackoff()
	return wait.Retry(ctx, pauses, func() error {
		try, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		err := call(try)
		if err == nil || ctx.Err() != nil || !isRetryable(err) {
			return wait.Permanent(err)
		}
		if try.Err() != nil {
			pauses.Reset() // the client has backed off all that time, and a long pause would give up its place in a queue
		}
		if a.outage.Load() == nil {
			r.failed(a.log, what, err)
		}
		return err
	})
}

func newBackoff() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 250 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: 30 * time.Second}
}

// isRetryable reports whether the same call may succeed later with nobody's help.
func isRetryable(err error) bool {
	switch client.Reason(err) {
	case fault.None, fault.NotServing, fault.OutcomeUnknown, fault.Overloaded, fault.EnrolmentThrottled:
		return true
	default:
		return false
	}
}

func (a *agent) whoAmI(ctx context.Context, conn *client.Client, opts ...grpc.CallOption) (who *curatorv1.WhoAmIResponse, err error) {
	err = a.retryUntilDone(ctx, "cannot reach the cluster", func(ctx context.Context) (err error) {
		who, err = a.api(conn).WhoAmI(ctx, &curatorv1.WhoAmIRequest{}, opts...)
		return err
	})
	return who, err
}
