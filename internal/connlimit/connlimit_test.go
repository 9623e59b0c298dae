package connlimit

import (
	"errors"
	"net"
	"testing"
	"time"
)

func listen(t *testing.T, limit int) *Listener {
	t.Helper()
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = inner.Close() })
	return Listen(inner, limit)
}

func dial(t *testing.T, l *Listener) net.Conn {
	t.Helper()
	client, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func accept(t *testing.T, l *Listener) *Conn {
	t.Helper()
	c, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	return c.(*Conn)
}

func TestAtTheLimitTheOldestConnectionThatIsNotKeptMakesRoom(t *testing.T) {
	l, full := listen(t, 4), 0
	l.OnFull = func() { full++ }
	var conns []*Conn
	connect := func() *Conn {
		dial(t, l)
		c := accept(t, l)
		conns = append(conns, c)
		return c
	}
	expect := func(want string) {
		t.Helper()
		got := ""
		for _, c := range conns {
			got += map[bool]string{true: "x", false: "o"}[errors.Is(c.SetDeadline(time.Time{}), net.ErrClosed)]
		}
		if got != want {
			t.Fatalf("open and closed: %s, want %s", got, want)
		}
	}

	kept, enrolled := connect(), false
	kept.Keep(1)
	connect().KeepLaterIf(func() bool { return enrolled }, 1)
	connect().KeepLaterIf(func() bool { return false }, 1)
	connect()
	expect("oooo")
	enrolled = true
	connect()
	expect("ooxoo")
	last := connect()
	expect("ooxxoo")

	if !last.Keep(1) || conns[4].Keep(1) || l.HasRoom(1) || !l.HasRoom(0) {
		t.Error("three of four connections should be kept, with one to spare")
	}
	_ = kept.Close()
	_ = kept.Close()
	connect()
	expect("xoxxooo")
	connect()
	expect("xoxxxooo")
	l.CloseConns()
	expect("xxxxxxxx")
	if full != 3 {
		t.Errorf("it was full %d times, want 3", full)
	}
}
