package connlimit

import "golang.org/x/sys/unix"

// Pending returns how many connections wait in the kernel to be accepted, or 0 if it cannot tell.
func (l *Listener) Pending() (pending int) {
	_ = control(l.Listener, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			pending = int(info.Unacked) // for a listener, Linux puts the length of the accept queue there
		}
	})
	return pending
}
