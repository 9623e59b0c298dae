package rpc

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// leaderWait is how long a call waits out an election, so that clients that never retry get through one too.
	leaderWait = 5 * time.Second
	routePause = 20 * time.Millisecond
)

// interceptor comes before every method: it finds out who calls, has the right member serve the call, and checks there
// that the caller may make it.
type interceptor struct {
	Config
	methods map[string]*method
	// The handlers are by path, for the calls that another stream carries.
	unaryHandlers  map[string]grpc.UnaryHandler
	streamHandlers map[string]grpc.StreamHandler
	// changes counts those on streams, until their outcomes are sent.
	changes *auth.Quota
	workers *workers
}

func newInterceptor(cfg Config) *interceptor {
	return &interceptor{
		Config: cfg, unaryHandlers: map[string]grpc.UnaryHandler{}, streamHandlers: map[string]grpc.StreamHandler{},
		changes: auth.NewQuota("changes on streams", 2*changestream.Window, 20_000), workers: newWorkers(cfg.Serving),
	}
}

// call is one RPC on its way through the interceptor.
type call struct {
	*method
	request proto.Message
	// quota is the method's, or nil for a call that is counted elsewhere.
	quota *auth.Quota
	// source is that of the stream that carries the call, or nil.
	source *source
	// caller is as this member knew it when the call came in.
	caller    *auth.Caller
	forwarded bool
	// immediate says that the call must not wait for a leader.
	immediate bool
	// waited says that time may have passed since, as for an election or for a stream's request.
	waited bool
	// replied is set once a stream has sent something, after which the call cannot start again.
	replied bool
}

func (i *interceptor) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	m := i.methods[info.FullMethod]
	return i.serveUnary(ctx, &call{method: m, quota: m.quota, request: request.(proto.Message)}, handler)
}

// serveUnary returns the handler's reply, or the leader's as a [*wire.Message].
func (i *interceptor) serveUnary(ctx context.Context, c *call, handler grpc.UnaryHandler) (reply any, err error) {
	defer i.finish(c, time.Now(), &err)
	if c.permission == curatorv1.Permission_PERMISSION_PUBLIC {
		return handler(ctx, c.request)
	}
	if err := i.identify(ctx, c); err != nil {
		return nil, err
	}
	defer c.quota.Return(c.caller)
	err = i.route(ctx, c, func(caller *auth.Caller) (err error) {
		reply, err = handler(auth.With(ctx, caller), c.request)
		return err
	}, func(m *wire.Message) error {
		reply = m
		return nil
	})
	return reply, err
}

func (i *interceptor) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	m := i.methods[info.FullMethod]
	switch m.path {
	case curatorv1.CuratorService_WatchAndHeartbeat_FullMethodName:
		m, stream = i.methods[curatorv1.CuratorService_Watch_FullMethodName], &heartbeatStream{ServerStream: stream, interceptor: i}
		handler = i.streamHandlers[m.path]
	case curatorv1.ManagementService_ChangeNodes_FullMethodName:
		raw := stream
		handler = func(_ any, guarded grpc.ServerStream) error { return i.serveChanges(guarded.Context(), raw) }
	}
	c := &call{method: m, quota: m.quota}
	defer i.finish(c, time.Time{}, &err)
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	defer endWith(i.Serving, end)()
	if c.permission == curatorv1.Permission_PERMISSION_PUBLIC {
		return handler(service, &interceptedStream{ServerStream: stream, ctx: ctx, call: c})
	}

	if err := i.identify(ctx, c); err != nil {
		return err
	}
	defer c.quota.Return(c.caller)
	defer endWith(i.Store.Online(), end)()
	if c.forwarded {
		defer i.guardForwarder(ctx, end)()
	}
	c.request, c.waited = c.method.request.New().Interface(), true
	if !c.manyRequests {
		if err := stream.RecvMsg(c.request); err != nil {
			return err
		}
	}
	return i.route(ctx, c, func(caller *auth.Caller) error {
		ctx, end := context.WithCancelCause(auth.With(ctx, caller))
		defer end(nil)
		defer i.Streams.Guard(caller, func() error { return i.check(c, auth.Identify(i.Store.Mirror, caller.Origin)) }, end)()
		if !c.local {
			defer endWith(i.Term(), end)()
		}
		err := handler(service, &interceptedStream{ServerStream: stream, ctx: ctx, call: c})
		// A read of etcd that is cut short reports a lost quorum, which would hide a revocation.
		if ctx.Err() != nil && (errors.Is(err, context.Canceled) || err != nil && c.readOnly) {
			return context.Cause(ctx)
		}
		return err
	}, func(m *wire.Message) error {
		c.replied = true
		return stream.SendMsg(m)
	})
}

var errForwarderLostKey = fault.New(fault.NotServing, "the member that passed this call on has replaced its key or was removed; try again")

