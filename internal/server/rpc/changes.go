package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	errUnknownCall  = status.Error(codes.Unimplemented, "this change has no call that this member knows; set one, or upgrade the member")
	errAfterUnknown = fault.New(fault.NotServing, "an earlier change has an unknown outcome, so those without one were not made; send them again on a new stream")
)

// changeStream serves one ChangeNodes. It only carries and orders the changes: each passes the interceptor as its unary
// call would.
type changeStream struct {
	*interceptor
	stream grpc.ServerStream
	source source
	caller *auth.Caller
	// ordered is false for a [changestream.Immediate] stream, whose callers each wait for their own outcome.
	ordered bool
	// taking ends when no further change may start. Those that have started run on, so that each gets its outcome.
	taking context.Context
	stop   context.CancelCauseFunc
	// window has a token for each change that counts against changestream.Window.
	window chan struct{}
	wake   chan struct{}
	// working counts the changes that have been taken and not finished. Only the reader waits for it.
	working sync.WaitGroup

	mu sync.Mutex
	// latest has the last unfinished change to each node, by id.
	latest     map[string]*change
	unfinished int
	allRead    bool
	// outcomes are yet to be sent, and counted of them hold a place in the caller's quota.
	outcomes []changestream.Entry
	counted  int
}

// change is one call on a stream.
type change struct {
	call
	tag    uint64
	field  protowire.Number
	nodeID string
	// next is the change to the same node that waits for this one.
	next *change
}

// serveChanges returns when every change that was started has been answered. ctx has the caller, and ends with its access.
func (i *interceptor) serveChanges(ctx context.Context, stream grpc.ServerStream) error {
	immediate := len(metadata.ValueFromIncomingContext(ctx, changestream.Immediate)) > 0
	s := &changeStream{
		interceptor: i, stream: stream, source: sourceOf(ctx), caller: auth.From(ctx), ordered: !immediate,
		window: make(chan struct{}, changestream.Window), wake: make(chan struct{}, 1), latest: map[string]*change{},
	}
	s.taking, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	go s.read() // nothing but this handler's return can end its wait for a message
	return s.answer()
}

func (s *changeStream) read() {
	for s.taking.Err() == nil {
		request := &curatorv1.ChangeNodesRequest{}
		if err := s.stream.RecvMsg(request); errors.Is(err, io.EOF) {
			s.mu.Lock()
			s.allRead = true
			s.mu.Unlock()
			s.notify()
			return
		} else if err != nil {
			s.stop(err)
		}
		for _, c := range request.GetChanges() {
			select {
			case s.window <- struct{}{}:
				s.take(c)
			case <-s.taking.Done():
				return
			}
		}
	}
}

// take starts a change, or lines it up behind the last one to its node.
func (s *changeStream) take(given *curatorv1.ChangeNodesRequest_Change) {
	path, request, field := changestream.CallOf(given)
	c := &change{call: call{method: s.methods[path], request: request, source: &s.source, immediate: !s.ordered}, tag: given.GetTag(), field: field}
	// There is no telling which node a change is for if the mirror lacks it, as a follower's may. So that one runs alone.
	alone := false
	if s.ordered && request != nil {
		if e := s.Store.Node(refOf(request)); e != nil {
			c.nodeID = e.Id
		} else {
			alone = true
			s.working.Wait()
		}
	}
	if s.admit(c) {
		if alone {
			s.work(c)
		} else {
			s.workers.run(func() { s.work(c) })
		}
	}
}

func refOf(request proto.Message) string {
	if update, ok := request.(*curatorv1.UpdateNodeRequest); ok {
		return cmp.Or(update.GetNode().GetId(), update.GetNode().GetName())
	}
	return request.(interface{ GetId() string }).GetId()
}

// admit reports whether a change should start now.
func (s *changeStream) admit(c *change) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taking.Err() != nil {
		return false
	}
	refusal := errUnknownCall
	if c.request != nil {
		refusal = s.changes.Take(s.caller)
	}
	if refusal != nil {
		s.outcomes = append(s.outcomes, failed(c.tag, refusal))
		s.notify()
		return false
	}
	s.unfinished++
	s.working.Add(1)
	if !s.ordered {
		return true
	}
	before := s.latest[c.nodeID]
	s.latest[c.nodeID] = c
	if before != nil {
		before.next = c
	}
	return before == nil
}

// work makes a change, and then those that wait for it.
func (s *changeStream) work(c *change) {
	for ; c != nil; c = s.finishChange(c, s.make(c)) {
	}
}

// make returns the outcome of a change, or nil if the stream is ending and the change was not tried.
func (s *changeStream) make(c *change) *changestream.Entry {
	if s.taking.Err() != nil {
		return nil
	}
	reply, err := s.serveUnary(s.stream.Context(), &c.call, s.unaryHandlers[c.path])
	if err != nil {
		if s.ordered && fault.ReasonOf(err) == fault.OutcomeUnknown {
			s.stop(errAfterUnknown)
		}
		return new(failed(c.tag, err))
	}
	if passedOn, ok := reply.(*wire.Message); ok {
		return &changestream.Entry{Tag: c.tag, Field: c.field, Body: passedOn.Bytes()}
	}
	return &changestream.Entry{Tag: c.tag, Field: c.field, Body: wire.Marshal(reply.(proto.Message))}
}

func failed(tag uint64, err error) changestream.Entry {
	return changestream.Entry{Tag: tag, Field: changestream.FailureField, Body: wire.Marshal(fault.Failure(err))}
}

// finishChange returns the change that has waited for c, or nil.
func (s *changeStream) finishChange(c *change, outcome *changestream.Entry) *change {
	s.mu.Lock()
	defer s.mu.Unlock()
	if outcome != nil {
		s.outcomes = append(s.outcomes, *outcome)
	}
	if c.next == nil {
		delete(s.latest, c.nodeID)
	}
	s.counted++
	s.unfinished--
	s.working.Done()
	s.notify()
	return c.next
}

func (s *changeStream) notify() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// answer sends outcomes until there can be no more.
func (s *changeStream) answer() error {
	var outcomes []changestream.Entry
	for stopped := s.taking.Done(); ; {
		select {
		case <-s.wake:
		case <-stopped:
			stopped = nil
		}
		if len(s.window) > 1 {
			runtime.Gosched() // the others of its commit are about to finish, and one message costs less than many
		}
		s.mu.Lock()
		outcomes, s.outcomes = s.outcomes, outcomes[:0]
		counted, cause := s.counted, context.Cause(s.taking)
		over := s.unfinished == 0 && (s.allRead || cause != nil)
		s.counted = 0
		s.mu.Unlock()

		for rest := outcomes; len(rest) > 0; {
			var message *wire.Message
			message, rest = changestream.Pack(rest)
			if err := s.stream.SendMsg(message); err != nil {
				s.stop(err)
			}
		}
		for range counted {
			s.changes.Return(s.caller)
		}
		for range outcomes {
			<-s.window
		}
		if clear(outcomes); over {
			return cause
		}
	}
}
