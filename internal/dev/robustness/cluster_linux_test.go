package robustness

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	externaletcd "github.com/nodecurator/nodecurator/internal/server/consensus/external"
	"github.com/nodecurator/nodecurator/internal/server/consensus/partition"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var (
	memberCount = flag.Int("members", 3, "how many members to run: 3 or 5")
	external    = flag.Bool("external", false, "put the members in front of one external etcd")
)

// patience is spent only on a run that fails.
const patience = time.Minute

// cluster is a set of curatord processes with default settings, which reach one another through proxies.
type cluster struct {
	t testing.TB
	// ctx ends at the first failure, which any goroutine may report with fail.
	ctx  context.Context
	fail context.CancelCauseFunc
	// tasks end with ctx, and are waited for before the members go.
	tasks sync.WaitGroup

	dir string
	// volatile says that each host has a disk that can lose power.
	volatile bool
	// writeBacks chooses which unsynced changes survive that, and dropped counts the others.
	writeBacks *rand.Rand
	dropped    int
	// evidence is a folder that is kept if the test fails.
	evidence string
	network  partition.Network
	members  []*member
	// etcd is nil unless it is external.
	etcd *consensus.Etcd

	config client.Config
	ca     identity.Fingerprint
	admin  *client.Client
}

func newCluster(t testing.TB, volatile bool) *cluster {
	if *memberCount != 3 && *memberCount != 5 {
		t.Fatalf("-members is %d; use 3 or 5", *memberCount)
	}
	c := &cluster{t: t, dir: t.TempDir(), volatile: volatile, writeBacks: rand.New(rand.NewPCG(*seedFlag, 0))}
	c.ctx, c.fail = context.WithCancelCause(context.Background())
	var err error
	c.evidence, err = os.MkdirTemp("", "curator-robustness-") //nolint:usetesting // it must outlast a failure
	c.must(err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs are in %s, and the load average is %.0f", c.evidence, loadAverage())
		} else if err := os.RemoveAll(c.evidence); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(c.network.Close)

	var etcd externaletcd.Config
	if *external {
		etcd = consensustest.ExternalServer(t)
		c.etcd = consensustest.Connect(t, etcd)
	}
	for i := range *memberCount {
		c.members = append(c.members, c.newMember(fmt.Sprintf("curatord-%d", i+1), etcd))
	}
	t.Cleanup(func() {
		c.fail(nil)
		c.tasks.Wait()
	})
	c.form()
	return c
}

func (c *cluster) newMember(name string, etcd externaletcd.Config) *member {
	m := &member{listen: testenv.FreeAddr(c.t), endpoint: testenv.FreeAddr(c.t), peerAddress: testenv.FreeAddr(c.t)}
	m.host = c.newHost(name, "curatord", disk.FileSyncStoresName)
	m.mayExit = func(status int) bool { return status == 1 && m.leaving.Load() }
	m.args = []string{"--data-dir", m.dataDir(), "--listen", m.listen, "--advertise", m.endpoint}
	c.must(c.network.ProxyAPI(m.endpoint, m.listen, m.peerAddress))
	if *external {
		m.etcdProxy = testenv.FreeAddr(c.t)
		m.args = append(m.args, "--etcd-endpoints", "https://"+m.etcdProxy, "--etcd-cacert", etcd.CACert, "--etcd-cert", etcd.Cert, "--etcd-key", etcd.Key, "--etcd-maintain")
		c.must(c.network.Proxy(m.etcdProxy, strings.TrimPrefix(etcd.Endpoints[0], "https://")))
	} else {
		peerListen := testenv.FreeAddr(c.t)
		m.args = append(m.args, "--peer-listen", peerListen, "--peer-advertise", m.peerAddress)
		c.must(c.network.Proxy(m.peerAddress, peerListen))
	}
	return m
}

// form founds the cluster, and has the others join by ticket.
func (c *cluster) form() {
	founder := c.members[0]
	founder.start()
	c.until("the founder's config file", func(context.Context) (err error) {
		c.config, err = client.LoadConfig(filepath.Join(founder.dataDir(), "admin.yaml"))
		return err
	})
	c.admin = c.dial(founder)
	for _, m := range c.members[1:] {
		word := c.newTicket(curatorv1.Role_ROLE_CONSENSUS_MEMBER)
		ticket, err := identity.ParseTicket(word)
		c.must(err)
		c.ca = ticket.CA
		m.ticket = word
		m.start()
	}
	for _, m := range c.members {
		m.conn = m.dialPlain([]byte(c.config.Certificate), []byte(c.config.Key))
		c.t.Cleanup(func() { _ = m.conn.Close() })
	}
	c.awaitHealthy()
	c.config.Endpoints = nil
	for _, m := range c.members {
		c.config.Endpoints = append(c.config.Endpoints, m.endpoint)
	}
	c.admin = c.dial(c.members...)
}

