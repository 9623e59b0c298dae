package consensus

import (
	"context"
	"sync"
)

// Lifetime is how long an [Etcd] may be used, and owns its goroutines.
type Lifetime struct {
	// ctx ends on Close or Fail, and its cause says which.
	ctx    context.Context
	end    context.CancelCauseFunc
	failed chan struct{}
	// reason is set before failed is closed.
	reason error

	mu      sync.Mutex // orders Go against close
	running sync.WaitGroup
}

// NewLifetime returns a lifetime that has just begun.
func NewLifetime() *Lifetime {
	l := &Lifetime{failed: make(chan struct{})}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	return l
}

// Context ends with the lifetime.
func (l *Lifetime) Context() context.Context { return l.ctx }

// Go runs f in a goroutine that [Etcd.Close] waits for. It returns false if it is too late for that.
func (l *Lifetime) Go(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	l.running.Go(f)
	return true
}

// Fail ends the lifetime of a member that has stopped by itself. Call it at most once.
func (l *Lifetime) Fail(reason error) {
	l.reason = reason
	close(l.failed)
	l.end(reason)
}

func (l *Lifetime) close() {
	l.mu.Lock()
	l.end(ErrClosed)
	l.mu.Unlock()
	l.running.Wait()
}

// bind returns a context that also ends with the lifetime, with the same cause.
func (l *Lifetime) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if l.ctx.Err() != nil {
		cancel(context.Cause(l.ctx))
	}
	stop := context.AfterFunc(l.ctx, func() { cancel(context.Cause(l.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}
