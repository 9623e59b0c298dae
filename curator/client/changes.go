package client

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Streamed returns the client in a form that sends changes to single nodes on one ChangeNodes stream:
//
//	m := curatorv1.NewManagementServiceClient(c.Streamed())
//
// Each call still waits for its own outcome, and is repeated and fails as a unary call is. Calls from many goroutines
// share messages, which makes them several times cheaper; 512 at once are the most that help. A call is made in the usual
// way if the stream cannot carry it, if it has call options, or if the member is too old. Metadata is not passed on.
func (c *Client) Streamed() grpc.ClientConnInterface { return streamed{c} }

type streamed struct{ *Client }

func (s streamed) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	change, _ := request.(proto.Message)
	result, _ := reply.(proto.Message)
	if !changestream.Carries(method) || slices.ContainsFunc(opts, hasEffect) || change == nil || result == nil {
		return s.Client.Invoke(ctx, method, request, reply, opts...)
	}
	return s.invoke(ctx, method, reply, func(l *conn) (bool, error) {
		if !l.lacksChangeStream.Load() {
			if err := l.sendChange(ctx, method, change, result); !errors.Is(err, changestream.ErrNotSent) {
				return true, err
			}
		}
		return l.invoke(ctx, method, request, reply, nil)
	})
}

// hasEffect is false for the option that generated code adds to every call.
func hasEffect(option grpc.CallOption) bool {
	_, generated := option.(grpc.StaticMethodCallOption)
	return !generated
}

func (l *conn) sendChange(ctx context.Context, method string, request, reply proto.Message) error {
	encoded, err := l.client.changes.Call(ctx, l, method, request)
	if errors.Is(err, changestream.ErrUnsupported) {
		l.lacksChangeStream.Store(true)
	}
	if err != nil {
		return err
	}
	if err := wire.Unmarshal(encoded, reply); err != nil {
		return fault.New(fault.OutcomeUnknown, "the member's reply cannot be decoded: %v", err)
	}
	return nil
}
