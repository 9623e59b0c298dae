package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// callTimeout is the usual patience.
const callTimeout = 30 * time.Second

// callContext returns the context for one call.
func (e *env) callContext(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, _, cancel := e.whileAnswered(ctx)
	return ctx, cancel
}

// whileAnswered returns a context that ends when the timer fires, unless --timeout has taken over.
func (e *env) whileAnswered(ctx context.Context) (context.Context, *time.Timer, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	silence := time.AfterFunc(e.patience, func() {
		if !e.timeoutGiven {
			cancel(timedOut(e.patience))
		}
	})
	return ctx, silence, func() {
		silence.Stop()
		cancel(nil)
	}
}

// call makes one call under the time limit: call(ctx, e, c.Management().GetNode, req).
func call[Req, Resp any](ctx context.Context, e *env, method func(context.Context, *Req, ...grpc.CallOption) (*Resp, error), req *Req) (*Resp, error) {
	ctx, cancel := e.callContext(ctx)
	defer cancel()
	resp, err := method(ctx, req)
	return resp, withCause(ctx, err)
}

// timedManagement returns the service of a connected client, with each unary call under the time limit. Changes to
// nodes share one stream.
func (e *env) timedManagement() curatorv1.ManagementServiceClient {
	return curatorv1.NewManagementServiceClient(timedConn{e.client.Streamed(), e})
}

type timedConn struct {
	grpc.ClientConnInterface
	env *env
}

func (c timedConn) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	ctx, cancel := c.env.callContext(ctx)
	defer cancel()
	return withCause(ctx, c.ClientConnInterface.Invoke(ctx, method, request, reply, opts...))
}

// streamer is a method whose reply is a stream.
type streamer[Req, Resp any] = func(context.Context, *Req, ...grpc.CallOption) (grpc.ServerStreamingClient[Resp], error)

// receive reads a stream to its end. The default time limit applies to each message, so that it never cuts short
// a job that is making progress.
func receive[Req, Resp any](ctx context.Context, e *env, method streamer[Req, Resp], req *Req, each func(*Resp) error) error {
	ctx, silence, cancel := e.whileAnswered(ctx)
	defer cancel()
	stream, err := method(ctx, req)
	if err != nil {
		return withCause(ctx, err)
	}
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return withCause(ctx, err)
		}
		silence.Stop() // A slow pager is not the cluster's fault.
		if err := each(resp); err != nil {
			return err
		}
		silence.Reset(e.patience)
	}
}

// collect returns the items of all of a stream's messages.
func collect[Req, Resp, Item any](ctx context.Context, e *env, method streamer[Req, Resp], req *Req, of func(*Resp) []Item) (items []Item, err error) {
	err = repeatable(ctx, func() error {
		items = nil
		return receive(ctx, e, method, req, func(resp *Resp) error {
			items = append(items, of(resp)...)
			return nil
		})
	})
	return items, err
}

// repeatable runs a job that is safe to start over, and does so a few times if a failover breaks it off.
func repeatable(ctx context.Context, job func() error) error {
	err := job()
	for tries := 1; tries < 5 && status.Code(err) == codes.Unavailable && !errors.Is(err, errTimedOut) && ctx.Err() == nil; tries++ {
		err = job()
	}
	return err
}

// listNodes returns the nodes that match, by name and with their health.
func (e *env) listNodes(ctx context.Context, req *curatorv1.ListNodesRequest) ([]*curatorv1.Node, error) {
	c, err := e.connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := e.callContext(ctx)
	defer cancel()
	nodes, err := c.ListNodes(ctx, req)
	return nodes, withCause(ctx, err)
}

var errServerTooOld = errors.New("the server is too old for this command; upgrade curatord on every member")

// withCause says why a call failed where gRPC's own words do not: the server lacks the method, or ctx has ended.
func withCause(ctx context.Context, err error) error {
	switch {
	case status.Code(err) == codes.Unimplemented:
		return errServerTooOld
	case err == nil || ctx.Err() == nil:
		return err
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), err)
}

// noise is what gRPC and the context package add to a message that already gives the cause.
var noise = regexp.MustCompile(`rpc error: code = \w+ desc = |: (rpc error: code = \w+ desc = )?context (canceled|deadline exceeded)$`)

// message returns err as a user should read it.
func message(err error) string {
	lines := strings.Split(noise.ReplaceAllString(err.Error(), ""), "\n")
	for i, line := range lines {
		lines[i] = nodeview.Printable(line)
	}
	return strings.Join(lines, "\n")
}
