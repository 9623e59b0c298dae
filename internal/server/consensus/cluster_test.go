package consensus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/partition"
)

func TestMain(m *testing.M) {
	if spec := os.Getenv(victimVariable); spec != "" {
		runVictim(spec)
	}
	if m.Run() != 0 {
		os.Exit(1)
	}
	// A plain etcd's peer connections can outlive it by 5 s.
	leak := goleak.Find()
	for deadline := time.Now().Add(15 * time.Second); leak != nil && time.Now().Before(deadline); {
		leak = goleak.Find()
	}
	if leak != nil {
		fmt.Fprintln(os.Stderr, leak)
		os.Exit(1)
	}
}

// cluster is a set of embedded members, each behind a proxy.
type cluster struct {
	t       testing.TB
	ca      *identity.CA
	net     *partition.Network
	quota   int64
	level   slog.Level
	log     testenv.Buffer
	members []*member
}

type member struct {
	*consensus.Etcd
	cfg embedded.Config
}

func (m *member) address() string { return m.cfg.PeerAddress }

func newCluster(t testing.TB, size int, adjust ...func(*cluster)) *cluster {
	t.Helper()
	c := &cluster{t: t, ca: identity.NewCA("peers"), net: partition.New()}
	t.Cleanup(c.net.Close)
	for _, f := range adjust {
		f(c)
	}
	for i := range size {
		m := c.prepare()
		if i == 0 {
			c.start(m)
		} else {
			c.join(m)
		}
		c.members = append(c.members, m)
	}
	return c
}

// prepare returns a member that has not been started.
func (c *cluster) prepare() *member {
	m := &member{cfg: embedded.Config{
		Dir: c.t.TempDir(), PeerCA: c.ca, QuotaBytes: c.quota, Log: slog.New(slog.NewTextHandler(&c.log, &slog.HandlerOptions{Level: c.level})),
	}}
	c.readdress(m)
	c.t.Cleanup(func() {
		if m.Etcd != nil {
			check(c.t, m.Close())
		}
	})
	return m
}

func (c *cluster) readdress(m *member) {
	m.cfg.PeerListen, m.cfg.PeerAddress = testenv.FreeAddr(c.t), testenv.FreeAddr(c.t)
	check(c.t, c.net.Proxy(m.cfg.PeerAddress, m.cfg.PeerListen))
}

func (c *cluster) start(m *member) {
	c.t.Helper()
	e, err := embedded.Start(m.cfg)
	check(c.t, err)
	m.Etcd = e
}

// admit adds m as a learner, and gives it the list to start with.
func (c *cluster) admit(m *member) {
	c.t.Helper()
	check(c.t, c.leader().Members.AddLearner(patient(c.t), m.address()))
	m.cfg.Peers = addresses(c.t, c.leader())
}

func (c *cluster) join(m *member) {
	c.t.Helper()
	// The list can be ahead of the member that the joiner checks it with.
	testenv.Eventually(c.t, "a joiner's start", func() (err error) {
		c.admit(m)
		m.Etcd, err = embedded.Start(m.cfg)
		return err
	})
	c.promote(m)
}

func (c *cluster) promote(m *member) {
	c.t.Helper()
	testenv.Eventually(c.t, "promotion", func() error { return c.leader().Members.Promote(patient(c.t), m.address()) })
	check(c.t, m.WaitVoter(patient(c.t)))
}

// leader waits for one of the members to lead raft.
func (c *cluster) leader() *member {
	c.t.Helper()
	var leader *member
	testenv.Eventually(c.t, "a raft leader", func() error {
		for _, leader = range c.members {
			if leader.LeadsRaft() && leader.WaitVoter(brief(c.t)) == nil {
				return nil
			}
		}
		return errors.New("none")
	})
	return leader
}

func (c *cluster) except(some ...*member) []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return slices.Contains(some, m) })
}

// elect waits for a term on any member but those of except.
func (c *cluster) elect(except ...*member) (*member, *consensus.Term) {
	c.t.Helper()
	ctx, cancel := context.WithCancel(patient(c.t))
	defer cancel()
	var winner *member
	var won *consensus.Term
	var first sync.Once
	var campaigns sync.WaitGroup
	for _, m := range c.except(except...) {
		campaigns.Go(func() {
			if term, err := m.Campaign(ctx, consensus.Candidate{ID: m.address()}); err == nil {
				first.Do(func() { winner, won = m, term })
				cancel()
			}
		})
	}
	campaigns.Wait()
	if winner == nil {
		c.t.Fatal("nobody was elected")
	}
	return winner, won
}

func addresses(t testing.TB, m *member) []string {
	t.Helper()
	peers, err := m.Members.Peers(patient(t))
	check(t, err)
	var list []string
	for _, p := range peers {
		list = append(list, p.Address)
	}
	slices.Sort(list)
	return list
}

func wantMembers(t testing.TB, asked *member, want ...*member) {
	t.Helper()
	var list []string
	for _, m := range want {
		list = append(list, m.address())
	}
	slices.Sort(list)
	if got := addresses(t, asked); !slices.Equal(got, list) {
		t.Fatalf("members are %v, want %v", got, list)
	}
}

func put(t testing.TB, e *consensus.Etcd, key, value string) (revision int64) {
	t.Helper()
	testenv.Eventually(t, "a write", func() error {
		resp, err := e.Client.Put(brief(t), e.Prefix+key, value)
		if err == nil {
			revision = resp.Header.Revision
		}
		return err
	})
	return revision
}

func wantValue(t testing.TB, e *consensus.Etcd, key, want string) {
	t.Helper()
	var resp *clientv3.GetResponse
	testenv.Eventually(t, "a read", func() (err error) {
		resp, err = e.Client.Get(brief(t), e.Prefix+key)
		return err
	})
	if len(resp.Kvs) != 1 || string(resp.Kvs[0].Value) != want {
		t.Fatalf("%s is %v, want %q", key, resp.Kvs, want)
	}
}

// holds reports whether a write under the term's fence commits.
func holds(t testing.TB, e *consensus.Etcd, term *consensus.Term) (ok bool) {
	t.Helper()
	testenv.Eventually(t, "a fenced write", func() error {
		resp, err := e.Client.Txn(brief(t)).If(term.Fence()).Then(clientv3.OpPut(e.Prefix+"fenced", "")).Commit()
		ok = err == nil && resp.Succeeded
		return err
	})
	return ok
}

// background runs f until the test ends.
func background(t testing.TB, f func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { f(t.Context()) })
	t.Cleanup(running.Wait)
}

func await(t testing.TB, what string, c <-chan struct{}) {
	t.Helper()
	select {
	case <-c:
	case <-patient(t).Done():
		t.Fatal("waited in vain for", what)
	}
}

func patient(t testing.TB) context.Context { return within(t, time.Minute) }

// brief is for one of many tries.
func brief(t testing.TB) context.Context { return within(t, 2*time.Second) }

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func wantIs(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
