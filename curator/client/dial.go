package client

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/wire"
)

const (
	maxReplyBytes = 64 << 20
	// Static windows spare both sides gRPC's bandwidth pings. A stream's holds two of the largest watch events.
	streamWindow = 2 << 20
	connWindow   = 4 << 20
	// pingTimeout also bounds how long the kernel lets sent data go unacknowledged.
	pingTimeout = 5 * time.Second
	// connectLimit keeps the kernel's own back-off, which doubles, from outgrowing ours.
	connectLimit = 5 * time.Second
)

// handshakeKeepAlive sends TCP keepalives while a busy member keeps a new connection waiting, so that the client notices
// within silenceLimit if that member's machine is gone. They stop with the first answer, since an idle client sends nothing.
var handshakeKeepAlive = net.KeepAliveConfig{Enable: true, Idle: silenceLimit / 3, Interval: silenceLimit / 3, Count: 2}

// errConnEnded is what gRPC gets when it tries to reconnect a conn. Where to connect next is a search's decision.
var errConnEnded = errors.New("the connection to this member has ended")

// dial opens a conn. The TLS handshake happens at its first call.
func (c *Client) dial(ctx context.Context, endpoint string) (*conn, error) {
	socket, err := (&net.Dialer{Timeout: connectLimit, KeepAliveConfig: handshakeKeepAlive}).DialContext(ctx, "tcp", endpoint)
	if err != nil {
		return nil, err
	}
	c.followFile()
	pinned := c.trust.pinned.Load()
	l := &conn{client: c, endpoint: endpoint, pin: pinned, handshake: handshake{TransportCredentials: pinned.creds}, asked: time.Now()}
	l.socket.Store(&socket)
	// With a dialer of its own and no resolver, gRPC consults neither proxy variables nor DNS.
	l.grpc, err = grpc.NewClient("passthrough:///"+identity.ServerName,
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if socket := l.socket.Swap(nil); socket != nil {
				return *socket, nil
			}
			return nil, errConnEnded
		}),
		grpc.WithTransportCredentials(&l.handshake),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: grpcbackoff.DefaultConfig, MinConnectTimeout: c.policy.handshake}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: c.policy.pingAfter, Timeout: pingTimeout}),
		grpc.WithDisableRetry(),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithReadBufferSize(0), // TLS has one already
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes), wire.CallOption()),
	)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	c.mu.Lock()
	open := c.conns != nil
	if open {
		c.conns[l] = struct{}{}
	}
	c.mu.Unlock()
	if !open {
		l.close()
		return nil, errClosed
	}
	return l, nil
}

// handshake remembers why TLS failed, which gRPC would pass on only as text.
type handshake struct {
	credentials.TransportCredentials
	failure atomic.Pointer[error]
	// keptAlive is the socket, from the handshake until its keepalives stop.
	keptAlive atomic.Pointer[net.TCPConn]
}

func (h *handshake) ClientHandshake(ctx context.Context, authority string, socket net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, info, err := h.TransportCredentials.ClientHandshake(ctx, authority, socket)
	if err != nil {
		h.failure.Store(new(err))
	} else {
		h.keptAlive.Store(socket.(*net.TCPConn))
	}
	return secured, info, err
}

func (h *handshake) stopKeepAlive() {
	if socket := h.keptAlive.Swap(nil); socket != nil {
		_ = socket.SetKeepAlive(false) // if the connection has broken, its next call says so
	}
}
