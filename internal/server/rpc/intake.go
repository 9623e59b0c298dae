package rpc

import (
	"net"
	"runtime"
	"sync/atomic"

	"github.com/nodecurator/nodecurator/internal/connlimit"
)

// intake is the gate for connections whose rank is not known yet. The kernel's queue is short and goes by arrival, so a
// user who came during a burst would be dropped, or wait for all of it. So intake empties that queue, which costs little,
// and passes the connections on at the gate's pace, newest first. Only one goroutine may accept.
type intake struct {
	*connlimit.Listener
	// taken has those that are yet to be passed on, oldest first. held is their number, for other goroutines.
	taken  []net.Conn
	held   atomic.Int64
	passed int
}

func (l *intake) Accept() (net.Conn, error) {
	if l.passed++; l.passed%gateWidth == 0 {
		runtime.Gosched()
	}
	defer func() { l.held.Store(int64(len(l.taken))) }()
	// Past the limit, each would close an older one, perhaps a user's in its handshake.
	for pending := min(l.Pending(), l.Unused()); pending > 0 || len(l.taken) == 0; pending-- {
		c, err := l.Listener.Accept()
		if err != nil && len(l.taken) > 0 {
			break // the error comes again once these have been passed on
		} else if err != nil {
			return nil, err
		}
		l.taken = append(l.taken, c)
	}
	last := len(l.taken) - 1
	newest := l.taken[last]
	l.taken[last], l.taken = nil, l.taken[:last]
	return newest, nil
}

// waiting returns how many connections are yet to be passed on.
func (l *intake) waiting() int { return int(l.held.Load()) + l.Pending() }
