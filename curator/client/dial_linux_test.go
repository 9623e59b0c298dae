package client

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"
)

func TestANewConnectionIsKeptAliveUntilItsMemberHasAnswered(t *testing.T) {
	t.Parallel()
	f := newFake(t, testCA)
	l, err := dial(t, []string{f.addr}).dial(patient(t), f.addr)
	check(t, err)
	socket, err := (*l.socket.Load()).(*net.TCPConn).SyscallConn()
	check(t, err)
	for _, serving := range []bool{false, true} {
		f.notServing.Store(!serving)
		if _, err := l.probe(patient(t)); (err == nil) != serving {
			t.Fatalf("serving is %v, and the probe got %v", serving, err)
		}
		var on int
		check(t, socket.Control(func(fd uintptr) { on, err = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE) }))
		if err != nil || (on != 0) == serving {
			t.Errorf("serving is %v, and SO_KEEPALIVE is %d (%v)", serving, on, err)
		}
	}
}
