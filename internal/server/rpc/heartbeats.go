package rpc

import (
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// eventField is WatchAndHeartbeatResponse.event.
const eventField protowire.Number = 1

var errNoHeartbeat = fault.Field("heartbeat", "only the first request may be a watch; every later one must be a heartbeat")

// heartbeatStream makes a WatchAndHeartbeat look like a Watch. Once that is served, it passes each heartbeat through the
// interceptor as a call of its own.
type heartbeatStream struct {
	grpc.ServerStream
	interceptor *interceptor

	// mu keeps events and replies apart.
	mu        sync.Mutex
	listening bool
}

func (s *heartbeatStream) RecvMsg(watch any) error {
	first := &curatorv1.WatchAndHeartbeatRequest{}
	if err := s.ServerStream.RecvMsg(first); err != nil {
		return err
	}
	proto.Merge(watch.(proto.Message), first.GetWatch())
	return nil
}

func (s *heartbeatStream) SendMsg(event any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.listening {
		s.listening = true
		go s.listen() // nothing but the handler's return can end its wait for a message
	}
	return s.ServerStream.SendMsg(event.(*wire.Message).AsField(eventField))
}

func (s *heartbeatStream) listen() {
	from := sourceOf(s.Context())
	for {
		request := &curatorv1.WatchAndHeartbeatRequest{}
		if s.ServerStream.RecvMsg(request) != nil || s.send(s.answer(&from, request.GetHeartbeat())) != nil {
			return
		}
	}
}

func (s *heartbeatStream) answer(from *source, beat *curatorv1.HeartbeatRequest) *curatorv1.WatchAndHeartbeatResponse {
	var reply any
	err := errNoHeartbeat
	if i := s.interceptor; beat != nil {
		m := i.methods[curatorv1.CuratorService_Heartbeat_FullMethodName]
		// A stream has one heartbeat under way at most, so it needs no quota, and a full one cannot silence it.
		reply, err = i.serveUnary(s.Context(), &call{method: m, request: beat, source: from}, i.unaryHandlers[m.path])
	}
	if err != nil {
		return &curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_HeartbeatFailure{HeartbeatFailure: fault.Failure(err)}}
	}
	answer := reply.(*curatorv1.HeartbeatResponse)
	if s.interceptor.Excused() {
		answer.Interval = durationpb.New(s.interceptor.Store.Cluster().BusyHeartbeatInterval())
	}
	return &curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_Heartbeat{Heartbeat: answer}}
}

func (s *heartbeatStream) send(reply *curatorv1.WatchAndHeartbeatResponse) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ServerStream.SendMsg(reply)
}
