package consensus_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

func TestJoin(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	founder, a, b, abandoned := c.members[0], c.prepare(), c.prepare(), c.prepare()
	put(t, founder.Etcd, "k", "v")

	c.admit(a)
	c.admit(a)
	c.admit(abandoned)
	wantIs(t, founder.Members.Promote(patient(t), abandoned.address()), consensus.ErrNotReady)
	wantIs(t, founder.Members.Promote(patient(t), b.address()), consensus.ErrNoPeer)
	if _, err := embedded.Start(a.cfg); err == nil || embedded.HasData(a.cfg.Dir) {
		t.Fatalf("a start with an old list: error %v, data %v", err, embedded.HasData(a.cfg.Dir))
	}

	c.admit(b)
	c.admit(a)
	var starts sync.WaitGroup
	var errA, errB error
	starts.Go(func() { a.Etcd, errA = embedded.Start(a.cfg) })
	starts.Go(func() { b.Etcd, errB = embedded.Start(b.cfg) })
	starts.Wait()
	check(t, errors.Join(errA, errB))
	wantValue(t, a.Etcd, "k", "v")
	wantValue(t, b.Etcd, "k", "v")
	wantIs(t, a.WaitVoter(within(t, 200*time.Millisecond)), context.DeadlineExceeded)

	// Promoting b now would leave the founder without a quorum.
	b.Crash()
	wantIs(t, founder.Members.Promote(patient(t), b.address()), consensus.ErrNotReady)
	forced := b.cfg
	forced.ForceNew = true
	_, err := embedded.Start(forced)
	wantError(t, err, "had not finished joining")

	b.cfg.Peers = nil
	c.start(b)
	c.promote(a)
	c.promote(a)
	c.promote(b)
	peers, err := b.Members.Peers(patient(t))
	check(t, err)
	for _, p := range peers {
		if p.Learner != (p.Address == abandoned.address()) || p.Self != (p.Address == b.address()) {
			t.Errorf("wrong peer %+v", p)
		}
	}

	// An address can come back at once.
	for range 2 {
		check(t, a.Members.Remove(patient(t), abandoned.address()))
		check(t, a.Members.AddLearner(patient(t), abandoned.address()))
	}
	wantMembers(t, a, founder, a, b, abandoned)
}

func TestMembersJoinAfterTheirCAHasExpired(t *testing.T) {
	t.Parallel()
	var expired *identity.CA
	synctest.Test(t, func(*testing.T) { expired = identity.NewCA("peers") }) // the clock starts in 2000 there
	if expired.Expiry().After(time.Now()) {
		t.Fatalf("the CA lasts until %v", expired.Expiry())
	}
	c := newCluster(t, 2, func(c *cluster) { c.ca = expired })
	put(t, c.members[0].Etcd, "k", "v")
	wantValue(t, c.members[1].Etcd, "k", "v")
}

func TestAnotherCAIsNoPeer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	m := c.prepare()
	c.admit(m)
	m.cfg.PeerCA = identity.NewCA("peers")
	_, err := embedded.Start(m.cfg)
	wantError(t, err, "unknown authority")
}

func TestRemove(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 4)
	wantRemoved := func(m *member) {
		t.Helper()
		await(t, "a removed member to stop", m.Done())
		wantIs(t, m.Err(), consensus.ErrRemoved)
		_, err := m.Campaign(t.Context(), first)
		wantIs(t, err, consensus.ErrRemoved)
		check(t, m.Close())
		c.members = c.except(m)
	}

	down := c.except(c.leader())[0]
	check(t, down.Close())
	check(t, c.leader().Members.Remove(patient(t), down.address()))
	check(t, c.leader().Members.Remove(patient(t), down.address()))
	c.start(down)
	wantRemoved(down)

	// A leader is removed by a follower, while it is being read and watched.
	leader := c.leader()
	put(t, leader.Etcd, "k", "v")
	watch := leader.Client.Watch(t.Context(), "unused")
	background(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			_, _ = leader.Client.Get(ctx, leader.Prefix+"k", clientv3.WithSerializable())
		}
	})
	check(t, c.except(leader)[0].Members.Remove(patient(t), leader.address()))
	await(t, "a removed member to stop", leader.Done())
	for range watch { // until it is closed
	}
	wantRemoved(leader)

	self := c.leader()
	check(t, self.Members.Remove(patient(t), self.address()))
	wantRemoved(self)
	c.start(self)
	wantRemoved(self)

	last := c.leader()
	wantError(t, last.Members.Remove(patient(t), last.address()), "last member")
	wantMembers(t, last, last)
	wantValue(t, last.Etcd, "k", "v")

	// A newcomer replays the history of those who left.
	newcomer := c.prepare()
	c.join(newcomer)
	wantMembers(t, newcomer, last, newcomer)
}

