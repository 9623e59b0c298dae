package robustness

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// blow is one way to take a member out.
type blow string

const (
	stopped     blow = "stop"
	killed      blow = "kill"
	frozen      blow = "freeze"
	partitioned blow = "partition"
)

// blows leaves out partitions if etcd is external, as the proxies then stand between no member and its quorum.
func blows() []blow {
	if *external {
		return []blow{stopped, killed, frozen}
	}
	return []blow{stopped, killed, frozen, partitioned}
}

// strike takes members out, as nearly at once as it can, and returns what brings them back.
func (c *cluster) strike(b blow, victims ...*member) (undo func()) {
	for _, m := range victims {
		m.disturbed.Store(math.MaxInt64)
		if b == killed {
			m.signalEnd(syscall.SIGKILL)
		}
	}
	var cures []func()
	for _, m := range victims {
		cure := func() { m.start() }
		switch b {
		case stopped:
			m.stop()
		case killed:
			m.kill()
		case frozen:
			m.freeze()
			cure = m.thaw
		case partitioned:
			c.network.Isolate(m.peerAddress)
			cure = func() { c.network.Heal(m.peerAddress) }
		}
		cures = append(cures, cure)
	}
	return func() {
		for i, m := range victims {
			cures[i]()
			m.disturbed.Store(time.Now().UnixNano())
		}
	}
}

// shape is whom a fault strikes, and for how long.
type shape string

const (
	// An outage of a minority lasts until the rest have taken a write.
	outage shape = "outage"
	// A blip ends whatever the rest are doing, which may be half of an election.
	blip shape = "blip"
	// An absence is an outage that lasts until etcd has compacted revisions that the victims have not seen.
	absence shape = "absence"
	// A blackout strikes every member.
	blackout shape = "blackout"
	// A cascade is an outage, and then a kill of the other members just as its victims come back.
	cascade shape = "cascade"
	// An ambush is an outage of the leader while the clients rest, so that the first thing that it decides is a call
	// that it must not answer. A frozen one wakes up cut off, and so goes on believing that it leads.
	ambush shape = "ambush"
)

// plan is one fault. It names its victims by their place after the leader, so that a seed means the same in each run.
type plan struct {
	shape   shape
	blow    blow
	victims []int
	// lead is how long clients work beforehand, and linger how long the fault lasts beyond what its shape needs.
	lead, linger time.Duration
}

func (p plan) kind() string { return fmt.Sprintf("%s by %s", p.shape, p.blow) }

func (p plan) String() string {
	return fmt.Sprintf("%s of %v (0 leads), lingering %v", p.kind(), p.victims, p.linger)
}

// schedule starts with a few faults that use every blow, which is all of it if count is 0, and goes on at random.
func schedule(random *rand.Rand, count, members int) (plans []plan) {
	upTo := func(limit time.Duration) time.Duration {
		return time.Duration(random.Int64N(int64(limit))).Round(time.Millisecond)
	}
	add := func(s shape, b blow, linger time.Duration, victims ...int) {
		if s == blackout {
			victims = random.Perm(members)
		}
		plans = append(plans, plan{s, b, victims, 300*time.Millisecond + upTo(300*time.Millisecond), linger})
	}
	silent := blows()[2:]
	add(outage, stopped, 0, 0)
	add(outage, killed, 0, 0)
	add(outage, silent[len(silent)-1], 0, 0)
	add(blackout, killed, 0)
	for _, b := range silent {
		add(ambush, b, 0, 0)
	}
	add(absence, frozen, 0, 0)
	if count == 0 {
		return plans
	}
	for len(plans) < count {
		s := pick(random, []shape{outage, outage, outage, outage, blip, blip, blip, blackout, blackout, cascade, cascade, absence, absence, ambush})
		if s == ambush {
			add(s, pick(random, silent), 0, 0)
			continue
		}
		victims := random.Perm(members)[:1+random.IntN(members/2)]
		if random.IntN(3) == 0 && !slices.Contains(victims, 0) {
			victims[0] = 0
		}
		linger := upTo(2 * time.Second)
		if random.IntN(16) == 0 {
			linger += heartbeatTimeout + 2*time.Second // an agent that failed to move would now time out
		}
		add(s, pick(random, blows()), linger, victims...)
	}
	return plans[:count]
}

