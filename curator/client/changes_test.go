package client

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (f *fake) ChangeNodes(s curatorv1.ManagementService_ChangeNodesServer) error {
	return f.stream(s, nil)
}

// change returns the tag of the next change, which must come alone.
func (s *fakeStream) change(t *testing.T) uint64 {
	t.Helper()
	request := &curatorv1.ChangeNodesRequest{}
	check(t, s.RecvMsg(request))
	if len(request.GetChanges()) != 1 {
		t.Fatalf("got %v", request)
	}
	return request.GetChanges()[0].GetTag()
}

func (s *fakeStream) outcome(t *testing.T, tag uint64, err error) {
	t.Helper()
	o := &curatorv1.ChangeNodesResponse_Outcome{Tag: tag, Result: &curatorv1.ChangeNodesResponse_Outcome_SetNodeLabels{SetNodeLabels: &curatorv1.SetNodeLabelsResponse{Changed: true}}}
	if err != nil {
		o.Result = &curatorv1.ChangeNodesResponse_Outcome_Failure{Failure: fault.Failure(err)}
	}
	check(t, s.SendMsg(&curatorv1.ChangeNodesResponse{Outcomes: []*curatorv1.ChangeNodesResponse_Outcome{o}}))
}

func startStreamedWrite(ctx context.Context, c *Client, id string) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := curatorv1.NewManagementServiceClient(c.Streamed()).SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{Id: id})
		done <- err
	}()
	return done
}

func TestStreamedWritesShareAStreamAndHaveOutcomesOfTheirOwn(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	first := startStreamedWrite(patient(t), c, "a")
	s := next(t, f.streams)
	firstTag := s.change(t)
	second := startStreamedWrite(patient(t), c, "b")
	s.outcome(t, s.change(t), fault.New(fault.StaleVersion, "b has changed"))
	if err := next(t, second); Reason(err) != fault.StaleVersion || status.Code(err) != codes.Aborted || err.Error() != "b has changed" {
		t.Errorf("the second write: %v", err)
	}
	// A refusal that changes nothing is repeated.
	third := startStreamedWrite(patient(t), c, "c")
	s.outcome(t, s.change(t), fault.New(fault.Overloaded, "too many"))
	s.outcome(t, s.change(t), nil)
	check(t, next(t, third))
	s.outcome(t, firstTag, nil)
	check(t, next(t, first))

	next(t, s.Context().Done()) // since it is idle
	if f.calls.Load() != 0 {
		t.Errorf("%d unary calls", f.calls.Load())
	}
}

func TestAStreamedWriteIsRepeatedOnlyIfItWasNotMade(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		end  func(*fake, *fakeStream)
		want fault.Reason
	}{
		"a lost connection":    {func(f *fake, _ *fakeStream) { f.cut() }, fault.OutcomeUnknown},
		"an end with no error": {func(_ *fake, s *fakeStream) { s.end <- nil }, fault.OutcomeUnknown},
		"an error of gRPC's":   {func(_ *fake, s *fakeStream) { s.end <- status.Error(codes.ResourceExhausted, "too large") }, fault.OutcomeUnknown},
		"lost access":          {func(_ *fake, s *fakeStream) { s.end <- fault.New(fault.UnknownIdentity, "revoked") }, fault.UnknownIdentity},
		"a member that stops":  {func(_ *fake, s *fakeStream) { s.end <- errNoQuorum }, fault.None},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t, testCA)
			done := startStreamedWrite(patient(t), dial(t, []string{f.addr}, trusting), "a")
			s := next(t, f.streams)
			s.change(t)
			test.end(f, s)
			if test.want == fault.None {
				s = next(t, f.streams)
				s.outcome(t, s.change(t), nil)
			}
			if err := next(t, done); Reason(err) != test.want || (err == nil) != (test.want == fault.None) || f.calls.Load() != 0 {
				t.Errorf("got %v after %d unary calls, want %v", err, f.calls.Load(), test.want)
			}
		})
	}
}

func TestGivingUpAStreamedWriteEndsItsStreamAfterTheOthers(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	ctx, giveUp := context.WithCancel(patient(t))
	abandoned := startStreamedWrite(ctx, c, "a")
	s := next(t, f.streams)
	s.change(t)
	other := startStreamedWrite(patient(t), c, "b")
	tag := s.change(t)
	giveUp()
	if err := next(t, abandoned); Reason(err) != fault.OutcomeUnknown || !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	later := startStreamedWrite(patient(t), c, "c")
	fresh := next(t, f.streams)
	s.outcome(t, tag, nil)
	check(t, next(t, other))
	next(t, s.Context().Done())
	fresh.outcome(t, fresh.change(t), nil)
	check(t, next(t, later))
}

func TestAStreamedWriteWaitsOnlyWhereItCanBeGivenUp(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	first := startStreamedWrite(patient(t), c, "a")
	s := next(t, f.streams)
	tag := s.change(t)
	for range changestream.Window - 1 {
		startStreamedWrite(patient(t), c, "a")
		s.change(t)
	}
	ctx, giveUp := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer giveUp()
	if err := next(t, startStreamedWrite(ctx, c, "b")); Reason(err) == fault.OutcomeUnknown || !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a write beyond the window: %v", err)
	}

	last := startStreamedWrite(patient(t), c, "c")
	s.outcome(t, tag, errNoQuorum)
	check(t, next(t, first))
	s.outcome(t, s.change(t), nil)
	check(t, next(t, last))
	if f.calls.Load() != 1 {
		t.Errorf("%d unary calls, want one for the write that found no leader", f.calls.Load())
	}
}

func TestWhatAStreamCannotCarryIsAUnaryCall(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	c := dial(t, []string{f.addr}, trusting)
	check(t, next(t, startStreamedWrite(patient(t), c, strings.Repeat("a", 600<<10))))
	if err := next(t, startStreamedWrite(patient(t), c, "\xff")); !strings.Contains(status.Convert(err).Message(), "UTF-8") {
		t.Errorf("got %v", err)
	}
	done := startStreamedWrite(patient(t), c, "a")
	next(t, f.streams).end <- status.Error(codes.Unimplemented, "unknown method")
	check(t, next(t, done))
	check(t, next(t, startStreamedWrite(patient(t), c, "a"))) // which would hang on a second stream
	if f.calls.Load() != 3 {
		t.Errorf("%d unary calls, want 3", f.calls.Load())
	}
}
