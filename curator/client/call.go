package client

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// refusalLimit is how long a call tolerates refusals from a member that answers probes.
const refusalLimit = 2 * time.Second

// idempotency has the level of each method by its gRPC name. One that is missing counts as unsafe to repeat.
var idempotency = sync.OnceValue(func() map[string]descriptorpb.MethodOptions_IdempotencyLevel {
	levels := map[string]descriptorpb.MethodOptions_IdempotencyLevel{}
	protoregistry.GlobalFiles.RangeFilesByPackage("curator.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				options, _ := method.Options().(*descriptorpb.MethodOptions)
				levels[fmt.Sprintf("/%s/%s", service.FullName(), method.Name())] = options.GetIdempotencyLevel()
			}
		}
		return true
	})
	return levels
})

// call takes one call or stream through its attempts, and decides which failures allow another.
type call struct {
	client *Client
	ctx    context.Context
	use    use
	reads  bool // it changes nothing

	conn *conn // of the latest attempt
	last error // why that failed
	// unsure says that an attempt may have changed something.
	unsure bool
	// answered says that a stream has had a message.
	answered bool
	pauses   backoff
	// refusedAt is when conn first failed this call.
	refusedAt time.Time
}

func (c *Client) newCall(ctx context.Context, method string, stream bool) call {
	level := idempotency()[method]
	return call{
		client: c, ctx: ctx, reads: level == descriptorpb.MethodOptions_NO_SIDE_EFFECTS,
		use: use{stream: stream, write: level == descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN},
	}
}

// Invoke makes a unary call, as [grpc.ClientConnInterface] requires.
func (c *Client) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	return c.invoke(ctx, method, reply, func(l *conn) (bool, error) {
		if beat, ok := request.(*curatorv1.HeartbeatRequest); ok {
			if err := l.heartbeats.Load().call(ctx, beat, reply, opts); !errors.Is(err, errNotCarried) {
				return true, err
			}
		}
		return l.invoke(ctx, method, request, reply, opts)
	})
}

// invoke makes one attempt at a unary call, and reports whether that may have reached the member.
func (l *conn) invoke(ctx context.Context, method string, request, reply any, opts []grpc.CallOption) (sent bool, err error) {
	var receiver peer.Peer // which gRPC fills in once a call has been handed to a connection
	err = l.grpc.Invoke(ctx, method, request, reply, append(opts[:len(opts):len(opts)], grpc.Peer(&receiver))...)
	return receiver.Addr != nil, err
}

// invoke takes a call that fills in reply through its attempts.
func (c *Client) invoke(ctx context.Context, method string, reply any, attempt func(*conn) (sent bool, err error)) error {
	call := c.newCall(ctx, method, false)
	for {
		if err := call.begin(); err != nil {
			return err
		}
		l := call.conn
		sent, err := attempt(l)
		l.end(call.use, !transient(err))
		if err == nil {
			c.updateEndpoints(l, reply)
			return nil
		}
		if err := call.retry(err, sent); err != nil {
			return err
		}
	}
}

// updateEndpoints learns the member list, and of a change of CA, from the replies that carry them.
func (c *Client) updateEndpoints(l *conn, reply any) {
	var endpoints []string
	var interval time.Duration
	switch reply := reply.(type) {
	case *curatorv1.HeartbeatResponse:
		endpoints, interval = reply.GetEndpoints(), reply.GetInterval().AsDuration()
		c.checkTrust(l, reply.GetTrustVersion())
	case *curatorv1.WhoAmIResponse:
		endpoints = reply.GetEndpoints()
		c.checkTrust(l, reply.GetTrust().GetVersion())
	default:
		return
	}
	l.update(func(now time.Time) {
		l.listed = now
		if interval > 0 {
			l.nextBeat, l.interval = now.Add(interval), interval
		}
	})
	c.members.learn(endpoints, l.endpoint)
}

// begin picks the conn for the next attempt, on which the caller must end it.
func (c *call) begin() error {
	for {
		l := c.client.acquire(c.ctx)
		if l == nil || c.ctx.Err() != nil {
			return c.giveUp()
		}
		if l.begin(c.use) {
			if l != c.conn {
				c.conn, c.refusedAt = l, time.Time{}
			}
			return nil
		}
		c.client.markSuspect(l, failed)
	}
}

// retry returns nil when the next attempt may begin, or else the error of the whole call.
func (c *call) retry(err error, sent bool) error {
	reason := Reason(err)
	if !transient(err) && reason != fault.Overloaded {
		return plain(err)
	}
	c.note(err, sent)
	if c.ended() {
		return c.giveUp()
	}
	if reason != fault.Overloaded {
		if c.refusedAt.IsZero() {
			c.refusedAt = time.Now()
		}
		why := failed
		if time.Since(c.refusedAt) > refusalLimit {
			why, c.refusedAt = refusing, time.Time{}
		}
		c.client.markSuspect(c.conn, why)
	}
	if c.unsure && c.use.write {
		return c.giveUp()
	}
	policy := &c.client.policy
	if reason == fault.Overloaded {
		policy = &nodePolicy // eagerness would only add to the load
	}
	// The first lost connection needs no pause: the search that it starts has its own.
	first := c.pauses == 0 && reason == fault.None
	pause := c.pauses.next(policy)
	if !first && !c.client.sleep(c.ctx, pause) {
		return c.giveUp()
	}
	return nil
}

// note records an attempt that got no verdict.
func (c *call) note(err error, sent bool) {
	switch Reason(err) {
	case fault.NotServing, fault.Overloaded:
		sent = false
	case fault.None:
		// gRPC asks for a new connection only for a call that the member has certainly not processed.
		sent = sent && !strings.Contains(err.Error(), errConnEnded.Error())
	default:
	}
	c.last = err
	c.unsure = c.unsure || sent && !c.reads
}

func (c *call) ended() bool { return contextError(c.ctx) != nil || c.client.life.Err() != nil }

// contextError is ctx.Err, but does not wait for the timer of a deadline that the member saw pass first.
func contextError(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}

// giveUp returns the error of a call that makes no further attempt.
func (c *call) giveUp() error {
	var what string
	code, reason := codes.Unavailable, Reason(c.last)
	stop, unreachable := contextError(c.ctx), c.client.unreachable()
	if stop != nil {
		code = status.FromContextError(stop).Code()
	}
	switch {
	case stop == nil && c.client.life.Err() != nil:
		code, reason, what, stop = codes.Canceled, fault.None, errClosed.Error(), errClosed
	case stop == nil && reason != fault.None:
		return plain(c.last)
	case stop == nil:
		what = "lost the connection to " + c.conn.endpoint
	case unreachable != nil:
		reason, what = fault.NotServing, unreachable.Error()
	case reason != fault.None:
		what = status.Convert(c.last).Message()
	case code == codes.DeadlineExceeded && c.conn != nil && !c.answered:
		what = c.conn.endpoint + " did not answer in time"
	default:
		what = stop.Error()
	}
	if c.unsure && reason != fault.OutcomeUnknown {
		return newError(code, fault.OutcomeUnknown, "the outcome is unknown, so check whether the change was made: "+what, stop)
	}
	if reason != fault.NotServing {
		unreachable = nil
	}
	return newError(code, reason, what, stop, unreachable)
}
