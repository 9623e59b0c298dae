// Package connlimit keeps a listener's connections within a limit, so that they cannot use up the process's file
// descriptors. At the limit a new connection takes the place of the oldest that has not been kept, so connections that
// stay silent shut nobody out.
package connlimit

import (
	"cmp"
	"container/list"
	"context"
	"net"
	"sync"
)

// Limits shares the process's file descriptors out among a member's listeners. The rest are for its files, and for the
// connections that it opens.
type Limits struct{ API, Peers, Metrics int }

// ForProcess returns the limits under this process's limit on open files.
func ForProcess() Limits {
	files := OpenFileLimit()
	reserve := min(max(files/16, 256), files/2, 4096)
	return Limits{API: files - reserve, Peers: reserve / 2, Metrics: reserve / 8}
}

// Listener accepts [*Conn]s.
type Listener struct {
	net.Listener
	*pool
}

// pool has the connections that count against one limit.
type pool struct {
	limit int
	// OnFull, if set, is called whenever a connection is closed for lack of room.
	OnFull func()

	mu sync.Mutex
	// Each open connection is on one of these, oldest first.
	kept, others list.List
}

// Listen limits inner to so many connections.
func Listen(inner net.Listener, limit int) *Listener { return &Listener{inner, &pool{limit: limit}} }

// Share returns a listener whose connections count against the same limit as those of l.
func (l *Listener) Share(inner net.Listener) *Listener { return &Listener{inner, l.pool} }

// Conn is a connection that counts against the limit until it is closed.
type Conn struct {
	net.Conn
	listener *Listener
	closed   chan struct{}

	// These are guarded by the listener's lock. A closed connection has no place.
	place *list.Element
	kept  bool
	// deserves is asked just before the connection would be closed to make room.
	deserves func() bool
	// detach undoes CloseWith.
	detach func() bool
}

// Accept returns the next connection for which there is room.
func (l *Listener) Accept() (net.Conn, error) {
	for {
		inner, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &Conn{Conn: inner, listener: l, closed: make(chan struct{})}
		l.mu.Lock()
		c.place = l.others.PushBack(c)
		l.mu.Unlock()
		if l.makeRoom() != c {
			return c, nil
		}
	}
}

// makeRoom closes one connection if there is one too many, and returns it.
func (l *Listener) makeRoom() *Conn {
	for {
		l.mu.Lock()
		if l.kept.Len()+l.others.Len() <= l.limit {
			l.mu.Unlock()
			return nil
		}
		oldest := l.others.Front().Value.(*Conn)
		deserves := oldest.deserves
		l.mu.Unlock()
		if deserves == nil || !deserves() {
			_ = oldest.Close() // its reader hears of it
			if l.OnFull != nil {
				l.OnFull()
			}
			return oldest
		}
	}
}

// CloseConns closes every connection that counts against the limit.
func (l *Listener) CloseConns() {
	for {
		l.mu.Lock()
		next := cmp.Or(l.others.Front(), l.kept.Front())
		l.mu.Unlock()
		if next == nil {
			return
		}
		_ = next.Value.(*Conn).Close() // its reader hears of it
	}
}

// Unused returns how many more connections can be accepted before one is closed to make room.
func (l *Listener) Unused() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.limit - l.kept.Len() - l.others.Len()
}

// HasRoom reports whether [Conn.Keep] would succeed with that much to spare.
func (l *Listener) HasRoom(spare int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.kept.Len()+spare < l.limit
}

// Keep protects an open connection from being closed for a newer one, unless that would leave fewer than spare places
// for others. It reports whether the connection is kept.
func (c *Conn) Keep(spare int) bool {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.place != nil && !c.kept && l.kept.Len()+spare < l.limit {
		l.others.Remove(c.place)
		c.place, c.kept = l.kept.PushBack(c), true
	}
	return c.kept
}

// KeepLaterIf has the connection kept when its turn comes to be closed, if by then it deserves that.
func (c *Conn) KeepLaterIf(deserves func() bool, spare int) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.deserves = func() bool { return deserves() && c.Keep(spare) }
}

// CloseWith has the connection closed when ctx ends. Call it once at most.
func (c *Conn) CloseWith(ctx context.Context) {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	if c.place != nil {
		c.detach = context.AfterFunc(ctx, func() { _ = c.Close() }) // its reader hears of it
	}
}

// Closed returns a channel that is closed with the connection.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Close frees the connection's place. It may be called again.
func (c *Conn) Close() error {
	l := c.listener
	l.mu.Lock()
	if c.kept {
		l.kept.Remove(c.place)
	} else if c.place != nil {
		l.others.Remove(c.place)
	}
	if c.place != nil {
		close(c.closed)
	}
	if c.detach != nil {
		c.detach()
	}
	c.place, c.kept = nil, false
	l.mu.Unlock()
	return c.Conn.Close()
}
