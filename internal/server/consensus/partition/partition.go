// Package partition cuts members off from one another, for tests. Its proxies stand at the members' advertised
// addresses, and tell where a connection comes from by the server name in its TLS greeting.
package partition

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

// Network is a set of proxies. A cut link is silent, as with a pulled cable: nothing is refused or reset, and what
// was sent arrives after the link heals. The zero value is ready for use.
type Network struct {
	once    sync.Once
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// cuts has a channel for each cut in force, which is closed when that heals.
	cuts map[cut]chan struct{}
}

// New returns a network without proxies.
func New() *Network { return new(Network) }

func (n *Network) init() {
	n.once.Do(func() {
		n.ctx, n.cancel = context.WithCancel(context.Background())
		n.cuts = map[cut]chan struct{}{}
	})
}

// Proxy passes connections from listen, a member's peer address, to target, where that member listens.
func (n *Network) Proxy(listen, target string) error { return n.ProxyAPI(listen, target, listen) }

// ProxyAPI passes connections from listen to target, another port of the member with the given peer address. A caller
// counts as a member if it sends an [embedded.PeerName]. Only [Network.Block] cuts other callers off.
func (n *Network) ProxyAPI(listen, target, peerAddress string) error {
	n.init()
	listener, err := new(net.ListenConfig).Listen(n.ctx, "tcp", listen)
	if err != nil {
		return err
	}
	n.running.Go(func() {
		<-n.ctx.Done()
		_ = listener.Close()
	})
	n.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.running.Go(func() { n.relay(conn, listen, target, embedded.PeerName(peerAddress)) })
		}
	})
	return nil
}

// Close ends every proxy and connection.
func (n *Network) Close() {
	n.init()
	n.cancel()
	n.running.Wait()
}

func (n *Network) relay(caller net.Conn, port, target, to string) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	from, greeting := readGreeting(ctx, caller)
	requests, replies := flow{port: port, caller: from, sender: from, receiver: to}, flow{port: port, caller: from, sender: to, receiver: from}
	if !n.await(requests) {
		return
	}
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	n.running.Go(func() {
		n.pump(replies, caller, callee)
		cancel()
	})
	n.pump(requests, callee, io.MultiReader(greeting, caller))
}

// pump holds back the end of the stream too, while the flow is cut.
func (n *Network) pump(f flow, dst io.Writer, src io.Reader) {
	buf := make([]byte, 32<<10)
	for {
		size, readErr := src.Read(buf)
		if !n.await(f) {
			return
		}
		if _, err := dst.Write(buf[:size]); err != nil || readErr != nil {
			return
		}
	}
}

// readGreeting returns the server name that a TLS client asks for, and the bytes that it took to learn it.
func readGreeting(ctx context.Context, conn net.Conn) (serverName string, consumed io.Reader) {
	tap := &tap{Conn: conn}
	_ = tls.Server(tap, &tls.Config{
		MinVersion: tls.VersionTLS13,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			serverName = hello.ServerName
			return nil, errors.ErrUnsupported
		},
	}).HandshakeContext(ctx)
	return serverName, &tap.seen
}

// tap records what is read from a connection, and writes nothing to it.
type tap struct {
	net.Conn
	seen bytes.Buffer
}

func (t *tap) Read(p []byte) (int, error)  { return io.TeeReader(t.Conn, &t.seen).Read(p) }
func (t *tap) Write(p []byte) (int, error) { return len(p), nil }