// dial returns the real client, which starts at one of these members and learns of the rest.
func (c *cluster) dial(first ...*member) *client.Client {
	config := c.config
	config.Endpoints = nil
	for _, m := range first {
		config.Endpoints = append(config.Endpoints, m.endpoint)
	}
	conn, err := client.Dial(config)
	c.must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// dialPlain returns a connection that never leaves the member, and repeats no call that may have arrived.
func (m *member) dialPlain(certPEM, keyPEM []byte) *grpc.ClientConn {
	settings, err := identity.ClientTLS(m.ca, certPEM, keyPEM)
	m.must(err)
	settings.CurvePreferences = []tls.CurveID{tls.X25519} // the cheapest, since it dials often
	const redial = 100 * time.Millisecond
	conn, err := grpc.NewClient("passthrough:///"+m.endpoint,
		grpc.WithTransportCredentials(credentials.NewTLS(settings)), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial}, MinConnectTimeout: patience}),
		// The smallest window, so that a slow reader soon blocks the member's sends.
		grpc.WithStaticStreamWindowSize(64<<10))
	m.must(err)
	return conn
}

func (c *cluster) newTicket(roles ...curatorv1.Role) (word string) {
	c.until("a ticket", func(ctx context.Context) error {
		reply, err := c.admin.Management().CreateTicket(ctx, &curatorv1.CreateTicketRequest{AutoApprove: true, Roles: roles})
		word = reply.GetTicket()
		return err
	})
	return word
}

// awaitHealthy returns the leader once every member votes and serves.
func (c *cluster) awaitHealthy() (leader *member) {
	c.until("every member to be healthy", func(ctx context.Context) error {
		info, err := c.admin.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(c.members, func(m *member) bool { return m.name == info.GetLeader() })
		unwell := slices.ContainsFunc(info.GetMembers(), func(m *curatorv1.Member) bool { return !m.GetHealthy() || !m.GetVoter() })
		if i < 0 || unwell || len(info.GetMembers()) != len(c.members) {
			return fmt.Errorf("the cluster is %v", info)
		}
		leader = c.members[i]
		return nil
	})
	return leader
}

func (c *cluster) except(some ...*member) []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return slices.Contains(some, m) })
}

// must ends the test if err is set, or if another goroutine has reported a failure.
func (c *cluster) must(err error) {
	c.t.Helper()
	if err = errors.Join(context.Cause(c.ctx), err); err != nil {
		c.t.Fatal(err)
	}
}

// until is [testenv.Eventually] with a limit on each try, and an end at the first failure elsewhere.
func (c *cluster) until(what string, try func(context.Context) error) {
	c.t.Helper()
	testenv.Eventually(c.t, what, func() error {
		c.must(nil)
		ctx, cancel := context.WithTimeout(c.ctx, patience/4)
		defer cancel()
		return try(ctx)
	})
}

// retry repeats a call until it succeeds or is refused, or the run ends. Any goroutine may use it.
func (c *cluster) retry(call func(context.Context) error, alsoAfter ...fault.Reason) error {
	return retry(c.ctx, call, alsoAfter...)
}

func retry(ctx context.Context, call func(context.Context) error, alsoAfter ...fault.Reason) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		limited, cancel := context.WithTimeout(ctx, patience/4)
		err := call(limited)
		cancel()
		code := status.Code(err)
		passing := code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.ResourceExhausted || errors.Is(err, context.DeadlineExceeded)
		if !passing && !slices.Contains(alsoAfter, client.Reason(err)) || !sleep(ctx, pause/2+rand.N(pause)) {
			return err
		}
	}
}

// background runs a job beside the test, and returns what waits for its success.
func (c *cluster) background(what string, job func() error) (await func()) {
	done := make(chan struct{})
	c.tasks.Go(func() {
		defer close(done)
		if err := job(); err != nil {
			c.fail(fmt.Errorf("%s: %w", what, err))
		}
	})
	return func() {
		c.t.Helper()
		defer time.AfterFunc(2*patience, func() { c.fail(fmt.Errorf("waited %v for %s", 2*patience, what)) }).Stop()
		<-done
		c.must(nil)
	}
}

func (c *cluster) list(selector string) (nodes []*curatorv1.Node) {
	c.until("a list", func(ctx context.Context) (err error) {
		nodes, err = c.admin.ListNodes(ctx, &curatorv1.ListNodesRequest{Selector: selector})
		return err
	})
	return nodes
}

// deleteNode takes an id, so that a try that lands late cannot hit a successor.
func (c *cluster) deleteNode(id string) error {
	err := c.retry(func(ctx context.Context) error {
		_, err := c.admin.Management().DeleteNode(ctx, &curatorv1.DeleteNodeRequest{Id: id, Force: true})
		return err
	})
	if client.Reason(err) == fault.NotFound {
		return nil
	}
	return err
}

func (c *cluster) getNode(name string) (n *curatorv1.Node, err error) {
	err = c.retry(func(ctx context.Context) (err error) {
		n, err = nodeIn(c.admin.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: name}))
		return err
	})
	return n, err
}

func loadAverage() float64 {
	var system unix.Sysinfo_t
	_ = unix.Sysinfo(&system) // it fails only for a bad pointer
	return float64(system.Loads[0]) / (1 << unix.SI_LOAD_SHIFT)
}

// sleep reports whether ctx is still alive after d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
