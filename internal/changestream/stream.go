package changestream

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// idleTime is how long a stream stays open without a call, at least. An open one would keep its connection pinging.
const idleTime = time.Second

// call is one change, until its outcome. The stream's lock guards it until done is closed.
type call struct {
	entry Entry
	sent  bool

	done    chan struct{}
	outcome Entry
	err     error
}

// stream is the calling end of one ChangeNodes.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}

	mu      sync.Mutex
	lastTag uint64
	waiting map[uint64]*call
	unsent  []*call
	// unanswered counts the sent changes without an outcome. Calls beyond the Window stay unsent, where they can be given up.
	unanswered int
	// shared says that several calls were waiting when outcomes last came.
	shared bool
	// retired says that the stream takes no more calls, and ends once none waits.
	retired bool
}

func newStream(ctx context.Context) *stream {
	s := &stream{wake: make(chan struct{}, 1), waiting: map[uint64]*call{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// add reports whether the stream has taken the call.
func (s *stream) add(c *call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.retired {
		return false
	}
	s.lastTag++
	c.entry.Tag = s.lastTag
	s.waiting[s.lastTag], s.unsent = c, append(s.unsent, c)
	s.wakeSender()
	return true
}

func (s *stream) wakeSender() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// abandon ends a call whose caller has given up, unless it has ended. A single change cannot be taken back from the
// member, so the whole stream is, as soon as nobody else waits for it.
func (s *stream) abandon(c *call, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[c.entry.Tag] == nil {
		return
	}
	if c.sent {
		s.retired = true
	} else {
		s.unsent, err = slices.DeleteFunc(s.unsent, func(other *call) bool { return other == c }), ErrNotSent
	}
	s.finish(c, Entry{}, err)
}

// finish needs the lock.
func (s *stream) finish(c *call, outcome Entry, err error) {
	delete(s.waiting, c.entry.Tag)
	c.outcome, c.err = outcome, err
	close(c.done)
	if s.retired && len(s.waiting) == 0 {
		s.cancel()
	}
}

// run returns when the stream, and each of its calls, has ended.
func (s *stream) run(conn grpc.ClientConnInterface) {
	var sender sync.WaitGroup
	defer sender.Wait()
	defer s.cancel()
	inner, err := conn.NewStream(metadata.AppendToOutgoingContext(s.ctx, Immediate, "1"), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
		curatorv1.ManagementService_ChangeNodes_FullMethodName, wire.CallOption())
	if err == nil {
		sender.Go(func() { s.send(inner) })
		err = s.receive(inner)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.retired, s.unsent = true, nil
	for _, c := range s.waiting {
		if c.sent {
			s.finish(c, Entry{}, err)
		} else {
			s.finish(c, Entry{}, ErrNotSent)
		}
	}
}

func (s *stream) send(inner grpc.ClientStream) {
	idle := time.NewTicker(idleTime)
	defer idle.Stop()
	var entries []Entry
	for used := false; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-idle.C:
			if !used {
				s.endIfIdle()
			}
			used = false
			continue
		case <-s.wake:
		}
		used, entries = true, s.takeUnsent(entries[:0])
		for rest := entries; len(rest) > 0; {
			var message *wire.Message
			if message, rest = Pack(rest); inner.SendMsg(message) != nil {
				return // receive hears why
			}
		}
	}
}

func (s *stream) takeUnsent(entries []Entry) []Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shared {
		// Callers that were answered together are about to call again, and one message costs less than many.
		s.mu.Unlock()
		runtime.Gosched()
		s.mu.Lock()
	}
	count := min(len(s.unsent), Window-s.unanswered)
	for _, c := range s.unsent[:count] {
		c.sent, entries = true, append(entries, c.entry)
	}
	s.unsent, s.unanswered = slices.Delete(s.unsent, 0, count), s.unanswered+count
	return entries
}

func (s *stream) endIfIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.waiting) == 0 {
		s.retired = true
		s.cancel()
	}
}

// receive hands out outcomes until the stream ends. It returns the error for the calls that were sent and have none.
func (s *stream) receive(inner grpc.ClientStream) error {
	var outcomes []Entry
	for answered := false; ; answered = true {
		var message wire.Message
		err := inner.RecvMsg(&message)
		if err == nil {
			outcomes, err = unpack(outcomes[:0], message.Bytes())
		}
		switch code := status.Code(err); {
		case err == nil:
			s.deliver(outcomes)
		case code == codes.Unimplemented && !answered:
			return ErrUnsupported
		case code == codes.Unavailable || code == codes.Canceled || fault.ReasonOf(err) != fault.None:
			return err
		default:
			return unknownOutcome(err)
		}
	}
}

func (s *stream) deliver(outcomes []Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shared = len(s.waiting) > 1
	if s.unanswered == Window {
		s.wakeSender()
	}
	s.unanswered -= len(outcomes)
	for _, outcome := range outcomes {
		if c := s.waiting[outcome.Tag]; c != nil {
			s.finish(c, outcome, nil)
		}
	}
}

// unknownOutcome is for an error that a caller might otherwise take for a refusal of its own change.
func unknownOutcome(cause error) error {
	return fault.New(fault.OutcomeUnknown, "the outcome is unknown: the stream of changes broke (%v); check before you repeat it", status.Convert(cause).Message())
}
