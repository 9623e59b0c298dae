package client

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// NewStream starts a stream, as [grpc.ClientConnInterface] requires. One with a single request is repeated like a
// unary call until its first message arrives. After that it ends with Unavailable if its member is lost or dropped.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &stream{call: c.newCall(ctx, method, true), desc: desc, method: method, opts: opts}
	if desc.ClientStreams {
		if err := s.open(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

type stream struct {
	call   call
	desc   *grpc.StreamDesc
	method string
	opts   []grpc.CallOption

	request proto.Message
	inner   grpc.ClientStream // nil until the single request is known
	err     error             // how the stream ended
}

var errNoRequest = errors.New("the stream has no request: send one protobuf message first")

func (s *stream) open() error {
	for {
		if err := s.call.begin(); err != nil {
			return err
		}
		l, u := s.call.conn, s.call.use
		// gRPC calls this exactly once, also if the stream never opens, or is cancelled and never read.
		finish := grpc.OnFinish(func(err error) { l.end(u, !transient(err)) })
		inner, err := l.grpc.NewStream(s.call.ctx, s.desc, s.method, append(s.opts[:len(s.opts):len(s.opts)], finish)...)
		sent := err == nil
		if sent && s.request != nil {
			err = inner.SendMsg(s.request) // which closes the sending side, unless more may follow
		}
		if err == nil || errors.Is(err, io.EOF) { // RecvMsg has the reason for an EOF
			s.inner = inner
			return nil
		}
		if err := s.call.retry(err, sent); err != nil {
			return err
		}
	}
}

func (s *stream) SendMsg(m any) error {
	if s.inner != nil {
		return s.inner.SendMsg(m)
	}
	request, ok := m.(proto.Message)
	if !ok {
		return errNoRequest
	}
	s.request = proto.Clone(request) // the caller may reuse it before a retry
	s.err = s.open()
	return s.err
}

func (s *stream) RecvMsg(m any) error {
	if s.err == nil && s.inner == nil {
		return errNoRequest
	}
	for s.err == nil {
		err := s.inner.RecvMsg(m)
		committed := s.call.answered || s.request == nil
		switch {
		case err == nil:
			s.call.answered = true
			s.call.conn.update(s.call.conn.noteAnswer)
			return nil
		case errors.Is(err, io.EOF):
			s.err = err
		case committed && transient(err):
			s.call.note(err, true)
			s.err = s.call.giveUp()
		case committed:
			s.err = plain(err)
		default:
			s.err = s.call.retry(err, true)
			if s.err == nil {
				s.err = s.open()
			}
		}
	}
	return s.err
}

func (s *stream) CloseSend() error {
	if s.inner == nil {
		return errNoRequest
	}
	return s.inner.CloseSend()
}

func (s *stream) Header() (metadata.MD, error) {
	if s.inner == nil {
		return nil, errNoRequest
	}
	return s.inner.Header()
}

func (s *stream) Trailer() metadata.MD {
	if s.inner == nil {
		return nil
	}
	return s.inner.Trailer()
}

func (s *stream) Context() context.Context {
	if s.inner == nil {
		return s.call.ctx
	}
	return s.inner.Context()
}