// inflict carries a fault out, and undoes it.
func (r *run) inflict(p plan, leader *member) {
	var victims []*member
	for _, place := range p.victims {
		victims = append(victims, r.members[(slices.Index(r.members, leader)+place)%len(r.members)])
	}
	rest := r.except(victims...)
	before := r.insist(pinnedTo(leader), r.witness, request{verb: read}).record
	awaitStreamEnd := func() {}
	if p.shape == absence && p.blow == partitioned {
		awaitStreamEnd = r.expectStreamEnd(victims[0])
	}
	// A fault should find writes at every stage of a commit.
	r.rushing.Store(true)
	sleep(r.ctx, 100*time.Millisecond)
	undo := r.strike(p.blow, victims...)
	r.rushing.Store(false)
	wakesCutOff := p.shape == ambush && p.blow == frozen && !*external
	if wakesCutOff {
		thaw, heal := undo, r.strike(partitioned, leader)
		undo = func() {
			thaw()
			sleep(r.ctx, 300*time.Millisecond)
			heal()
		}
	}
	switch {
	case p.shape == blip || p.shape == blackout:
	case slices.Contains(victims, leader) && (p.blow == frozen || p.blow == partitioned):
		r.depose(leader, rest[0], before, !wakesCutOff)
	default:
		r.insist(pinnedTo(rest[0]), r.witness, request{verb: label})
	}
	if p.shape == absence {
		r.awaitCompaction(rest[0])
		awaitStreamEnd()
	}
	sleep(r.ctx, p.linger)
	undo()
	if p.shape == cascade {
		sleep(r.ctx, p.lead)
		r.strike(killed, rest...)()
	}
	r.questions.Wait()
}

func pinnedTo(m *member) caller { return caller{name: "judge-" + m.name, pinned: m} }

// depose queues calls on a leader that is out of touch, and has the others elect a successor and change the witness.
// By the old leader's records each conditional write is fine, and by the cluster's each is stale. Without changes it
// queues only calls that store nothing, which a commit that hangs would otherwise hold up.
func (r *run) depose(leader, other *member, before record, changes bool) {
	r.deposals++
	queue := func(req request, wrong func(record) bool) {
		r.questions.Go(func() {
			if o := r.call(pinnedTo(leader), r.witness, req, patience); o.record != (record{}) && wrong(o.record) {
				r.fail(fmt.Errorf("%w: %v", errDeposedLeader, o))
			}
		})
	}
	always := func(record) bool { return true }
	for i := 0; changes && i < 4; i++ {
		queue(request{verb: label, value: r.uniqueValue(), group: groups[1], expect: before.version}, always)
	}
	after := r.insist(pinnedTo(other), r.witness, request{verb: label}).record
	// A release of no hold changes nothing, and so has nothing to commit that could fail.
	queue(request{verb: release, expect: before.version}, always)
	queue(request{verb: read}, func(got record) bool { return got.version < after.version })
	if changes {
		// This one may be passed on to the successor, but must then come after that one's write.
		queue(request{verb: label, value: r.uniqueValue(), group: groups[1]}, func(got record) bool { return got.version <= after.version })
	}
	sleep(r.ctx, 50*time.Millisecond) // the calls count even if they arrive later, but prove less
}

// awaitCompaction returns once etcd has dropped the revision that a member is at now.
func (r *run) awaitCompaction(m *member) {
	var revision int64
	r.until("the current revision", func(ctx context.Context) error {
		_, cursor, err := m.mirror(ctx)
		if err == nil {
			revision = int64(binary.BigEndian.Uint64(cursor[8:])) // see package watch
		}
		return err
	})
	r.until("a compaction", func(ctx context.Context) error {
		if r.etcd != nil {
			if _, err := r.etcd.Client.Get(ctx, "any", clientv3.WithRev(revision)); errors.Is(err, rpctypes.ErrCompacted) {
				return nil
			}
		} else if m.readLog().compacted > revision {
			return nil
		}
		return fmt.Errorf("etcd still has revision %d", revision)
	})
}
