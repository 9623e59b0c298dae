package fault_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// overTheWire returns what a client that takes 8 KiB of trailers gets when a handler returns sent.
func overTheWire(t *testing.T, sent error) error {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error { return sent }))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithMaxHeaderListSize(8<<10))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	return conn.Invoke(t.Context(), "/test/Fail", &emptypb.Empty{}, &emptypb.Empty{})
}

func TestEveryReasonArrivesWithItsDocumentedCode(t *testing.T) {
	source, err := os.ReadFile("../../proto/curator/v1/errors.proto")
	if err != nil {
		t.Fatal(err)
	}
	documented := regexp.MustCompile(`// ([A-Z_]+): .*\n(?:\s*//.*\n)*\s*(ERROR_REASON_\w+) =`).FindAllStringSubmatch(string(source), -1)
	if want := len(curatorv1.ErrorReason_value) - 1; len(documented) != want {
		t.Fatalf("errors.proto gives a code for %d of %d reasons", len(documented), want)
	}
	for _, match := range documented {
		want, reason := codes.Code(code.Code_value[match[1]]), fault.Reason(curatorv1.ErrorReason_value[match[2]])
		got := overTheWire(t, fault.New(reason, "node %d", 7))
		if s := status.Convert(got); s.Code() != want || s.Message() != "node 7" || fault.ReasonOf(got) != reason {
			t.Errorf("%v arrives as %v with reason %v; want code %v", reason, got, fault.ReasonOf(got), want)
		}
	}
}

func TestAReasonWithoutACodeIsStillAFailure(t *testing.T) {
	for _, reason := range []fault.Reason{fault.None, 999} {
		if got := overTheWire(t, fault.New(reason, "broken")); status.Code(got) != codes.Internal || status.Convert(got).Message() != "broken" {
			t.Errorf("reason %v arrives as %v", reason, got)
		}
	}
}

func TestDetailsSurviveWhateverTheMessageQuotes(t *testing.T) {
	for _, input := range []string{"plain", "\xff", strings.Repeat("a", 1<<20), strings.Repeat("€", 1<<10), strings.Repeat("\n", 1<<12)} {
		got := overTheWire(t, fault.Field("labels."+input, "cause %s; way out", input))
		s := status.Convert(got)
		if fault.ReasonOf(got) != fault.Invalid || !strings.HasPrefix(s.Message(), "cause ") || !strings.HasSuffix(s.Message(), "; way out") {
			t.Fatalf("%.10q arrives as %.200q with reason %v", input, got, fault.ReasonOf(got))
		}
		violation := s.Details()[1].(*errdetails.BadRequest).GetFieldViolations()[0]
		if !strings.HasPrefix(violation.GetField(), "labels.") || violation.GetDescription() != s.Message() {
			t.Errorf("%.10q has the violation %.200v", input, violation)
		}
	}
}

func TestReasonOf(t *testing.T) {
	held := fault.New(fault.Held, "held")
	foreign, err := status.New(codes.NotFound, "gone").WithDetails(&errdetails.ErrorInfo{Domain: "other", Reason: fault.NotFound.String()})
	if err != nil {
		t.Fatal(err)
	}
	for want, errs := range map[fault.Reason][]error{
		fault.Held: {
			held, fmt.Errorf("web-7: %w", held), errors.Join(context.Canceled, held),
			overTheWire(t, fmt.Errorf("web-7: %w", held)), fmt.Errorf("web-7: %w", overTheWire(t, held)),
			overTheWire(t, overTheWire(t, held)),
		},
		fault.None: {nil, context.Canceled, status.Error(codes.Unavailable, "down"), foreign.Err()},
	} {
		for _, err := range errs {
			if got := fault.ReasonOf(err); got != want {
				t.Errorf("%v has reason %v, want %v", err, got, want)
			}
		}
	}
}
