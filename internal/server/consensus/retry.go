package consensus

import (
	"context"
	"errors"
	"fmt"
)

// refusal is an error that another attempt would not cure.
type refusal struct{ error }

// retry repeats attempt until it succeeds or is refused, or ctx or e ends. An attempt that failed may still take
// effect later, so each must start from what it reads.
func (e *Etcd) retry(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := e.bind(ctx)
	defer cancel()
	var last error
	for ctx.Err() == nil {
		try, cancel := e.attemptContext(ctx)
		err := attempt(try)
		cancel()
		if refused, ok := errors.AsType[refusal](err); ok {
			return refused.error
		}
		if err == nil {
			return nil
		}
		if ctx.Err() == nil {
			last = err
		}
		sleep(ctx, retryPause)
	}
	if last == nil || errors.Is(last, context.Cause(ctx)) {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %s", context.Cause(ctx), last.Error())
}

// attemptContext bounds one attempt. It ends early when raft changes its leader, which is when proposals get lost.
func (e *Etcd) attemptContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	if e.Embedded() {
		changed := e.member.server.LeaderChangedNotify()
		go func() {
			select {
			case <-changed:
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	return ctx, cancel
}
