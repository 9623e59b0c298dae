package changestream

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// maxRequestBytes keeps every message below a member's limit, since one above it would end the stream for all.
const maxRequestBytes = 512 << 10

var (
	// ErrNotSent says that the member has not made the call, which should now be made as a unary one.
	ErrNotSent = errors.New("the call was not sent on a stream")
	// ErrUnsupported is the [ErrNotSent] of a member that is too old for such streams.
	ErrUnsupported = fmt.Errorf("%w: the member has none", ErrNotSent)
)

// Pool has one stream for each route that is in use. A stream opens at its first call, and ends when it is idle.
type Pool[Route comparable] struct {
	// Connect returns the connection for a route, and a context for the stream on it.
	Connect func(Route) (context.Context, grpc.ClientConnInterface, error)

	running sync.WaitGroup

	mu sync.Mutex
	// current takes each route's new calls. open also has the streams that only wait for their last outcomes.
	current map[Route]*stream
	open    map[*stream]struct{}
	closed  bool
}

// Call makes a call of a method that a stream [Carries], and returns the encoded reply. Apart from [ErrNotSent], its
// errors mean what those of a unary call do.
func (p *Pool[Route]) Call(ctx context.Context, route Route, method string, request proto.Message) ([]byte, error) {
	body, err := proto.Marshal(request)
	if err != nil || len(body) > maxRequestBytes || ctx.Err() != nil {
		return nil, ErrNotSent // and the unary call says what is wrong
	}
	c := &call{entry: Entry{Field: fields[method], Body: body}, done: make(chan struct{})}
	s := p.add(route, c)
	if s == nil {
		return nil, ErrNotSent
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		s.abandon(c, status.FromContextError(ctx.Err()).Err())
	}
	if c.err != nil || c.outcome.Field != FailureField {
		return c.outcome.Body, c.err
	}
	failure := &curatorv1.Failure{}
	if err := proto.Unmarshal(c.outcome.Body, failure); err != nil {
		return nil, unknownOutcome(err)
	}
	// A unary call can wait out an election, since its caller can cancel it.
	if err = fault.FromFailure(failure); status.Code(err) == codes.Unimplemented || fault.ReasonOf(err) == fault.NotServing {
		return nil, ErrNotSent
	}
	return nil, err
}

// add gives a call to the route's stream, or to a new one, and returns that. It returns nil if there can be none.
func (p *Pool[Route]) add(route Route, c *call) *stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.current[route]; s != nil && s.add(c) {
		return s
	}
	if p.closed {
		return nil
	}
	ctx, conn, err := p.Connect(route)
	if err != nil {
		return nil
	}
	if p.current == nil {
		p.current, p.open = map[Route]*stream{}, map[*stream]struct{}{}
	}
	s := newStream(ctx)
	s.add(c)
	p.current[route], p.open[s] = s, struct{}{}
	p.running.Go(func() {
		s.run(conn)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.open, s)
		if p.current[route] == s {
			delete(p.current, route)
		}
	})
	return s
}

// Close ends every stream, and returns when they have ended.
func (p *Pool[Route]) Close() {
	p.mu.Lock()
	p.closed = true
	for s := range p.open {
		s.cancel()
	}
	p.mu.Unlock()
	p.running.Wait()
}
