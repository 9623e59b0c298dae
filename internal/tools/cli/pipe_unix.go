//go:build unix

package cli

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// readerGone waits until nobody can read from f any more, or ctx ends. Without it, a quiet watch that is piped
// to head would go on until its next line.
func readerGone(ctx context.Context, f *os.File) bool {
	const milliseconds = 500
	// Errors and hang-ups are reported without being asked for.
	fds := []unix.PollFd{{Fd: int32(f.Fd())}}
	for ctx.Err() == nil {
		if n, err := unix.Poll(fds, milliseconds); err == nil && n > 0 {
			return fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
		}
	}
	return false
}
