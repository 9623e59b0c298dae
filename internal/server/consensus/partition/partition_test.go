package partition_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/partition"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestIsolate(t *testing.T) {
	ca, key := identity.NewCA("test"), identity.NewKey()
	serverTLS, err := identity.ServerTLS(ca, key)
	check(t, err)
	echo, err := tls.Listen("tcp", "127.0.0.1:0", serverTLS)
	check(t, err)
	t.Cleanup(func() { _ = echo.Close() })
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()

	network := partition.New()
	defer network.Close()
	a, b, c, apiOfA := testenv.FreeAddr(t), testenv.FreeAddr(t), testenv.FreeAddr(t), testenv.FreeAddr(t)
	target := echo.Addr().String()
	check(t, errors.Join(network.Proxy(a, target), network.Proxy(b, target), network.ProxyAPI(apiOfA, target, a)))
	dial := func(ctx context.Context, name, address string) (net.Conn, error) {
		config, err := identity.ClientTLS(ca.Fingerprint(), key.SelfSigned(), key.PEM())
		check(t, err)
		config.ServerName = name
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
	}

	for _, tt := range []struct {
		name, from, to string
		cut            bool
	}{
		{"in", embedded.PeerName(b), a, true},
		{"out", embedded.PeerName(a), b, true},
		{"between others", embedded.PeerName(c), b, false},
		{"member to API", embedded.PeerName(b), apiOfA, true},
		{"client to API", identity.ServerName, apiOfA, false},
	} {
		t.Run(tt.name, func(t *testing.T) {
			conn, err := dial(t.Context(), tt.from, tt.to)
			check(t, err)
			network.Isolate(a)
			defer network.Heal(a)
			_, err = conn.Write([]byte{1})
			check(t, err)
			if tt.cut {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				if _, err := dial(ctx, tt.from, tt.to); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("a new connection got %v, want silence", err)
				}
				if err := readByte(conn, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("an open connection got %v, want silence", err)
				}
				network.Heal(a)
			}
			check(t, readByte(conn, time.Minute))
			check(t, conn.Close())
		})
	}
}

// pair returns both ends of a connection through a new proxy at listen, whose member has the given peer address.
func pair(t *testing.T, network *partition.Network, serverName, listen, peerAddress string) (caller, callee net.Conn) {
	ca, key := identity.NewCA("test"), identity.NewKey()
	serverTLS, err := identity.ServerTLS(ca, key)
	check(t, err)
	clientTLS, err := identity.ClientTLS(ca.Fingerprint(), key.SelfSigned(), key.PEM())
	check(t, err)
	clientTLS.ServerName = serverName
	listener, err := tls.Listen("tcp", "127.0.0.1:0", serverTLS)
	check(t, err)
	defer listener.Close()
	check(t, network.ProxyAPI(listen, listener.Addr().String(), peerAddress))

	var accepting errgroup.Group
	accepting.Go(func() (err error) {
		if callee, err = listener.Accept(); err != nil {
			return err
		}
		return callee.(*tls.Conn).Handshake()
	})
	caller, err = tls.Dial("tcp", listen, clientTLS)
	check(t, err)
	check(t, accepting.Wait())
	t.Cleanup(func() { _, _ = caller.Close(), callee.Close() })
	return caller, callee
}

func TestPartialCuts(t *testing.T) {
	const a, b, c = "a:1", "b:1", "c:1" // only names: nothing dials them
	mute := func(n *partition.Network, _ string) func() { return n.Mute(a) }
	deafen := func(n *partition.Network, _ string) func() { return n.Deafen(a) }
	block := (*partition.Network).Block
	blockOther := func(n *partition.Network, _ string) func() { return n.Block(a) }
	blockFromB := func(n *partition.Network, port string) func() { return n.BlockFrom(b, port) }
	for name, tt := range map[string]struct {
		cut                     func(n *partition.Network, port string) (heal func())
		caller, callee          string
		requestsCut, repliesCut bool
	}{
		"a mute member calls":          {mute, embedded.PeerName(a), b, true, false},
		"a mute member is called":      {mute, embedded.PeerName(b), a, false, true},
		"a mute member has a client":   {mute, identity.ServerName, a, false, false},
		"a deaf member calls":          {deafen, embedded.PeerName(a), b, false, true},
		"a deaf member is called":      {deafen, embedded.PeerName(b), a, true, false},
		"others talk past a deaf one":  {deafen, embedded.PeerName(b), c, false, false},
		"a member calls a closed port": {block, embedded.PeerName(b), a, true, true},
		"a client calls a closed port": {block, identity.ServerName, a, true, true},
		"another port stays open":      {blockOther, embedded.PeerName(b), a, false, false},
		"a blocked path":               {blockFromB, embedded.PeerName(b), a, true, true},
		"another path stays open":      {blockFromB, embedded.PeerName(c), a, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			network, port := partition.New(), testenv.FreeAddr(t)
			defer network.Close()
			caller, callee := pair(t, network, tt.caller, port, tt.callee)
			send := func(from, to net.Conn, cut bool) {
				heal := tt.cut(network, port)
				defer heal()
				_, err := from.Write([]byte{1})
				check(t, err)
				if cut {
					if err := readByte(to, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
						t.Fatalf("got %v, want silence", err)
					}
					heal()
				}
				check(t, readByte(to, time.Minute))
			}
			send(caller, callee, tt.requestsCut)
			send(callee, caller, tt.repliesCut)
		})
	}
}

func readByte(conn net.Conn, limit time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
