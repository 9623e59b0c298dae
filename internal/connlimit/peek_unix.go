//go:build unix

package connlimit

import (
	"errors"
	"io"
	"net"
	"syscall"
)

// Peek copies as much of what has arrived as fits into room, and returns that part. The data is still there for Read.
// It does not wait.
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
	// Go's sockets never block.
	if failure := control(c.Conn, func(fd int) { n, _, err = syscall.Recvfrom(fd, room, syscall.MSG_PEEK) }); failure != nil {
		return 0, failure
	}
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}
