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
			read := func(limit time.Duration) error {
				check(t, conn.SetReadDeadline(time.Now().Add(limit)))
				_, err := conn.Read(make([]byte, 1))
				return err
			}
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
				if err := read(100 * time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Errorf("an open connection got %v, want silence", err)
				}
				network.Heal(a)
			}
			check(t, read(time.Minute))
			check(t, conn.Close())
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
