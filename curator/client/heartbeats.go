package client

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// errNotCarried says that a heartbeat should be a call of its own. One that is sent both ways does no harm.
var errNotCarried = errors.New("no stream has carried the heartbeat")

// heartbeatStream is an open WatchAndHeartbeat. It carries one heartbeat at a time.
type heartbeatStream struct {
	inner grpc.ClientStream
	link  peer.Peer
	ended chan struct{}
	// sending is needed since a reply can arrive before SendMsg has returned.
	sending sync.Mutex
	// answer is where the reply to the heartbeat under way goes, also if its caller has given up. Otherwise it is nil.
	answer atomic.Pointer[chan *curatorv1.WatchAndHeartbeatResponse]
}

// watchAndHeartbeat is [receive] for a Watch whose stream its conn can use for heartbeats, from the first event on.
func (c *Client) watchAndHeartbeat(ctx context.Context, watch *curatorv1.WatchRequest, f func(*curatorv1.WatchEvent)) error {
	s := &stream{
		call:   c.newCall(ctx, curatorv1.CuratorService_Watch_FullMethodName, true),
		method: curatorv1.CuratorService_WatchAndHeartbeat_FullMethodName, desc: &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
	}
	response := &curatorv1.WatchAndHeartbeatResponse{}
	err := s.SendMsg(&curatorv1.WatchAndHeartbeatRequest{Kind: &curatorv1.WatchAndHeartbeatRequest_Watch{Watch: watch}})
	if err == nil {
		err = s.RecvMsg(response)
	}
	if err != nil {
		return err
	}

	h := &heartbeatStream{inner: s.inner, ended: make(chan struct{})}
	if link, ok := peer.FromContext(s.Context()); ok {
		h.link = *link
	}
	s.call.conn.heartbeats.Store(h)
	defer s.call.conn.heartbeats.CompareAndSwap(h, nil)
	defer close(h.ended)
	for ; err == nil; err = s.RecvMsg(response) {
		if event := response.GetEvent(); event != nil {
			f(event)
		} else if answer := h.answer.Swap(nil); answer != nil {
			*answer <- response
		}
		response = &curatorv1.WatchAndHeartbeatResponse{}
	}
	return err
}

// call sends a heartbeat and waits for its reply. The stream may be nil.
func (h *heartbeatStream) call(ctx context.Context, beat *curatorv1.HeartbeatRequest, reply any, opts []grpc.CallOption) error {
	result, typed := reply.(*curatorv1.HeartbeatResponse)
	if h == nil || !typed {
		return errNotCarried
	}
	for _, option := range opts {
		if wanted, ok := option.(grpc.PeerCallOption); ok {
			*wanted.PeerAddr = h.link
		} else if hasEffect(option) {
			return errNotCarried
		}
	}
	answer := make(chan *curatorv1.WatchAndHeartbeatResponse, 1)
	if err := h.send(beat, answer); err != nil {
		return errNotCarried
	}
	select {
	case response := <-answer:
		if failure := response.GetHeartbeatFailure(); failure != nil {
			return fault.FromFailure(failure)
		}
		proto.Reset(result)
		proto.Merge(result, response.GetHeartbeat())
		return nil
	case <-h.ended:
		return errNotCarried
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (h *heartbeatStream) send(beat *curatorv1.HeartbeatRequest, answer chan *curatorv1.WatchAndHeartbeatResponse) error {
	h.sending.Lock()
	defer h.sending.Unlock()
	if !h.answer.CompareAndSwap(nil, &answer) {
		return errNotCarried
	}
	return h.inner.SendMsg(&curatorv1.WatchAndHeartbeatRequest{Kind: &curatorv1.WatchAndHeartbeatRequest_Heartbeat{Heartbeat: beat}})
}
