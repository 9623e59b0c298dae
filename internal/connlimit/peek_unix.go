//go:build unix

package connlimit

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// Peek returns the start of what has arrived, in room, and leaves it to be read. It does not wait.
func (c *Conn) Peek(room []byte) []byte {
	n, _ := c.peek(room) // the next Read has the same error
	return room[:n]
}

// HungUp reports whether the other side has closed the connection, with nothing left to read. It does not wait.
func (c *Conn) HungUp() bool {
	_, err := c.peek(make([]byte, 1))
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, net.ErrClosed)
}

func (c *Conn) peek(room []byte) (n int, err error) {
	socket, ok := c.Conn.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	// Go's sockets never block.
	if closed := raw.Control(func(fd uintptr) { n, _, err = syscall.Recvfrom(int(fd), room, syscall.MSG_PEEK) }); closed != nil {
		return 0, closed
	}
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}
