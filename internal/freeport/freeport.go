// Package freeport reserves loopback ports for servers that must come back at the same address after a restart.
//
// A port that the kernel picked will not do: once its server stops, the kernel may give it to any outgoing
// connection. These ports lie below the ephemeral ranges of Linux (from 32768) and macOS (from 49152).
package freeport

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"syscall"
)

// The range also stays below Kubernetes' node ports, which start at 30000.
const (
	first = 12000
	count = 18000
	tries = 1000
)

// Reserve returns a loopback HOST:PORT on which nothing listens for TCP, and which no other call in any process
// returns until release is called or this process ends.
//
// The lock is the UDP port of the same number. Unlike a lock file it is shared by exactly those who share the TCP
// port, whatever their user or temporary folder, and leaves nothing behind.
func Reserve() (addr string, release func(), err error) {
	for range tries {
		// At random, so that a port is seldom reused while clients of its last server are still redialling.
		addr, release, err = reserve(uint16(first + rand.N(count)))
		if err == nil {
			return addr, release, nil
		}
	}
	return "", nil, fmt.Errorf("found no free loopback port from %d to %d: %w", first, first+count-1, err)
}

func reserve(port uint16) (addr string, release func(), err error) {
	at := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	lock, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = lock.Close() }
	if err := probe(at); err != nil {
		release()
		return "", nil, err
	}
	return at.String(), release, nil
}

func probe(at netip.AddrPort) error {
	// A child process holds a copy of every socket from its fork to its exec. With a copy of this listener it would
	// keep the port busy after Close, so no fork may start meanwhile. On macOS, net takes this lock itself.
	if runtime.GOOS == "linux" {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return err
	}
	return listener.Close()
}
