package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// An error that says no member answers matches one of these, by [errors.Is], if it is true of every endpoint.
var (
	// ErrRefused says that nothing listens there.
	ErrRefused = errors.New("connection refused")
	// ErrWrongCluster says that the server's certificate is not from this cluster's CA.
	ErrWrongCluster = identity.ErrWrongCluster
)

var errClosed = &callError{status: status.New(codes.Canceled, "the client is closed")}

// Reason returns why a call failed, or ERROR_REASON_UNSPECIFIED if err does not say. Besides the cluster's own
// reasons, NOT_SERVING says that no member could be reached and nothing was changed, and OUTCOME_UNKNOWN that a
// write was sent but not answered.
func Reason(err error) curatorv1.ErrorReason { return fault.ReasonOf(err) }

// callError is a gRPC status that prints as its bare message.
type callError struct {
	status *status.Status
	causes []error
}

func (e *callError) Error() string              { return e.status.Message() }
func (e *callError) GRPCStatus() *status.Status { return e.status }
func (e *callError) Unwrap() []error            { return e.causes }

func newError(code codes.Code, reason fault.Reason, message string, causes ...error) error {
	s := status.Convert(&fault.Error{Reason: reason, Message: message}).Proto()
	s.Code = int32(code) //nolint:gosec // codes are below 17
	if reason == fault.None {
		s.Details = nil
	}
	return &callError{status.FromProto(s), slices.DeleteFunc(causes, func(err error) bool { return err == nil })}
}

func plain(err error) error { return &callError{status: status.Convert(err)} }

// transient reports whether err is the lack of an answer, rather than the cluster's verdict on a call.
func transient(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled
}

// unreachable says why the running search has found no member, or returns nil if there is none to speak of.
func (c *Client) unreachable() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.search == nil || c.current.Load() != nil {
		return nil
	}
	endpoints := sortedSet(c.search.order)
	parts := make([]string, len(endpoints))
	var refused, foreign, loopback, alive, noQuorum int
	for i, endpoint := range endpoints {
		cause := c.search.causes[endpoint]
		switch {
		case isRefusal(cause):
			cause = ErrRefused
			refused++
		case errors.Is(cause, ErrWrongCluster):
			foreign++
		case Reason(cause) != fault.None:
			alive++
			if fault.IsNoQuorum(cause) {
				noQuorum++
			}
		}
		if isLoopback(endpoint) {
			loopback++
		}
		parts[i] = fmt.Sprintf("%s (%s)", endpoint, describeCause(cause))
	}
	var common error
	what := "no member answers at "
	hint := "check that curatord is running, and that this machine can reach it"
	switch all := len(endpoints); {
	case alive > noQuorum:
		what, hint = "no member can serve at ", "see curatorctl cluster status"
		common = fault.ErrDespiteQuorum
	case alive > 0:
		what = "no member can serve at "
		hint = "more than half of the members must be running and able to reach each other"
	case foreign == all:
		common = ErrWrongCluster
		hint = "use a config file or a ticket from the cluster that runs there now, or a new one if its CA was rotated"
	case refused == all:
		common = ErrRefused
		hint = "is curatord running?"
		if loopback == all {
			hint += " If it is on another machine, loopback cannot reach it: start it with --listen and --advertise"
		}
	}
	return newError(codes.Unavailable, fault.NotServing, what+strings.Join(parts, ", ")+"; "+hint, common)
}

func describeCause(cause error) string {
	if cause == nil || errors.Is(cause, context.DeadlineExceeded) {
		return "no answer"
	}
	if op, ok := errors.AsType[*net.OpError](cause); ok {
		return op.Err.Error()
	}
	if status.Code(cause) == codes.Unavailable && Reason(cause) == fault.None {
		return "connection lost"
	}
	return status.Convert(cause).Message()
}

func isRefusal(err error) bool {
	const onWindows = syscall.Errno(10061) // WSAECONNREFUSED
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, onWindows)
}

func isLoopback(endpoint string) bool {
	address, err := netip.ParseAddrPort(endpoint)
	return err == nil && address.Addr().IsLoopback() || strings.HasPrefix(endpoint, "localhost:")
}
