package peer

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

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
		err := stream.RecvMsg(reply)
		switch code := status.Code(err); {
		case err == nil:
			if err := deliver(reply); err != nil {
				return err
			}
		case errors.Is(err, io.EOF):
			return nil
		case ctx.Err() != nil && (call.ReadOnly || fault.ReasonOf(context.Cause(ctx)) != fault.NotServing):
			return context.Cause(ctx)
		case fault.ReasonOf(err) != fault.None || code != codes.Unavailable && code != codes.Canceled:
			return err
		case call.ReadOnly:
			return store.ErrNotLeader
		default:
			return fault.New(fault.OutcomeUnknown, "the outcome is unknown: the leader was lost, or this member stopped, while the leader had this write; check before you repeat it")
		}
	}
}
