package consensus_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
)

var (
	first  = consensus.Candidate{ID: "first", Endpoint: "first.invalid:7835"}
	second = consensus.Candidate{ID: "second", Endpoint: "second.invalid:7835"}
)

func campaign(t testing.TB, e *consensus.Etcd, c consensus.Candidate) *consensus.Term {
	t.Helper()
	ctx, cancel := context.WithCancel(patient(t))
	defer cancel()
	term, err := e.Campaign(ctx, c)
	check(t, err)
	return term
}

// observe returns a function that waits until e reports a leader.
func observe(t *testing.T, e *consensus.Etcd) func(want consensus.Candidate) {
	var seen atomic.Pointer[consensus.Candidate]
	background(t, func(ctx context.Context) { e.ObserveLeader(ctx, func(c consensus.Candidate) { seen.Store(&c) }) })
	return func(want consensus.Candidate) {
		t.Helper()
		testenv.Eventually(t, "news of the leader", func() error {
			got := seen.Load()
			return expect(got != nil && *got == want, "got %v, want %v", got, want)
		})
	}
}

func TestTerms(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, e *consensus.Etcd) {
		sees := observe(t, e)
		sees(consensus.Candidate{})
		old := campaign(t, e, first)
		sees(first)
		if !holds(t, e, old) {
			t.Fatal("a fresh term cannot write")
		}
		claim, err := e.Client.Get(t.Context(), e.Prefix+"leader")
		check(t, err)

		old.Resign()
		old.Resign()
		await(t, "the end of a resigned term", old.Done())
		term := campaign(t, e, first)
		if holds(t, e, old) {
			t.Error("a write of the last term landed in this one")
		}
		for _, saw := range []int64{0, claim.Kvs[0].ModRevision} {
			if e.ClaimLate(t.Context(), second, saw) == nil || !holds(t, e, term) {
				t.Errorf("a late claim on revision %d deposed the leader", saw)
			}
		}

		_, err = e.Client.Delete(t.Context(), e.Prefix+"leader")
		check(t, err)
		await(t, "the end of a term whose claim is gone", term.Done())
		sees(consensus.Candidate{})

		term = campaign(t, e, second)
		sees(second)
		check(t, e.Close())
		await(t, "the end of the term at Close", term.Done())
		term.Resign()
		_, err = e.Campaign(t.Context(), first)
		wantIs(t, err, consensus.ErrClosed)
		check(t, e.Err())
	})
}

func TestHandover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	old, term := c.elect()
	check(t, old.StepDown(patient(t)))
	await(t, "the end of the term", term.Done())
	next, nextTerm := c.elect()
	if next == old || holds(t, old.Etcd, term) {
		t.Fatal("the leader did not step down")
	}

	// The successor must be the one that lives, though raft has not yet missed the other.
	dead, heir := c.except(next)[0], c.except(next)[1]
	c.net.Isolate(dead.address())
	check(t, next.StepDown(patient(t)))
	await(t, "the end of the term", nextTerm.Done())
	if got := c.leader(); got != heir {
		t.Errorf("%s leads, want %s", got.address(), heir.address())
	}
	c.net.Heal(dead.address())
	check(t, dead.WaitVoter(patient(t)))

	leaver := c.leader()
	check(t, leaver.Close())
	if !c.except(leaver)[0].LeadsRaft() && !c.except(leaver)[1].LeadsRaft() {
		t.Error("Close left the cluster to an election")
	}
}

func TestPartitionedLeaderIsFenced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	old, term := c.elect()
	sees := observe(t, old.Etcd)
	c.net.Isolate(old.address())
	late := make(chan struct{})
	ctx := within(t, 3*time.Second)
	go func() {
		defer close(late)
		_, _ = old.Client.Txn(ctx).If(term.Fence()).Then(clientv3.OpPut(old.Prefix+"k", "old")).Commit()
	}()
	await(t, "the cut-off leader to give up", term.Done())
	next, _ := c.elect(old)

	// More than raft keeps in memory, and compacted, so that the old leader needs a snapshot and its watch fails.
	var revision int64
	for range 450 {
		revision = put(t, next.Etcd, "k", "new")
	}
	_, err := next.Client.Compact(patient(t), revision)
	check(t, err)

	c.net.Heal(old.address())
	sees(consensus.Candidate{ID: next.address()})
	await(t, "the old leader's write", late)
	if holds(t, old.Etcd, term) {
		t.Error("a deposed leader wrote")
	}
	wantValue(t, old.Etcd, "k", "new")
}

func TestColdStartAndStopWithoutQuorum(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	_, old := c.elect()
	put(t, c.members[0].Etcd, "k", "v")
	for _, m := range c.members {
		m.Crash()
	}
	c.start(c.members[0])
	_, err := c.members[0].Campaign(within(t, 200*time.Millisecond), first)
	wantIs(t, err, context.DeadlineExceeded)
	c.start(c.members[1])
	leader, _ := c.elect(c.members[2])
	if holds(t, leader.Etcd, old) {
		t.Error("a term survived a restart")
	}
	wantValue(t, leader.Etcd, "k", "v")

	c.net.Isolate(leader.address())
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		_ = leader.Close()
	}()
	await(t, "a cut-off leader to stop", closed)
}
