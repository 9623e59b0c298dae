package connlimit

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// Pending returns how many connections wait in the kernel to be accepted, or 0 if it cannot tell.
func (l *Listener) Pending() (pending int) {
	socket, ok := l.Listener.(syscall.Conn)
	if !ok {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	// Control fails only if the listener is closed.
	_ = raw.Control(func(fd uintptr) {
		if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			pending = int(info.Unacked) // which is what that field means for a listener
		}
	})
	return pending
}
