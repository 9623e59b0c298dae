package rpc

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

func TestTheNewestConnectionOfABurstGoesFirst(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	l := &intake{Listener: connlimit.Listen(inner, 4)}
	defer l.CloseConns()
	defer l.Close()
	var callers []string
	arrive := func(n int) {
		for i := range n {
			c, err := net.Dial("tcp", l.Addr().String())
			st.Must(t, err)
			t.Cleanup(func() { _ = c.Close() })
			callers = append(callers, c.LocalAddr().String())
			testenv.Eventually(t, "it has arrived", func() error {
				if got := l.Pending(); got != i+1 {
					return fmt.Errorf("%d are pending", got)
				}
				return nil
			})
		}
	}
	expect := func(caller, waiting int) {
		t.Helper()
		c, err := l.Accept()
		st.Must(t, err)
		if got := slices.Index(callers, c.RemoteAddr().String()); got != caller || l.waiting() != waiting {
			t.Fatalf("got caller %d with %d waiting, want %d with %d", got, l.waiting(), caller, waiting)
		}
		st.Must(t, c.Close())
	}
	arrive(3)
	expect(2, 2)
	arrive(3) // one more than there is room for
	expect(4, 4)
	expect(5, 3)
	expect(3, 2)
	expect(1, 1)
	expect(0, 0)

	arrive(2)
	expect(7, 1)
	st.Must(t, l.Close())
	expect(6, 0) // or nobody would close it
	if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v from a closed listener", err)
	}
}
