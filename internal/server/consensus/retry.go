package consensus

import (
	"context"
	"time"

	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// AttemptTimeout bounds one try at a small request. Raft drops proposals without telling anyone, and etcd's
	// own limit is over 6 s.
	AttemptTimeout = 2 * time.Second
	// RetryPause comes between two tries.
	RetryPause = 100 * time.Millisecond
)

// Attempter knows how long a request to its etcd is worth waiting for.
type Attempter interface {
	// Attempt returns the context for one try, which lasts [AttemptTimeout] at most.
	Attempt(context.Context) (context.Context, context.CancelFunc)
}

// Retry repeats attempt until it succeeds or fails with a [wait.Permanent] error, or ctx or life ends. An attempt
// that failed may still take effect later, so each must start from what it reads.
func Retry(ctx context.Context, life *Lifetime, etcd Attempter, attempt func(context.Context) error) error {
	ctx, cancel := life.bind(ctx)
	defer cancel()
	return wait.Retry(ctx, wait.Backoff(RetryPause, RetryPause), func() error {
		try, cancel := etcd.Attempt(ctx)
		defer cancel()
		return attempt(try)
	})
}
