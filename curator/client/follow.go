package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// ListNodes returns the matching nodes as they were at one moment, with their health, sorted by name. It starts
// again if its member is lost half way. A nil request matches every node.
func (c *Client) ListNodes(ctx context.Context, req *curatorv1.ListNodesRequest) ([]*curatorv1.Node, error) {
	for pauses := backoff(0); ; {
		var nodes []*curatorv1.Node
		err := receive(ctx, c.Management().ListNodes, req, func(part *curatorv1.ListNodesResponse) {
			nodes = append(nodes, part.GetNodes()...)
		})
		if errors.Is(err, io.EOF) {
			return nodes, nil
		}
		if status.Code(err) != codes.Unavailable {
			return nil, err
		}
		c.sleep(ctx, pauses.next(&c.policy)) // if that is cut short, the next call says why
	}
}

// FollowHealth calls f with the health of nodes by id, one call at a time, until ctx ends or access is lost. It
// returns ctx.Err() or that error. If whole is set, as it is at first and after each outage, changes replaces all
// that came before, and a node that it lacks is UNKNOWN. During an outage f is not called. It may keep the map.
func (c *Client) FollowHealth(ctx context.Context, f func(changes map[string]curatorv1.Health, whole bool)) error {
	return c.follow(ctx, func(error) {}, func() error {
		changes, whole := map[string]curatorv1.Health{}, true
		return receive(ctx, c.Management().WatchHealth, &curatorv1.WatchHealthRequest{}, func(part *curatorv1.WatchHealthResponse) {
			for _, n := range part.GetNodes() {
				changes[n.GetNodeId()] = n.GetHealth()
			}
			if part.GetLastBacklogged() || !whole && len(changes) > 0 {
				f(changes, whole)
				changes, whole = map[string]curatorv1.Health{}, false
			}
		})
	})
}

// receive hands each message of one stream to f, and returns how the stream ended.
func receive[Request, Reply any](
	ctx context.Context,
	open func(context.Context, *Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Reply], error),
	request *Request, f func(*Reply),
) error {
	stream, err := open(ctx, request)
	for err == nil {
		var reply *Reply
		if reply, err = stream.Recv(); err == nil {
			f(reply)
		}
	}
	return err
}

// follow runs a stream that should never end, again and again, until ctx ends or trying again cannot help.
func (c *Client) follow(ctx context.Context, lost func(error), run func() error) error {
	for pauses := backoff(0); ; {
		began := time.Now()
		err := run()
		if errors.Is(err, io.EOF) {
			err = newError(codes.Unavailable, fault.None, "the member ended the stream")
		}
		if stop := contextError(ctx); stop != nil {
			return stop
		}
		switch status.Code(err) {
		case codes.Unavailable, codes.ResourceExhausted, codes.Internal, codes.Unknown, codes.Aborted:
		default:
			return err
		}
		lost(err)
		if time.Since(began) > maxPause {
			pauses = 0
		}
		c.sleep(ctx, pauses.next(&c.policy)) // if that is cut short, the next run says why
	}
}
