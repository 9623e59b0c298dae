package floor

import (
	"context"
	"crypto/tls"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Both methods take an encoded WatchEvent, which the server never decodes.
const (
	// MethodKeep adds it to what each Watch without a cursor is sent first.
	MethodKeep = "/floor/Keep"
	// MethodSend sends it to each open Watch.
	MethodSend = "/floor/Send"
)

// ServeGRPC answers Curator's Watch with the bytes that it is given, and its label writes and heartbeats, until ctx ends.
// It has the transport settings of a member, and stores and checks nothing.
func ServeGRPC(ctx context.Context, address string, settings *tls.Config, answer Answer) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	r := &relay{tail: &link{ready: make(chan struct{})}}
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(settings)), wire.ServerOption(), grpc.UnknownServiceHandler(
		func(_ any, stream grpc.ServerStream) error { return r.serve(stream) }),
		grpc.StaticStreamWindowSize(256<<10), grpc.StaticConnWindowSize(4<<20), grpc.ReadBufferSize(0), grpc.NumStreamWorkers(128))
	curatorv1.RegisterManagementServiceServer(server, writes{answer: answer})
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(listener)
}

type relay struct {
	mu   sync.Mutex
	kept []*wire.Message
	tail *link
}

// link is a place in the chain of messages. Its fields are set before ready is closed.
type link struct {
	ready   chan struct{}
	message *wire.Message
	next    *link
}

func (r *relay) serve(stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	switch method {
	case curatorv1.CuratorService_Watch_FullMethodName:
		return r.watch(stream)
	case curatorv1.CuratorService_WatchAndHeartbeat_FullMethodName:
		return answerHeartbeats(stream)
	}
	message := new(wire.Message)
	if err := stream.RecvMsg(message); err != nil {
		return err
	}
	r.mu.Lock()
	if method == MethodKeep {
		r.kept = append(r.kept, message)
	} else {
		last := r.tail
		r.tail = &link{ready: make(chan struct{})}
		last.message, last.next = message, r.tail
		close(last.ready)
	}
	r.mu.Unlock()
	return stream.SendMsg(new(wire.Message))
}

func (r *relay) watch(stream grpc.ServerStream) error {
	var request curatorv1.WatchRequest
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	r.mu.Lock()
	backlog, at := r.kept, r.tail
	r.mu.Unlock()
	if len(request.GetCursor()) > 0 {
		backlog = nil
	}
	for _, message := range backlog {
		if err := stream.SendMsg(message); err != nil {
			return err
		}
	}
	err := stream.SendMsg(&curatorv1.WatchEvent{Progress: curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED, Cursor: []byte("now")})
	for ; err == nil; at = at.next {
		select {
		case <-at.ready:
			err = stream.SendMsg(at.message)
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
	return err
}
