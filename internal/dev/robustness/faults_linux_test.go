package robustness

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

// job is work that a fault interrupts. launch returns when the fault should strike, and finish checks the work after it.
type job struct{ launch, finish func() }

func (r *run) prepareJob(n int, p plan, leader *member) job {
	random := r.random(fmt.Sprint("job", n))
	switch p.shape {
	case removal:
		return r.prepareRemoval(random, r.memberAt(leader, p.subject))
	case join:
		return r.prepareJoin(random, r.memberAt(leader, p.subject))
	case bulk:
		return r.prepareBulk(random, fmt.Sprint("bulk-", n))
	case storm:
		return r.prepareStorm(random, fmt.Sprint("storm-", n), p.blow == nothing)
	default:
		return job{func() {}, func() {}}
	}
}

func (c *cluster) memberAt(leader *member, place int) *member {
	return c.members[(slices.Index(c.members, leader)+place)%len(c.members)]
}

// inflict carries a fault out, and undoes it.
func (r *run) inflict(n int, p plan, leader *member) {
	if p.shape == reboot {
		r.crashMachines(r.random(fmt.Sprint("reboot", n)), p.blow)
		return
	}
	var victims []*member
	for _, place := range p.victims {
		victims = append(victims, r.memberAt(leader, place))
	}
	rest := r.except(victims...)
	before := r.insist(pinnedTo(leader), r.witness, request{verb: read}).record
	awaitStreamEnd := func() {}
	if p.shape == absence && p.blow.cutsOff() {
		awaitStreamEnd = r.expectStreamEnd(victims[0])
	}
	work := r.prepareJob(n, p, leader)
	if !p.shape.hasJob() {
		// A fault should find writes at every stage of a commit.
		r.setPace(rushed)
		sleep(r.ctx, 100*time.Millisecond)
	}
	work.launch()
	undo := r.strike(p.blow, victims...)
	r.setPace(normal)
	wakesCutOff := p.shape == ambush && p.blow == frozen
	if wakesCutOff {
		thaw, heal := undo, r.strike(partitioned, leader)
		undo = func() {
			thaw()
			sleep(r.ctx, 300*time.Millisecond)
			heal()
		}
	}
	switch {
	case p.shape == blackout && p.blow == powerLoss:
		r.restartMachines(powerLoss, r.machines...) // the whole site has lost power
	case p.shape == blip || p.shape == blackout || p.shape.hasJob():
	case slices.Contains(victims, leader) && (p.blow == frozen || p.blow.cutsOff()):
		// A deaf leader still replicates what it is given, so its successor may commit that.
		r.depose(leader, rest[0], before, !wakesCutOff && p.blow != deafened)
	default:
		r.insist(pinnedTo(rest[0]), r.witness, request{verb: label})
	}
	if p.shape == outage && p.blow.blocksAPI() {
		r.awaitClientsMoved(p.blow, victims)
	}
	if p.shape == absence {
		r.awaitCompaction(rest[0])
		awaitStreamEnd()
	}
	sleep(r.ctx, min(p.linger, shortLinger))
	r.setPace(idle)
	sleep(r.ctx, p.linger-shortLinger)
	r.setPace(normal)
	undo()
	if p.shape == cascade {
		sleep(r.ctx, p.lead)
		second := killed
		if p.blow == powerLoss {
			second = powerLoss
		}
		r.strike(second, rest...)()
	}
	work.finish()
	r.questions.Wait()
}

// awaitClientsMoved returns once every Go client can write again, and each victim that clients can reach either takes
// a write or says that it is not ready.
func (r *run) awaitClientsMoved(b blow, victims []*member) {
	r.setPace(idle)
	for _, c := range r.callers {
		if c.library != nil {
			r.insist(c, r.witness, request{verb: label})
		}
	}
	if b == portBlocked {
		return
	}
	for _, m := range victims {
		r.until(m.name+" to serve or to say that it does not", func(ctx context.Context) error {
			health, err := healthpb.NewHealthClient(m.conn).Check(ctx, &healthpb.HealthCheckRequest{})
			if err != nil {
				return err
			}
			// A release of no hold needs the leader, and adds nothing to the checker's search.
			return checkReadiness(health.GetStatus(), func() operation { return r.call(pinnedTo(m), r.witness, request{verb: release}, time.Second) })
		})
	}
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
