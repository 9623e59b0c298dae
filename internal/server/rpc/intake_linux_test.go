package rpc

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/nodecurator/nodecurator/internal/connlimit"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

// burst is an intake and its callers, which are numbered as they arrive.
type burst struct {
	*intake
	t       *testing.T
	callers []net.Conn
}

func newBurst(t *testing.T, limit int) *burst {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	st.Must(t, err)
	b := &burst{intake: &intake{Listener: connlimit.Listen(inner, limit)}, t: t}
	t.Cleanup(func() {
		_ = b.Close()
		b.CloseConns()
	})
	return b
}

func (b *burst) arrive(n int) {
	for i := range n {
		c, err := net.Dial("tcp", b.Addr().String())
		st.Must(b.t, err)
		b.t.Cleanup(func() { _ = c.Close() })
		b.callers = append(b.callers, c)
		testenv.Eventually(b.t, "it has arrived", func() error {
			if got := b.Pending(); got != i+1 {
				return fmt.Errorf("%d are pending", got)
			}
			return nil
		})
	}
}

// sayHello sends the ClientHello of Go's TLS, so that the test notices if its ALPN names move out of a peek's reach.
func (b *burst) sayHello(caller int, protocol string) {
	near, far := net.Pipe()
	defer far.Close()
	config := &tls.Config{ServerName: identity.ServerName, NextProtos: []string{"h2", protocol}}
	go func() { _ = tls.Client(near, config).Handshake() }()
	hello := make([]byte, 4096)
	n, err := far.Read(hello)
	st.Must(b.t, err)
	_, err = b.callers[caller].Write(hello[:n])
	st.Must(b.t, err)
	testenv.Eventually(b.t, "its hello has arrived", func() error {
		for _, c := range b.silent {
			if b.numberOf(c) == caller && len(c.Peek(hello)) == n {
				return nil
			}
		}
		return errors.New("not yet")
	})
}

func (b *burst) numberOf(accepted net.Conn) int {
	return slices.IndexFunc(b.callers, func(c net.Conn) bool { return c.LocalAddr().String() == accepted.RemoteAddr().String() })
}

func (b *burst) expect(caller, waiting int) {
	b.t.Helper()
	c, err := b.Accept()
	st.Must(b.t, err)
	if got := b.numberOf(c); got != caller || b.waiting() != waiting {
		b.t.Fatalf("got caller %d with %d waiting, want %d with %d", got, b.waiting(), caller, waiting)
	}
	st.Must(b.t, c.Close())
}

func TestTheNewestConnectionOfABurstGoesFirst(t *testing.T) {
	b := newBurst(t, 4)
	b.arrive(3)
	b.expect(2, 2)
	b.arrive(3) // one more than there is room for
	b.expect(4, 4)
	b.expect(5, 3)
	b.expect(3, 2)
	b.expect(1, 1)
	b.expect(0, 0)

	b.arrive(2)
	b.expect(7, 1)
	st.Must(t, b.Close())
	b.expect(6, 0) // or nobody would close it
	if _, err := b.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v from a closed listener", err)
	}
}

func TestAUserIsNotBuriedUnderABurst(t *testing.T) {
	b := newBurst(t, 100)
	b.arrive(5)
	b.expect(4, 4)
	b.sayHello(0, identity.PriorityProtocol)
	b.sayHello(1, identity.PatientProtocol)
	b.sayHello(2, identity.PatientProtocol)
	b.expect(0, 3)
	b.expect(2, 2)
	b.expect(1, 1)
	b.expect(3, 0)
}

func TestManySilentConnectionsAreLookedAtRarely(t *testing.T) {
	b := newBurst(t, 100)
	const n = 3 * peeksPerAccept
	b.arrive(n)
	b.expect(n-1, n-1)
	b.sayHello(0, identity.PriorityProtocol)
	b.expect(n-2, n-2)
	b.expect(0, n-3)
}
