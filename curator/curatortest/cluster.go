// Package curatortest runs a real cluster inside a test: real members on loopback, with embedded etcd, fsync and TLS.
//
// Each member is itself a node, named curatord-1, curatord-2 and so on, and shows in lists and watches.
package curatortest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus/partition"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// patience bounds each step, generously, so that a busy machine fails no test.
const patience = 2 * time.Minute

// Option changes the cluster that [New] or [Start] makes.
type Option func(*options)

type options struct {
	members int
	config  curator.Config
}

// WithMembers makes a cluster of n members instead of one.
func WithMembers(n int) Option { return func(o *options) { o.members = n } }

// WithHeartbeat sets how often agents send heartbeats, and when a silent node has timed out.
func WithHeartbeat(interval, timeout time.Duration) Option {
	return func(o *options) { o.config.HeartbeatInterval, o.config.HeartbeatTimeout = interval, timeout }
}

// WithNetworks sets where clusternet prefixes may lie.
func WithNetworks(cidrs ...string) Option {
	return func(o *options) { o.config.ClusterNetworks = cidrs }
}

// WithLogger gives the members and agents a log. They have none by default.
func WithLogger(log *slog.Logger) Option { return func(o *options) { o.config.Logger = log } }

// Cluster is a running cluster. A method that fails ends the test, or panics if the cluster came from [Start].
type Cluster struct {
	dir     string
	log     *slog.Logger
	fail    func(error)
	network *partition.Network
	members []*Member
	config  client.Config
	admin   *client.Client

	mu       sync.Mutex
	cleanUps []func() error
	agents   int
}

// New starts a cluster that stops when the test ends.
func New(t testing.TB, opts ...Option) *Cluster {
	t.Helper()
	c, err := Start(t.TempDir(), opts...)
	if err != nil {
		t.Fatalf("curatortest: %v", err)
	}
	c.fail = func(err error) {
		t.Helper()
		t.Fatalf("curatortest: %v", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("curatortest: %v", err)
		}
	})
	return c
}

// Start starts a cluster in an empty folder, for where there is no test, as in an Example or in TestMain.
func Start(dir string, opts ...Option) (*Cluster, error) {
	o := options{members: 1}
	for _, opt := range opts {
		opt(&o)
	}
	if o.members < 1 {
		return nil, errors.New("a cluster needs at least one member")
	}
	c := &Cluster{dir: dir, log: o.config.Logger, fail: func(err error) { panic(err) }, network: partition.New()}
	c.onClose(func() error { c.network.Close(); return nil })
	if err := c.start(o); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(o options) error {
	for i := range o.members {
		m, err := c.newMember(fmt.Sprintf("curatord-%d", i+1), o)
		if err != nil {
			return err
		}
		if i > 0 {
			m.config.Ticket, err = c.ticket(&curatorv1.CreateTicketRequest{
				AutoApprove: true, Roles: []curatorv1.Role{curatorv1.Role_ROLE_CONSENSUS_MEMBER},
			})
			if err != nil {
				return err
			}
		}
		if err := m.start(); err != nil {
			return err
		}
		if err := within(m.server.WaitReady); err != nil {
			return err
		}
		if i == 0 {
			if c.config, err = client.LoadConfig(filepath.Join(m.config.DataDir, "admin.yaml")); err != nil {
				return err
			}
		} else {
			c.config.Endpoints = append(c.config.Endpoints, m.Endpoint())
		}
		if c.admin, err = c.dial(c.config); err != nil {
			return err
		}
	}
	return c.config.Save(c.ConfigFile())
}

// Close stops all that the cluster started: agents, clients and members. [New] arranges for that.
func (c *Cluster) Close() (err error) {
	c.mu.Lock()
	cleanUps := c.cleanUps
	c.cleanUps = nil
	c.mu.Unlock()
	for _, f := range cleanUps {
		err = errors.Join(err, f())
	}
	return err
}

// onClose has f run before all that was added earlier.
func (c *Cluster) onClose(f func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cleanUps = append([]func() error{f}, c.cleanUps...)
}

// Admin returns a client with an admin's rights.
func (c *Cluster) Admin() *client.Client { return c.admin }

// AdminConfig returns that client's config.
func (c *Cluster) AdminConfig() client.Config { return c.config }

// ConfigFile returns the path of a file with that config, for curatorctl and the like.
func (c *Cluster) ConfigFile() string { return filepath.Join(c.dir, "admin.yaml") }

// Dial returns a client that is closed with the cluster.
func (c *Cluster) Dial(config client.Config, opts ...client.Option) *client.Client {
	conn, err := c.dial(config, opts...)
	c.check(err)
	return conn
}

func (c *Cluster) dial(config client.Config, opts ...client.Option) (*client.Client, error) {
	conn, err := client.Dial(config, opts...)
	if err == nil {
		c.onClose(conn.Close)
	}
	return conn, err
}

// User adds a user, and returns their config.
func (c *Cluster) User(name string, role curatorv1.UserRole) client.Config {
	key, config := identity.NewKey(), c.config
	c.check(within(func(ctx context.Context) error {
		added, err := c.admin.Management().AddUser(ctx, &curatorv1.AddUserRequest{Name: name, Role: role, PublicKey: key.Public()})
		config.Certificate, config.Key = added.GetCertificatePem(), string(key.PEM())
		return err
	}))
	return config
}

// Ticket makes a ticket. A nil request asks for one that approves any number of machines.
func (c *Cluster) Ticket(req *curatorv1.CreateTicketRequest) string {
	if req == nil {
		req = &curatorv1.CreateTicketRequest{AutoApprove: true}
	}
	encoded, err := c.ticket(req)
	c.check(err)
	return encoded
}

func (c *Cluster) ticket(req *curatorv1.CreateTicketRequest) (encoded string, err error) {
	err = within(func(ctx context.Context) error {
		made, err := c.admin.Management().CreateTicket(ctx, req)
		encoded = made.GetTicket()
		return err
	})
	return encoded, err
}

func (c *Cluster) check(err error) {
	if err != nil {
		c.fail(err)
	}
}

func within(f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return f(ctx)
}

// until calls f until it returns nil, or returns its last error.
func until(f func(context.Context) error) error {
	return within(func(ctx context.Context) error {
		for {
			err := f(ctx)
			if err == nil || ctx.Err() != nil {
				return err
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}
