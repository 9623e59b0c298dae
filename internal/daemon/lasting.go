package daemon

import (
	"errors"
	"net"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
)

const lastingFlag = "lasting-exit-status"

// Service is [Main] for a command that a service manager restarts. It adds --lasting-exit-status, by which the
// manager tells an error that needs a person from one that may pass. Neither 1 nor 2 could serve for that: on a full
// disk etcd exits with 1 or panics, and a panic exits with 2.
func Service(cmd *cobra.Command) {
	cmd.Flags().Uint8(lastingFlag, 0, "exit with `STATUS`, not 1 or 2, after an error that a restart would not cure")
	Main(cmd)
}

type lastingError struct{ error }

func (e lastingError) Unwrap() error { return e.error }

// Lasting marks an error that a restart would not cure. Wrong usage and the cluster's refusals need no mark.
func Lasting(err error) error { return lastingError{err} }

// LastingUnlessExternal is for the error of code that rides out outages by itself. It marks err as lasting unless it
// comes from the operating system, as with a full disk or a file that is not there yet, or from the cluster.
func LastingUnlessExternal(err error) error {
	_, system := errors.AsType[net.Error](err) // which a syscall.Errno and a time-out are too
	if _, cluster := status.FromError(err); err == nil || system || cluster {
		return err
	}
	return Lasting(err)
}

// isLasting is false for an unknown error: a needless restart costs a log line, and a needless stop an outage.
func isLasting(err error) bool {
	switch fault.ReasonOf(err) {
	case fault.Invalid, fault.Taken, fault.BadTicket, fault.Denied, fault.UnknownIdentity:
		return true
	default:
		_, marked := errors.AsType[lastingError](err)
		_, usage := errors.AsType[usageError](err)
		return marked || usage
	}
}

// lastingStatus returns the status that cmd was told to exit with after err, or 0.
func lastingStatus(cmd *cobra.Command, err error) int {
	if !isLasting(err) {
		return 0
	}
	// After a bad flag the environment has not been read yet. What else is wrong with it can wait.
	_ = readEnvironment(cmd.Flags())
	code, _ := cmd.Flags().GetUint8(lastingFlag) // 0 for a command without the flag
	return int(code)
}
