package consensus_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
)

const smallQuota = 4 << 20

var bulk = strings.Repeat("x", 128<<10)

func withSmallQuota(c *cluster) { c.quota = smallQuota }

func awaitCompaction(t *testing.T, e *consensus.Etcd) {
	t.Helper()
	old := put(t, e, "k", "old")
	put(t, e, "k", "new")
	testenv.Eventually(t, "compaction", func() error {
		_, err := e.Client.Get(brief(t), "k", clientv3.WithRev(old))
		return expect(errors.Is(err, rpctypes.ErrCompacted), "reading an old revision: %v", err)
	})
	wantValue(t, e, "k", "new")
}

// fill writes until the quota is full: with old revisions if keys is small, or else with live data.
func fill(t *testing.T, e *consensus.Etcd, keys int) {
	t.Helper()
	i := 0
	testenv.Eventually(t, "a full quota", func() error {
		for range 8 {
			i++
			_, _ = e.Client.Put(brief(t), fmt.Sprint(e.Prefix, "bulk/", i%keys), bulk)
		}
		alarms, err := e.Alarms(brief(t))
		return errors.Join(err, expect(slices.Equal(alarms, []string{"NOSPACE"}), "alarms are %v", alarms))
	})
}

func awaitSmall(t *testing.T, e *consensus.Etcd) {
	t.Helper()
	testenv.Eventually(t, "a small database", func() error {
		size, err := e.DatabaseBytes(brief(t))
		return errors.Join(err, expect(size > 0 && size < smallQuota/2, "it has %d bytes", size))
	})
}

// awaitRoom asks for less than awaitSmall: a member that was just short of full has no need to defragment, and
// must not while the quorum depends on it.
func awaitRoom(t *testing.T, e *consensus.Etcd) {
	t.Helper()
	testenv.Eventually(t, "room under the quota", func() error {
		size, sizeErr := e.DatabaseBytes(brief(t))
		alarms, err := e.Alarms(brief(t))
		return errors.Join(sizeErr, err, expect(size < smallQuota/20*19 && len(alarms) == 0, "%d bytes, alarms %v", size, alarms))
	})
	put(t, e, "k", "v")
}

// waste leaves several megabytes of old revisions.
func waste(t *testing.T, e *consensus.Etcd) {
	t.Helper()
	testenv.Eventually(t, "a large database", func() error {
		for range 8 {
			put(t, e, "bulk", bulk)
		}
		size, err := e.DatabaseBytes(brief(t))
		return errors.Join(err, expect(size > smallQuota, "it has %d bytes", size))
	})
}

// trickle keeps writing, as it takes later commits for etcd to count freed pages as free.
func trickle(t *testing.T, e *consensus.Etcd) {
	background(t, func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			try, cancel := context.WithTimeout(ctx, time.Second)
			_, _ = e.Client.Put(try, e.Prefix+"trickle", "")
			cancel()
		}
	})
}

func TestIdleUpkeepWritesNothing(t *testing.T) {
	t.Parallel()
	e := consensustest.Embedded(t)
	// The last entry that etcd writes of its own accord sets the cluster's version, which a new member needs too.
	check(t, e.Members.AddLearner(patient(t), testenv.FreeAddr(t)))
	raftIndex, step := e.Backend.(*embedded.Member).CommittedIndex, e.UpkeepStep()
	put(t, e, "k", "v")
	before := raftIndex()
	for range 50 {
		check(t, step(patient(t)))
	}
	if grown := raftIndex() - before; grown != 1 {
		t.Errorf("50 steps after one write added %d entries to raft's log, want one compaction", grown)
	}
}

func TestEveryMemberShrinks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	waste(t, c.leader().Etcd)
	trickle(t, c.leader().Etcd)
	for _, m := range c.members {
		background(t, m.MaintainQuickly)
	}
	for _, m := range c.members {
		awaitSmall(t, m.Etcd)
		wantValue(t, m.Etcd, "bulk", bulk)
	}
}

func TestDefragmentingSparesTheQuorum(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	leader := c.leader()
	a, b := c.except(leader)[0], c.except(leader)[1]
	done := a.Backend.(*embedded.Member).AnnounceDefragmenting()
	if b.Defragment(patient(t)) {
		t.Error("two members defragmented at once")
	}
	done()
	testenv.Eventually(t, "the leader to defragment", func() error { return expect(leader.Defragment(patient(t)), "it declines") })
	if leader.LeadsRaft() {
		t.Error("the leader defragmented without stepping down")
	}
	check(t, a.Close())
	if b.Defragment(patient(t)) {
		t.Error("a member defragmented although the quorum needs it")
	}
}

func TestFullQuotaClears(t *testing.T) {
	t.Parallel()
	recovers := func(t *testing.T, members ...*consensus.Etcd) {
		t.Helper()
		_, err := members[0].Campaign(within(t, 300*time.Millisecond), first)
		wantIs(t, err, context.DeadlineExceeded)
		for _, e := range members {
			background(t, e.MaintainQuickly)
		}
		for _, e := range members {
			awaitRoom(t, e)
			wantValue(t, e, "bulk/0", bulk)
		}
	}
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		c := newCluster(t, 3, withSmallQuota)
		fill(t, c.leader().Etcd, 1)
		// Whatever alarm this one raised, others must clear.
		dead := c.leader()
		dead.Crash()
		alive := c.except(dead)
		recovers(t, alive[0].Etcd, alive[1].Etcd)
		c.elect(dead)

		// It comes back with a full file, which a snapshot then replaces.
		for range 450 {
			put(t, alive[0].Etcd, "k", "v")
		}
		c.start(dead)
		background(t, dead.MaintainQuickly)
		wantValue(t, dead.Etcd, "k", "v")
		awaitRoom(t, dead.Etcd)
	})
	t.Run("external", func(t *testing.T) {
		t.Parallel()
		cfg := consensustest.ExternalServer(t, func(cfg *embed.Config) { cfg.QuotaBackendBytes = smallQuota })
		cfg.Maintain = true
		e := consensustest.Connect(t, cfg)
		fill(t, e, 1)
		recovers(t, e, consensustest.Connect(t, cfg))
		campaign(t, e, first)
	})
}

func TestLiveDataFillsTheQuota(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, withSmallQuota)
	m := c.members[0]
	fill(t, m.Etcd, 1000)
	// Defragmenting packs pages more tightly, which alone can make room.
	check(t, m.Close())
	m.cfg.QuotaBytes /= 2
	c.start(m)
	background(t, m.MaintainQuickly)
	testenv.Eventually(t, "an error in the log", func() error {
		return expect(strings.Contains(c.log.String(), "level=ERROR"), "the log is %q", c.log.String())
	})
	_, err := m.Client.Put(patient(t), "k", "v")
	wantIs(t, err, rpctypes.ErrNoSpace)

	// The way out that the log names.
	check(t, m.Close())
	m.cfg.QuotaBytes *= 8
	c.start(m)
	background(t, m.MaintainQuickly)
	c.elect()
}

func TestSharedEtcdIsLeftAlone(t *testing.T) {
	t.Parallel()
	cfg := consensustest.ExternalServer(t)
	e := consensustest.Connect(t, cfg)
	old := put(t, e, "k", "old")
	put(t, e, "k", "new")
	e.MaintainQuickly(within(t, time.Second))
	_, err := e.Client.Get(patient(t), "k", clientv3.WithRev(old))
	check(t, err)

	cfg.Maintain = true
	background(t, consensustest.Connect(t, cfg).MaintainQuickly)
	awaitCompaction(t, e)
}