func TestAddressIsReused(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, func(c *cluster) { c.level = slog.LevelDebug })
	founder, old := c.members[0], c.members[1]
	testenv.Eventually(t, "both to count as started", func() error {
		peers, err := founder.Members.Peers(patient(t))
		return errors.Join(err, expect(len(peers) == 2 && peers[0].Started && peers[1].Started, "peers are %+v", peers))
	})
	check(t, old.Close())
	blank := old.cfg
	blank.Dir = t.TempDir()
	_, err := embedded.Start(blank)
	wantIs(t, err, consensus.ErrAddressInUse)
	c.start(old)

	// The leader's messages for a new member reach the one that had the address before. etcd means to answer
	// those with a 403, which the sender would take for its own removal; the version that we use does not.
	check(t, founder.Members.Move(patient(t), old.address(), testenv.FreeAddr(t)))
	check(t, c.leader().Members.AddLearner(patient(t), old.address()))
	// By the tenth, the sender has long had the answer to the first.
	testenv.Eventually(t, "ten misdirected messages, or a member that stops", func() error {
		rejected := strings.Count(c.log.String(), "rejected Raft message to mismatch member")
		return expect(rejected >= 10 || founder.Err() != nil || old.Err() != nil, "%d were rejected", rejected)
	})
	if founder.Err() != nil {
		t.Error("the founder took a misdirected message for its own removal")
	}
	if old.Err() != nil {
		t.Error("the other member took a misdirected message for its own removal")
	}
}

func TestMove(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	stayer, mover := c.members[0], c.members[1]
	old := mover.address()
	check(t, mover.Close())
	c.readdress(mover)
	c.start(mover)
	// The stayer is no quorum, and can reach the mover only over connections that the mover opens.
	check(t, mover.Members.Move(patient(t), old, mover.address()))
	check(t, mover.Members.Move(patient(t), old, mover.address()))
	wantMembers(t, stayer, stayer, mover)
	wantError(t, mover.Members.Move(patient(t), mover.address(), stayer.address()), "another member")
	wantIs(t, mover.Members.Move(patient(t), old, old), consensus.ErrNoPeer)
	testenv.Eventually(t, "the mover to be found at its address", func() error { return stayer.StepDown(patient(t)) })
}

func TestForceNew(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	survivor := c.except(c.leader())[0]
	put(t, survivor.Etcd, "k", "v")
	for _, m := range c.members {
		m.Crash()
	}
	lost := c.except(survivor)[0]
	c.members = []*member{survivor}
	for _, force := range []bool{true, false, true, false} {
		survivor.cfg.ForceNew = force
		check(t, survivor.Close())
		c.start(survivor)
		c.elect()
		wantValue(t, survivor.Etcd, "k", "v")
		wantMembers(t, survivor, survivor)
	}
	c.start(lost)
	await(t, "a former member to learn its fate", lost.Done())
	newcomer := c.prepare()
	c.join(newcomer)
	wantValue(t, newcomer.Etcd, "k", "v")
}

func TestHealthyClusterIsQuiet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	for _, m := range c.members {
		background(t, m.MaintainQuickly)
	}
	leader, _ := c.elect()
	awaitCompaction(t, leader.Etcd)
	for _, m := range c.members {
		check(t, m.Close())
	}
	// A starved machine is worth these warnings.
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(c.log.String())), func(line string) bool {
		return strings.Contains(line, "slow fdatasync") || strings.Contains(line, "prober")
	})
	if len(lines) > 0 {
		t.Errorf("logged:\n%s", lines)
	}
}
