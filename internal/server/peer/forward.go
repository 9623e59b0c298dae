package peer

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Call is one that came to a member that does not lead.
type Call struct {
	Method   string
	ReadOnly bool
	Origin   auth.Origin
	Request  proto.Message
}

// On the wire, a unary call is a stream with one reply.
var anyMethod = &grpc.StreamDesc{ServerStreams: true}

// Forward has the leader serve a call as if it came from its origin, and delivers each reply undecoded. Its error
// has the reason NotServing only if the call cannot have changed anything.
func (l *Links) Forward(ctx context.Context, call Call, deliver func(*wire.Message) error) error {
	if changestream.Carries(call.Method) {
		if reply, err := l.forwardChange(ctx, call); err == nil {
			return deliver(&wire.Message{Parts: []wire.Part{wire.Bytes(reply)}})
		} else if !errors.Is(err, changestream.ErrNotSent) {
			return call.failure(ctx, err)
		}
	}
	conn, leaderCtx, cancel, err := l.toLeader(ctx)
	if err != nil {
		return err
	}
	defer cancel()
	stream, err := conn.NewStream(auth.Forwarding(leaderCtx, call.Origin), anyMethod, call.Method, wire.CallOption())
	if err != nil || stream.SendMsg(call.Request) != nil {
		return store.ErrNotLeader
	}
	for {
		reply := &wire.Message{}
		if err := stream.RecvMsg(reply); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return call.failure(ctx, err)
		}
		if err := deliver(reply); err != nil {
			return err
		}
	}
}

// changeRoute names a stream of changes. Each origin has its own, so that the leader knows whom it speaks for.
type changeRoute struct {
	leader *leaderTerm
	origin auth.Origin
	// conn changes with the member's credentials, which leaves a busy stream on the former one to run dry.
	conn *grpc.ClientConn
}

// forwardChange spares both members a stream for each call.
func (l *Links) forwardChange(ctx context.Context, call Call) ([]byte, error) {
	leader := l.current()
	if leader.ID == "" || leader.ID == l.self || leader.lacksChangeStream.Load() {
		return nil, changestream.ErrNotSent
	}
	conn, err := l.conn(leader.Endpoint)
	if err != nil {
		return nil, changestream.ErrNotSent
	}
	reply, err := l.changes.Call(ctx, changeRoute{leader, call.Origin, conn}, call.Method, call.Request)
	if errors.Is(err, changestream.ErrUnsupported) {
		leader.lacksChangeStream.Store(true)
	}
	return reply, err
}

func connectChanges(route changeRoute) (context.Context, grpc.ClientConnInterface, error) {
	return auth.Forwarding(route.leader.over, route.origin), route.conn, nil
}

// failure returns what to tell the caller of an error that came after the call was sent.
func (c Call) failure(ctx context.Context, err error) error {
	switch code := status.Code(err); {
	case ctx.Err() != nil && (c.ReadOnly || fault.ReasonOf(context.Cause(ctx)) != fault.NotServing):
		return context.Cause(ctx)
	case fault.ReasonOf(err) != fault.None || code != codes.Unavailable && code != codes.Canceled:
		return err
	case c.ReadOnly:
		return store.ErrNotLeader
	}
	return fault.New(fault.OutcomeUnknown, "the outcome is unknown: the leader was lost, or this member stopped, while the leader had this write; check before you repeat it")
}
