package rpc

import (
	"bytes"
	"net"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// peeksPerAccept bounds what silent connections cost: the more there are, the more rarely intake looks at them.
const peeksPerAccept = 16

// intake is the gate for connections whose rank is not known yet. The kernel's queue is short and goes by arrival, so a
// user who came during a burst would be dropped, or wait for all of it. So intake empties that queue, which costs little,
// and passes the connections on at the gate's pace. Only one goroutine may accept.
type intake struct {
	*connlimit.Listener
	// These are yet to be passed on. first have offered [identity.PriorityProtocol], others have sent something else, and
	// silent had sent nothing at the last peek. The lists go in that order, each from its end, where the newest is.
	first, others, silent []*connlimit.Conn
	// held is their number, for other goroutines.
	held   atomic.Int64
	passed int
	// peeks grows by peeksPerAccept with each Accept. Once it covers all the silent ones, it is spent on them.
	peeks int
	// hello has room for a Go client's ClientHello up to its ALPN names, which come before the long key share.
	hello [512]byte
}

func (l *intake) Accept() (net.Conn, error) {
	if l.passed++; l.passed%gateWidth == 0 {
		runtime.Gosched()
	}
	defer func() { l.held.Store(int64(l.taken())) }()
	// Take no more than the limit has room for: each one beyond it would close an older one, perhaps a user's in its handshake.
	for pending := min(l.Pending(), l.Unused()); pending > 0 || l.taken() == 0; pending-- {
		c, err := l.Listener.Accept()
		if err != nil && l.taken() > 0 {
			break // the error comes again once these have been passed on
		} else if err != nil {
			return nil, err
		}
		l.silent = append(l.silent, c.(*connlimit.Conn))
	}
	if l.taken() > 1 {
		l.sortOut()
	}
	switch {
	case len(l.first) > 0:
		return pop(&l.first), nil
	case len(l.others) > 0:
		return pop(&l.others), nil
	}
	return pop(&l.silent), nil
}

// sortOut finds the members and users among those that have spoken. A peek costs a small part of reading a ClientHello.
func (l *intake) sortOut() {
	if l.peeks += peeksPerAccept; l.peeks < len(l.silent) {
		return
	}
	l.peeks = 0
	l.silent = slices.DeleteFunc(l.silent, func(c *connlimit.Conn) bool {
		hello := c.Peek(l.hello[:])
		if bytes.Contains(hello, []byte(identity.PriorityProtocol)) {
			l.first = append(l.first, c)
		} else if len(hello) > 0 {
			l.others = append(l.others, c)
		}
		return len(hello) > 0
	})
}

func pop(list *[]*connlimit.Conn) *connlimit.Conn {
	last := len(*list) - 1
	newest := (*list)[last]
	*list = slices.Delete(*list, last, last+1)
	return newest
}

func (l *intake) taken() int { return len(l.first) + len(l.others) + len(l.silent) }

// waiting returns how many connections are yet to be passed on.
func (l *intake) waiting() int { return int(l.held.Load()) + l.Pending() }
