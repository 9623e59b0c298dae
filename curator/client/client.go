// Package client connects Go programs to a Curator cluster.
//
// A [Client] holds one connection to one member. It learns where the others are, and moves to one of them when its
// member stops, freezes or loses its quorum. A call waits for a member and is repeated, as far as that is safe,
// until its context ends, so give it a deadline. A [Cache] keeps a copy of the fleet that heals itself.
package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/changestream"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Client is a connection to a cluster. It is safe for concurrent use, and makes no traffic while it is idle.
type Client struct {
	trust         trust
	policy        retryPolicy
	members       memberList
	onUnreachable func(error)
	changes       changestream.Pool[*conn]

	// life ends at Close.
	life context.Context
	end  context.CancelFunc
	// current takes new calls. It is nil while no member is known to answer, and changes only under mu.
	current atomic.Pointer[conn]

	mu     sync.Mutex
	search *search // nil unless one is running
	// conns has every open connection: besides the current one, those being tried and those that are draining.
	conns map[*conn]struct{}
	tasks sync.WaitGroup
}

var _ grpc.ClientConnInterface = (*Client)(nil)

// Option changes how a [Client] works.
type Option func(*options)

type options struct {
	only          []string
	onEndpoints   []func([]string)
	onUnreachable func(error)
	saveTrust     func(*curatorv1.Trust) error
	reloadTrust   func() (identity.Fingerprint, bool)
	policy        *retryPolicy // set by tests, to shorten the waits
}

// WithEndpoints makes the client use only these HOST:PORT addresses, and learn no others. With none it does nothing.
func WithEndpoints(endpoints ...string) Option {
	return func(o *options) { o.only = endpoints }
}

// OnEndpoints has f called with the new value of [Client.Endpoints] whenever that changes, one call at a time.
// Calls to the cluster wait for f, so it must not make any, nor close the client.
func OnEndpoints(f func(endpoints []string)) Option {
	return func(o *options) { o.onEndpoints = append(o.onEndpoints, f) }
}

// OnUnreachable has f called as soon as every endpoint has failed or stayed silent, and then every second for as
// long as that lasts and a call is waiting. With a node's key, that slows to every 8 s while the endpoints stay silent.
// The error says why, and may match [ErrRefused] or [ErrWrongCluster].
// The client keeps trying: to give up, cancel the calls' context. f must not call the cluster or close the client.
func OnUnreachable(f func(error)) Option {
	return func(o *options) { o.onUnreachable = f }
}

// Dial returns a client for the cluster that cfg describes. It connects at the first call.
func Dial(cfg Config, opts ...Option) (*Client, error) {
	ca, err := cfg.check()
	if err != nil {
		return nil, err
	}
	own, err := tls.X509KeyPair([]byte(cfg.Certificate), []byte(cfg.Key))
	if err != nil {
		return nil, err
	}
	return newClient(ca, own, cfg.Endpoints, opts)
}

// DialFile is [Dial] for the config file at path, which [FindConfig] can supply. It keeps the file's endpoints and CA up
// to date, so that the file outlives the members and the CA that it named at first. A file that it cannot write is left alone.
func DialFile(path string, opts ...Option) (*Client, error) {
	cfg, err := LoadConfig(path)
	if err != nil {
		return nil, err
	}
	saver := newConfigSaver(path, cfg)
	reload := func(o *options) { o.reloadTrust = saver.reloadTrust }
	return Dial(cfg, append([]Option{OnEndpoints(saver.saveEndpoints), OnTrust(saver.saveTrust), reload}, opts...)...)
}

// DialTicket returns a client with which a node can enrol. It trusts the CA that the ticket names, and proves the
// node's key, an ECDSA key in PKCS #8 and PEM.
func DialTicket(ticket string, keyPEM []byte, opts ...Option) (*Client, error) {
	parsed, err := identity.ParseTicket(ticket)
	if err != nil {
		return nil, err
	}
	key, err := identity.ParseKey(keyPEM)
	if err != nil {
		return nil, err
	}
	return newClient(parsed.CA, key.SelfSignedTLS(), parsed.Endpoints, opts)
}

func newClient(ca identity.Fingerprint, own tls.Certificate, endpoints []string, opts []Option) (*Client, error) {
	o, rank := options{policy: &userPolicy}, identity.PriorityProtocol
	// Users have certificates from the CA, and nodes sign their own.
	if cert := own.Leaf; cert != nil && bytes.Equal(cert.RawIssuer, cert.RawSubject) {
		o.policy, rank = &nodePolicy, identity.PatientProtocol
	}
	for _, opt := range opts {
		opt(&o)
	}
	if len(o.only) > 0 {
		endpoints = o.only
	}
	if err := checkEndpoints(endpoints); err != nil {
		return nil, fmt.Errorf("cannot connect: %w", err)
	}
	c := &Client{
		trust:         trust{own: own, rank: rank, save: o.saveTrust, reload: o.reloadTrust, given: ca},
		policy:        *o.policy,
		members:       memberList{fixed: len(o.only) > 0, onChange: o.onEndpoints},
		onUnreachable: o.onUnreachable,
		conns:         map[*conn]struct{}{},
	}
	c.trust.pinned.Store(c.trust.newPin(ca))
	c.members.known.Store(new(sortedSet(endpoints)))
	c.life, c.end = context.WithCancel(context.Background())
	c.changes.Connect = func(l *conn) (context.Context, grpc.ClientConnInterface, error) { return c.life, l.grpc, nil }
	return c, nil
}

// Curator returns the service for nodes and watchers.
func (c *Client) Curator() curatorv1.CuratorServiceClient {
	return curatorv1.NewCuratorServiceClient(c)
}

// Management returns the service for operators.
func (c *Client) Management() curatorv1.ManagementServiceClient {
	return curatorv1.NewManagementServiceClient(c)
}

// WhoAmI says who the caller is. As a client's first call it costs no more than connecting does.
func (c *Client) WhoAmI(ctx context.Context) (*curatorv1.WhoAmIResponse, error) {
	asked := time.Now()
	l := c.acquire(ctx)
	if l == nil {
		return nil, (&call{client: c, ctx: ctx}).giveUp()
	}
	switch probe := l.lastProbe.Swap(nil); {
	case probe == nil || !probe.at.After(asked):
	case probe.refusal == nil:
		return probe.reply, nil
	case Reason(probe.refusal) == fault.UnknownIdentity:
		return nil, plain(probe.refusal)
	}
	return c.Curator().WhoAmI(ctx, &curatorv1.WhoAmIRequest{})
}

// Endpoints returns the addresses that the client would try now, sorted.
func (c *Client) Endpoints() []string { return slices.Clone(*c.members.known.Load()) }

// Close ends all calls and streams, and closes the connection. Closing twice is fine.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	c.current.Store(nil)
	conns := c.conns
	c.conns = nil
	c.mu.Unlock()
	for l := range conns {
		l.close()
	}
	c.changes.Close()
	c.tasks.Wait()
	return nil
}
