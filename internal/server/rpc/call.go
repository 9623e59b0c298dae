package rpc

import (
	"context"
	"crypto/tls"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/wire"
)

// Admit is the first step for a request that did not come through gRPC, before its body is read. It returns the
// context for [Server.Call]. A caller who is not on record has the request counted until ctx ends.
func (s *Server) Admit(ctx context.Context, from net.Addr, handshake tls.ConnectionState) (context.Context, error) {
	ctx = grpcpeer.NewContext(ctx, &grpcpeer.Peer{Addr: from, AuthInfo: credentials.TLSInfo{State: handshake}})
	caller, quota := auth.Identify(s.preAuth.Store.Mirror, auth.Connection(ctx)), s.preAuth.calls
	if caller.OnRecord() {
		return ctx, nil
	}
	if err := quota.Take(caller); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { quota.Return(caller) })
	return ctx, nil
}

// Call passes a request through the interceptor to the method at path, as gRPC would. It calls deliver with each
// reply, which deliver must not change. A stream stays within its quota, and can be revoked, until Call returns.
func (s *Server) Call(ctx context.Context, path string, request proto.Message, deliver func(proto.Message) error) error {
	return s.handlers[path](&directStream{ctx: ctx, method: s.methods[path], request: request, deliver: deliver})
}

// handler is a method behind the interceptor.
type handler func(*directStream) error

// registrar registers services with gRPC, and keeps their handlers for [Server.Call].
type registrar struct {
	server      *grpc.Server
	interceptor *interceptor
	handlers    map[string]handler
}

// unaryHandler returns the function that a generated handler passes to an interceptor. It depends only on the service.
func unaryHandler(m grpc.MethodDesc, service any) (found grpc.UnaryHandler) {
	_, _ = m.Handler(service, context.Background(), func(any) error { return nil },
		func(_ context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			found = handler
			return request, nil
		})
	return found
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	r.server.RegisterService(desc, service)
	prefix := "/" + desc.ServiceName + "/"
	for _, m := range desc.Methods {
		r.interceptor.unaryHandlers[prefix+m.MethodName] = unaryHandler(m, service)
		r.handlers[prefix+m.MethodName] = func(stream *directStream) error {
			reply, err := m.Handler(service, stream.ctx, stream.RecvMsg, r.interceptor.unary)
			if err != nil {
				return err
			}
			return stream.SendMsg(reply)
		}
	}
	for _, m := range desc.Streams {
		r.interceptor.streamHandlers[prefix+m.StreamName] = m.Handler
		info := &grpc.StreamServerInfo{FullMethod: prefix + m.StreamName, IsServerStream: true}
		r.handlers[info.FullMethod] = func(stream *directStream) error {
			return r.interceptor.stream(service, stream, info, m.Handler)
		}
	}
}

// directStream is a call from within this process. It carries no metadata, so it cannot claim to be forwarded.
type directStream struct {
	ctx     context.Context
	method  *method
	request proto.Message
	deliver func(proto.Message) error
}

func (s *directStream) Context() context.Context   { return s.ctx }
func (*directStream) SetHeader(metadata.MD) error  { return nil }
func (*directStream) SendHeader(metadata.MD) error { return nil }
func (*directStream) SetTrailer(metadata.MD)       {}

func (s *directStream) RecvMsg(m any) error {
	proto.Merge(m.(proto.Message), s.request)
	return nil
}

func (s *directStream) SendMsg(m any) error {
	encoded, isEncoded := m.(*wire.Message)
	if !isEncoded {
		return s.deliver(m.(proto.Message))
	}
	reply := s.method.reply.New().Interface()
	if err := proto.Unmarshal(encoded.Bytes(), reply); err != nil {
		return err
	}
	return s.deliver(reply)
}
