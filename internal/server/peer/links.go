// Package peer is how a member reaches the others: it follows who leads, passes calls on to the leader, and relays
// heartbeats there.
package peer

import (
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
)

const (
	// handoverGrace lets a leader that steps down answer the calls that it has.
	handoverGrace = 750 * time.Millisecond
	// renewalGrace is the same for the calls on a connection that has been replaced.
	renewalGrace  = 5 * time.Second
	maxReplyBytes = 64 << 20
)

// Links holds this member's connections to the others.
type Links struct {
	self string
	// changes has the streams on which changes to nodes go to the leader.
	changes changestream.Pool[changeRoute]

	mu    sync.Mutex
	tls   *tls.Config
	conns map[string]*grpc.ClientConn
	// replaced has the connections that take no new calls and are still open.
	replaced map[*grpc.ClientConn]*time.Timer
	leader   *leaderTerm
}

// leaderTerm is one claim to the leadership.
type leaderTerm struct {
	consensus.Candidate
	// replaced is closed by the next claim, and over ends a little later.
	replaced chan struct{}
	over     context.Context
	end      context.CancelFunc
	// lacksChangeStream says that the leader is too old for one.
	lacksChangeStream atomic.Bool
}

func newLeaderTerm(c consensus.Candidate) *leaderTerm {
	r := &leaderTerm{Candidate: c, replaced: make(chan struct{})}
	r.over, r.end = context.WithCancel(context.Background())
	return r
}

// NewLinks returns the links of the member with that node id.
func NewLinks(self string, config *tls.Config) *Links {
	l := &Links{self: self, tls: config, conns: map[string]*grpc.ClientConn{}, replaced: map[*grpc.ClientConn]*time.Timer{}, leader: newLeaderTerm(consensus.Candidate{})}
	l.changes.Connect = connectChanges
	return l
}

// Run follows the leadership until ctx ends, and then closes every connection.
func (l *Links) Run(ctx context.Context, etcd *consensus.Etcd) {
	etcd.ObserveLeader(ctx, func(c consensus.Candidate) {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(l.leader.replaced)
		time.AfterFunc(handoverGrace, l.leader.end)
		l.leader = newLeaderTerm(c)
		// A new connection has no back-off to wait out. gRPC's ResetConnectBackoff reads a map without its lock.
		if conn := l.conns[c.Endpoint]; conn != nil && conn.GetState() == connectivity.TransientFailure {
			l.replace(c.Endpoint)
		}
	})
	<-ctx.Done()
	l.changes.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close() // fails only if closed already
	}
	for conn, timer := range l.replaced {
		timer.Stop()
		_ = conn.Close() // likewise
	}
	l.conns = nil
}

// Renew has every later call made on a new connection with these settings.
func (l *Links) Renew(config *tls.Config) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tls = config
	for endpoint := range l.conns {
		l.replace(endpoint)
	}
}

// replace has the next call to an endpoint open a new connection, and closes the present one later. It needs l.mu.
func (l *Links) replace(endpoint string) {
	conn := l.conns[endpoint]
	delete(l.conns, endpoint)
	l.replaced[conn] = time.AfterFunc(renewalGrace, func() {
		_ = conn.Close() // fails only if closed already
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.replaced, conn)
	})
}

func (l *Links) current() *leaderTerm {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leader
}

// Leader returns who has last claimed the leadership, as far as this member knows.
func (l *Links) Leader() consensus.Candidate { return l.current().Candidate }

// Reset closes the connection to an endpoint, which ends the calls on it. The next call opens another.
func (l *Links) Reset(endpoint string) {
	l.mu.Lock()
	conn := l.conns[endpoint]
	delete(l.conns, endpoint)
	l.mu.Unlock()
	if conn != nil {
		_ = conn.Close() // fails only if closed already
	}
}

// LeaderChanged returns a channel that is closed by the next claim to the leadership.
func (l *Links) LeaderChanged() <-chan struct{} { return l.current().replaced }

// toLeader returns a connection to another member that leads, and a context that ends once it no longer does, so
// that no call waits for a leader that has frozen.
func (l *Links) toLeader(ctx context.Context) (*grpc.ClientConn, context.Context, context.CancelFunc, error) {
	r := l.current()
	if r.ID == "" || r.ID == l.self {
		return nil, nil, nil, store.ErrNotLeader
	}
	conn, err := l.conn(r.Endpoint)
	if err != nil {
		return nil, nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(r.over, cancel)
	return conn, ctx, func() { stop(); cancel() }, nil
}

// AskLeader makes calls of this member's own to another that leads.
func (l *Links) AskLeader(ctx context.Context, call func(context.Context, peerv1.PeerServiceClient) error) error {
	conn, ctx, cancel, err := l.toLeader(ctx)
	if err != nil {
		return err
	}
	defer cancel()
	return call(ctx, peerv1.NewPeerServiceClient(conn))
}

// Probe asks the member at an endpoint how it is.
func (l *Links) Probe(ctx context.Context, endpoint string, request *peerv1.ProbeRequest) (*peerv1.ProbeResponse, error) {
	conn, err := l.conn(endpoint)
	if err != nil {
		return nil, err
	}
	return peerv1.NewPeerServiceClient(conn).Probe(ctx, request)
}

func (l *Links) conn(endpoint string) (*grpc.ClientConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		return nil, store.ErrNotLeader
	}
	if conn := l.conns[endpoint]; conn != nil {
		return conn, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+endpoint,
		grpc.WithTransportCredentials(credentials.NewTLS(l.tls)),
		grpc.WithNoProxy(),
		grpc.WithIdleTimeout(time.Minute), // or it would dial a removed member for half an hour
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 5 * time.Second,
		}),
		// A stream whose client has stalled fills its own window only, since gRPC renews the connection's at once.
		grpc.WithStaticStreamWindowSize(256<<10),
		grpc.WithStaticConnWindowSize(16<<20),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)),
	)
	if err == nil {
		l.conns[endpoint] = conn
	}
	return conn, err
}
