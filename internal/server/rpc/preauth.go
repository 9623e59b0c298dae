package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc/tap"

	"github.com/nodecurator/nodecurator/internal/server/auth"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// preAuthTimeout is how long a caller who is not on record may take over a unary call.
const preAuthTimeout = 30 * time.Second

// preAuthLimiter bounds what callers who are not on record can make a member hold. The interceptor comes too late for that,
// since gRPC waits for a whole request first.
type preAuthLimiter struct {
	*interceptor
	// These are apart, so that open health watches cannot keep machines from enrolling.
	calls, probes *auth.Quota
}

func newPreAuthLimiter(i *interceptor) *preAuthLimiter {
	return &preAuthLimiter{
		interceptor: i,
		calls:       auth.NewQuota("calls with an unknown key", 256, 2048),
		probes:      auth.NewQuota("public calls", 64, 1024),
	}
}

// admit runs when a call's headers arrive, on the goroutine that reads the connection.
func (s *preAuthLimiter) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	caller, m := auth.Identify(s.Store.Mirror, auth.Connection(ctx)), s.methods[info.FullMethodName]
	if caller.OnRecord() || m == nil {
		return ctx, nil
	}
	quota := s.calls
	if m.permission == curatorv1.Permission_PERMISSION_PUBLIC {
		quota = s.probes
	}
	if err := quota.Take(caller); err != nil {
		return ctx, err
	}
	limited, cancel := ctx, context.CancelFunc(func() {})
	if !m.streams {
		limited, cancel = context.WithTimeout(ctx, preAuthTimeout)
	}
	context.AfterFunc(ctx, func() {
		cancel()
		quota.Return(caller)
	})
	return limited, nil
}
