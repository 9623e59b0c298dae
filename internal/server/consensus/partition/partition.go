// Package partition cuts members off from one another, for tests. Its proxies stand at the members' advertised
// addresses, and tell where a connection comes from by the server name in its TLS greeting.
package partition

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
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

	mu       sync.Mutex
	isolated map[string]chan struct{} // by peer name; closed on healing
}

// New returns a network without proxies.
func New() *Network { return new(Network) }

func (n *Network) init() {
	n.once.Do(func() {
		n.ctx, n.cancel = context.WithCancel(context.Background())
		n.isolated = map[string]chan struct{}{}
	})
}

// Proxy passes connections from listen, a member's peer address, to target, where that member listens.
func (n *Network) Proxy(listen, target string) error { return n.ProxyAPI(listen, target, listen) }

// ProxyAPI passes connections from listen to target, another port of the member with the given peer address. Only
// those that carry a member's [embedded.PeerName] are ever cut: ordinary clients still reach an isolated member.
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
			n.running.Go(func() { n.relay(conn, target, embedded.PeerName(peerAddress)) })
		}
	})
	return nil
}

// Isolate cuts every link between a member and the others, in both directions.
func (n *Network) Isolate(peerAddress string) {
	n.init()
	n.mu.Lock()
	defer n.mu.Unlock()
	if name := embedded.PeerName(peerAddress); n.isolated[name] == nil {
		n.isolated[name] = make(chan struct{})
	}
}

// Heal undoes Isolate.
func (n *Network) Heal(peerAddress string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name := embedded.PeerName(peerAddress); n.isolated[name] != nil {
		close(n.isolated[name])
		delete(n.isolated, name)
	}
}

// Close ends every proxy and connection.
func (n *Network) Close() {
	n.init()
	n.cancel()
	n.running.Wait()
}

// link is a connection between two members, by peer name.
type link struct{ from, to string }

// await blocks while the link is cut, and reports whether the network is still open.
func (n *Network) await(l link) bool {
	_, domain, _ := strings.Cut(l.to, ".")
	if l.from == l.to || !strings.HasSuffix(l.from, "."+domain) {
		return true
	}
	for {
		n.mu.Lock()
		healed := cmp.Or(n.isolated[l.from], n.isolated[l.to])
		n.mu.Unlock()
		if healed == nil {
			return true
		}
		select {
		case <-healed:
		case <-n.ctx.Done():
			return false
		}
	}
}

func (n *Network) relay(caller net.Conn, target, to string) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	from, greeting := readGreeting(ctx, caller)
	l := link{from, to}
	if !n.await(l) {
		return
	}
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	n.running.Go(func() {
		n.pump(l, caller, callee)
		cancel()
	})
	n.pump(l, callee, io.MultiReader(greeting, caller))
}

// pump holds back the end of the stream too, while the link is cut.
func (n *Network) pump(l link, dst io.Writer, src io.Reader) {
	buf := make([]byte, 32<<10)
	for {
		size, readErr := src.Read(buf)
		if !n.await(l) {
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