// guardForwarder ends a stream once the key that speaks for its caller is no member's, until the returned function is called.
func (i *interceptor) guardForwarder(ctx context.Context, end context.CancelCauseFunc) (release func()) {
	origin := auth.Connection(ctx)
	return i.Streams.Guard(auth.Identify(i.Store.Mirror, origin), func() error {
		if auth.Identify(i.Store.Mirror, origin).CheckForwarder() != nil {
			return errForwarderLostKey
		}
		return nil
	}, end)
}

// endWith calls end with the cause of ctx when that ends, until the returned function is called.
func endWith(ctx context.Context, end context.CancelCauseFunc) func() bool {
	return context.AfterFunc(ctx, func() { end(context.Cause(ctx)) })
}

// source is the key that a call's connection has proved, and the origin that the call claims to be passed on for.
type source struct {
	connection, forwardedFor auth.Origin
	forwarded                bool
}

func sourceOf(ctx context.Context) (s source) {
	s.connection = auth.Connection(ctx)
	s.forwardedFor, s.forwarded = auth.ForwardedFor(ctx)
	return s
}

// identify finds the origin of a call, and counts the call against its quota.
func (i *interceptor) identify(ctx context.Context, c *call) error {
	from := c.source
	if from == nil {
		from = new(sourceOf(ctx))
	}
	if from.connection.Key.IsZero() {
		return auth.ErrNoKey
	}
	if err := i.Available(); err != nil {
		return err
	}
	c.caller, c.forwarded = auth.Identify(i.Store.Mirror, from.connection), from.forwarded
	if c.forwarded {
		if err := c.caller.CheckForwarder(); err != nil {
			return err
		}
		c.caller = auth.Identify(i.Store.Mirror, from.forwardedFor)
	}
	return c.quota.Take(c.caller)
}

// route serves the call here or passes it to the leader. It tries again while there is no leader, which is safe
// since NotServing means that nothing was changed.
func (i *interceptor) route(ctx context.Context, c *call, serve func(*auth.Caller) error, deliver func(*wire.Message) error) error {
	for started := time.Now(); ; c.waited = true {
		err := store.ErrNotLeader
		if c.local || i.Store.Leading() {
			var caller *auth.Caller
			if caller, err = i.authorize(ctx, c); err == nil {
				err = serve(caller)
			}
		} else if !c.forwarded {
			err = i.Links.Forward(ctx, peer.Call{Method: c.path, ReadOnly: c.readOnly, Origin: c.caller.Origin, Request: c.request}, deliver)
		}
		if err == nil || c.local || c.forwarded || c.immediate || c.replied || fault.ReasonOf(err) != fault.NotServing ||
			time.Since(started) > leaderWait || i.Available() != nil || !wait.Sleep(ctx, routePause) {
			return err
		}
	}
}

// authorize returns the caller if it may make the call. The mirror catches up before a read, which makes that
// linearizable, and before a refusal, so that lag never looks like deletion. A write needs neither, as it passes the
// fence and has its caller's key checked again there.
func (i *interceptor) authorize(ctx context.Context, c *call) (*auth.Caller, error) {
	if !c.linearizable {
		caller := c.caller
		if c.waited {
			caller = auth.Identify(i.Store.Mirror, c.caller.Origin)
		}
		if i.check(c, caller) == nil {
			return caller, nil
		}
	}
	leading, err := i.Store.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if !leading && !c.local {
		return nil, store.ErrNotLeader
	}
	caller := auth.Identify(i.Store.Mirror, c.caller.Origin)
	return caller, i.check(c, caller)
}

func (i *interceptor) check(c *call, caller *auth.Caller) error {
	return caller.Check(c.permission, c.request, time.Now())
}

// finish gives every error a canonical code, and counts the call. A stream has no start time.
func (i *interceptor) finish(c *call, started time.Time, err *error) {
	if *err != nil {
		*err = i.canonical(c, *err)
	}
	i.OnCall(c.name, status.Code(*err), started)
}

func (i *interceptor) canonical(c *call, err error) error {
	if known, ok := errors.AsType[*fault.Error](err); ok {
		if known.Reason == fault.NotServing && c.replied && !c.readOnly {
			return fault.New(fault.OutcomeUnknown, "%s; part of the change is made, and the same call again finishes it", known.Message)
		}
		return known
	}
	if _, ok := status.FromError(err); ok {
		return err
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return status.FromContextError(err).Err()
	}
	i.Log.Error("a call failed", "method", c.name, "error", err)
	return status.Error(codes.Internal, err.Error())
}

// interceptedStream gives a handler the interceptor's context, and the request that the interceptor has read.
type interceptedStream struct {
	grpc.ServerStream
	ctx  context.Context
	call *call
}

func (s *interceptedStream) Context() context.Context { return s.ctx }

func (s *interceptedStream) RecvMsg(m any) error {
	if s.call.request == nil {
		return s.ServerStream.RecvMsg(m)
	}
	proto.Merge(m.(proto.Message), s.call.request)
	return nil
}

func (s *interceptedStream) SendMsg(m any) error {
	if s.ctx.Err() != nil && s.call.readOnly {
		return context.Cause(s.ctx)
	}
	s.call.replied = true
	return s.ServerStream.SendMsg(m)
}
