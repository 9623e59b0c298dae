package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func wantError(t *testing.T, err error, code codes.Code, reason fault.Reason, words ...string) {
	t.Helper()
	if s, ok := status.FromError(err); !ok || s.Code() != code || Reason(err) != reason {
		t.Fatalf("got %v, %v: %v; want %v, %v", s.Code(), Reason(err), err, code, reason)
	}
	if err != nil && strings.Contains(err.Error(), "rpc error") {
		t.Errorf("%q is not a plain message", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

func wantCount(t *testing.T, what string, got *atomic.Int64, want int64) {
	t.Helper()
	if n := got.Load(); n != want {
		t.Errorf("%d %s, want %d", n, what, want)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if !done() {
			return errors.New("not yet")
		}
		return nil
	})
}

func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestOnlySafeCallsAreRepeated(t *testing.T) {
	t.Parallel()
	lostReply := errors.New("lost reply")
	calls := map[string]func(context.Context, *Client) error{"read": read, "idempotent": heartbeat, "write": write}
	for _, tc := range []struct {
		failure error
		final   string // the kinds of call that must not be repeated
		code    codes.Code
		reason  fault.Reason
	}{
		{failure: errNoQuorum},
		{failure: fault.New(fault.Overloaded, "busy")},
		{fault.New(fault.OutcomeUnknown, "commit timed out"), "write", codes.Unavailable, fault.OutcomeUnknown},
		{status.Error(codes.Unavailable, "no reason"), "write", codes.Unavailable, fault.OutcomeUnknown},
		{lostReply, "write", codes.Unavailable, fault.OutcomeUnknown},
		{fault.New(fault.EnrolmentThrottled, "slow down"), "read idempotent write", codes.ResourceExhausted, fault.EnrolmentThrottled},
		{fault.New(fault.UnknownIdentity, "revoked"), "read idempotent write", codes.Unauthenticated, fault.UnknownIdentity},
	} {
		for kind, call := range calls {
			t.Run(fmt.Sprint(kind, " after ", status.Convert(tc.failure).Message()), func(t *testing.T) {
				t.Parallel()
				f := newFake(t, testCA)
				f.answer(func(context.Context) error {
					if f.calls.Load() > 1 {
						return nil
					}
					if errors.Is(tc.failure, lostReply) {
						f.cut()
					}
					return tc.failure
				})
				err := call(patient(t), dial(t, []string{f.addr}))
				if strings.Contains(tc.final, kind) {
					wantError(t, err, tc.code, tc.reason)
					wantCount(t, "attempts", &f.calls, 1)
				} else {
					check(t, err)
					wantCount(t, "attempts", &f.calls, 2)
				}
			})
		}
	}
}

func TestErrorKeepsMessageAndDetails(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	f.failNext(fault.Field("upsert", "the key is empty"))
	err := write(patient(t), dial(t, []string{f.addr}))
	wantError(t, fmt.Errorf("wrapped: %w", err), codes.InvalidArgument, fault.Invalid)
	if details := status.Convert(err).Details(); err.Error() != "the key is empty" || len(details) != 2 {
		t.Errorf("got %q with %v", err, details)
	}
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

// Value hides the context inside, whose error derived contexts would otherwise take.
func (expiring) Value(any) any { return nil }

func withExpiry(t *testing.T) (context.Context, func()) {
	ctx, cancel := context.WithCancel(patient(t))
	return expiring{ctx}, cancel
}

func TestEndingAfterTheCallWasSent(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		call   func(context.Context, *Client) error
		how    string
		code   codes.Code
		reason fault.Reason
		words  string
	}{
		{write, "deadline", codes.DeadlineExceeded, fault.OutcomeUnknown, "outcome is unknown"},
		{write, "cancel", codes.Canceled, fault.OutcomeUnknown, "outcome is unknown"},
		{write, "close", codes.Canceled, fault.OutcomeUnknown, "outcome is unknown"},
		{heartbeat, "deadline", codes.DeadlineExceeded, fault.OutcomeUnknown, "outcome is unknown"},
		{read, "deadline", codes.DeadlineExceeded, fault.None, "did not answer in time"},
		{read, "close", codes.Canceled, fault.None, "the client is closed"},
	} {
		f := newFake(t, testCA)
		c := dial(t, []string{f.addr}, trusting)
		ctx, cancel := context.WithCancel(patient(t))
		end, cause := cancel, context.Canceled
		switch tc.how {
		case "deadline":
			ctx, cause = expiring{ctx}, context.DeadlineExceeded
		case "close":
			end, cause = func() { _ = c.Close() }, errClosed
		}
		f.answer(func(ctx context.Context) error {
			end()
			<-ctx.Done()
			return ctx.Err()
		})
		err := tc.call(ctx, c)
		cancel()
		wantError(t, err, tc.code, tc.reason, tc.words)
		if !errors.Is(err, cause) {
			t.Errorf("%v does not match %v", err, cause)
		}
	}
}

// A refusal of the second attempt must not be taken to mean that the first changed nothing.
func TestDoubtOutlastsLaterRefusals(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	ctx, expire := withExpiry(t)
	f.answer(func(context.Context) error {
		f.notServing.Store(true)
		return fault.New(fault.OutcomeUnknown, "commit timed out")
	})
	c := dial(t, []string{f.addr}, OnUnreachable(func(error) {
		if f.notServing.Load() {
			expire()
		}
	}))
	wantError(t, heartbeat(ctx, c), codes.DeadlineExceeded, fault.OutcomeUnknown, "no quorum")
}

func TestCleanStopLosesAndRepeatsNoWrite(t *testing.T) {
	t.Parallel()
	for range 10 {
		c, first, second := dialPair(t, trusting)
		ctx := patient(t)
		var writers errgroup.Group
		var acknowledged atomic.Int64
		for range 16 {
			writers.Go(func() error {
				for second.calls.Load() < 50 {
					if err := write(ctx, c); err != nil {
						return err
					}
					acknowledged.Add(1)
				}
				return nil
			})
		}
		await(t, "writes", func() bool { return first.calls.Load() > 50 })
		first.server.GracefulStop()
		check(t, writers.Wait())
		wantCount(t, "acknowledged writes", &acknowledged, first.calls.Load()+second.calls.Load()-1) // dialPair reads once
	}
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	t.Parallel()
	waiting := make(chan error, 100)
	c := dial(t, []string{testenv.FreeAddr(t)}, OnUnreachable(func(err error) { waiting <- err }))
	result := background(func() error { return write(patient(t), c) })
	_ = next(t, waiting)
	check(t, c.Close())
	wantError(t, next(t, result), codes.Canceled, fault.None, "closed")
	wantError(t, write(patient(t), c), codes.Canceled, fault.None, "closed")
}

func TestStreamIsRepeatedUntilItsFirstMessage(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	request := &curatorv1.WatchRequest{Cursor: []byte("mine")}
	stream, err := dial(t, []string{f.addr}).Curator().Watch(patient(t), request)
	check(t, err)
	request.Cursor = []byte("reused")
	recv := func() error { _, err := stream.Recv(); return err }
	result := background(recv)
	next(t, f.streams).end <- errNoQuorum
	next(t, f.streams)
	f.cut()
	third := next(t, f.streams)
	if got := string(third.watch.GetCursor()); got != "mine" {
		t.Errorf("the repeated request has cursor %q", got)
	}
	check(t, third.SendMsg(&curatorv1.WatchEvent{}))
	check(t, next(t, result))
	f.cut()
	wantError(t, recv(), codes.Unavailable, fault.None, "lost the connection to "+f.addr)
}

func TestWritingStreamIsRepeatedOnlyAfterRefusal(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	stream, err := dial(t, []string{f.addr}).Management().SetLabelsBySelector(patient(t), &curatorv1.SetLabelsBySelectorRequest{})
	check(t, err)
	result := background(func() error { _, err := stream.Recv(); return err })
	next(t, f.streams).end <- errNoQuorum
	next(t, f.streams)
	f.cut()
	wantError(t, next(t, result), codes.Unavailable, fault.OutcomeUnknown)
}

func TestStreamTakesLargeMessageAndEndsWithEOF(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	stream, err := dial(t, []string{f.addr}).Curator().Watch(patient(t), &curatorv1.WatchRequest{})
	check(t, err)
	s := next(t, f.streams)
	check(t, s.SendMsg(&curatorv1.WatchEvent{Cursor: make([]byte, 5<<20)}))
	s.end <- nil
	_, err = stream.Recv()
	check(t, err)
	if _, err := stream.Recv(); err != io.EOF { //nolint:errorlint // callers compare it so
		t.Errorf("got %v, want io.EOF itself", err)
	}
}

func TestBackoff(t *testing.T) {
	t.Parallel()
	tries := func(p *retryPolicy, outage time.Duration) (n int, last time.Duration) {
		for b := backoff(0); time.Duration(b) < outage; n++ {
			last = b.next(p)
		}
		return n, last
	}
	if _, last := tries(&userPolicy, 6*time.Second); last > 500*time.Millisecond {
		t.Errorf("a user pauses %v at the end of an election", last)
	}
	if n, _ := tries(&nodePolicy, 6*time.Second); n > 8 {
		t.Errorf("a node tries %d times during an election", n)
	}
	seen := map[time.Duration]bool{}
	for range 100 {
		_, last := tries(&nodePolicy, time.Hour)
		seen[last/(100*time.Millisecond)] = true
		if last > 5*time.Second {
			t.Fatalf("a node pauses %v", last)
		}
	}
	if len(seen) < 10 {
		t.Errorf("100 nodes come back in only %d groups", len(seen))
	}
}

// BenchmarkWrite shows what the client adds to bare gRPC. Both include the server.
func BenchmarkWrite(b *testing.B) {
	c, _, _ := dialPair(b)
	for name, service := range map[string]curatorv1.ManagementServiceClient{
		"client": c.Management(),
		"bare":   curatorv1.NewManagementServiceClient(c.current.Load().grpc),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, err := service.SetNodeLabels(b.Context(), &curatorv1.SetNodeLabelsRequest{})
				check(b, err)
			}
		})
	}
}
