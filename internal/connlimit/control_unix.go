//go:build unix

package connlimit

import (
	"errors"
	"io"
	"syscall"
)

// control calls use with the descriptor of a listener or a connection. It fails if that is closed, or has none.
func control(socket io.Closer, use func(fd int)) error {
	system, ok := socket.(syscall.Conn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}
