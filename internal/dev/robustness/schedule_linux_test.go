package robustness

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// shape is whom a fault strikes, when, and for how long.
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
	// A cascade is an outage, and then a crash of the other members just as its victims come back.
	cascade shape = "cascade"
	// An ambush is an outage of the leader while the clients rest, so that the first thing that it decides is a call
	// that it must not answer. A frozen one wakes up cut off, and so goes on believing that it leads.
	ambush shape = "ambush"
	// These are blips in the middle of a [job].
	removal shape = "removal"
	join    shape = "join"
	bulk    shape = "bulk call"
	storm   shape = "storm"
	// A reboot strikes no member, but machines on their way from enrolment to their clean-up.
	reboot shape = "agent crash"
)

var shapes = weighted(map[shape]int{outage: 9, blip: 5, absence: 2, blackout: 4, cascade: 3, ambush: 1, removal: 2, join: 2, bulk: 3, storm: 1, reboot: 3})

func (s shape) hasJob() bool { return s == removal || s == join || s == bulk || s == storm }

// takes reports whether a blow makes sense in this shape.
func (s shape) takes(b blow) bool {
	switch s {
	case ambush:
		return b == frozen || b.cutsOff()
	case reboot:
		return b == killed || b == powerLoss
	case storm:
		return b == nothing || b == killed || b == frozen
	case blackout:
		return !b.blocksAPI() && b != muted && b != deafened && b != nothing
	case absence, cascade, bulk:
		return !b.blocksAPI() && b != nothing
	default:
		return b != nothing
	}
}

// plan is one fault. It names members by their place after the leader, so that a seed means the same in each run.
type plan struct {
	shape   shape
	blow    blow
	victims []int
	// subject is the member that a removal or a join replaces.
	subject int
	// lead is how long clients work beforehand, and linger how long the fault lasts beyond what its shape needs.
	lead, linger time.Duration
}

// shortLinger is the most for a fault that is not meant to outlast the heartbeat time-out.
const shortLinger = 2 * time.Second

func (p plan) kind() string { return fmt.Sprintf("%s by %s", p.shape, p.blow) }

func (p plan) String() string {
	text := fmt.Sprintf("%s of %v (0 leads), lingering %v", p.kind(), p.victims, p.linger)
	if p.shape == removal || p.shape == join {
		text += fmt.Sprint(", replacing ", p.subject)
	}
	return text
}

type scheduler struct {
	random  *rand.Rand
	members int
	// blows are the ones that this cluster can be dealt.
	blows []blow
	wants func(plan) bool
}

// schedules returns the faults of each cluster, by its name. A count of 0 is the short run.
func (s scheduler) schedules(count int) map[string][]plan {
	if count > 0 {
		var plans []plan
		for tries := 0; len(plans) < count && tries < 10_000*count; tries++ {
			plans = append(plans, s.keep(s.draw())...)
		}
		return map[string][]plan{"random": plans}
	}
	// Faults that keep the leader come last. A decommission waits for one that has led for a heartbeat time-out.
	return map[string][]plan{
		"crashes": s.keep(
			s.plan(outage, stopped, 0), s.plan(outage, killed, 0), s.plan(blackout, killed), s.plan(blackout, powerLoss),
			s.plan(bulk, powerLoss, 0), s.plan(reboot, powerLoss), s.plan(reboot, killed), s.plan(absence, powerLoss, 1),
		),
		"partitions": s.keep(
			s.plan(outage, partitioned, 0), s.plan(ambush, frozen, 0), s.plan(ambush, partitioned, 0), s.plan(outage, muted, 0),
			s.plan(outage, deafened, 0), s.plan(absence, frozen, 0),
		),
		"members": s.keep(
			s.plan(outage, portBlocked, 0), s.plan(removal, killed, 0), s.plan(join, powerLoss, 1), s.plan(outage, pathsBlocked, 1),
			s.plan(storm, nothing),
		),
	}
}

func (s scheduler) keep(plans ...plan) []plan {
	return slices.DeleteFunc(plans, func(p plan) bool {
		return !p.shape.takes(p.blow) || p.blow != nothing && !slices.Contains(s.blows, p.blow) || !s.wants(p)
	})
}

func (s scheduler) plan(sh shape, b blow, victims ...int) plan {
	if sh == blackout {
		victims = s.random.Perm(s.members)
	}
	return plan{shape: sh, blow: b, victims: victims, subject: 1, lead: 300*time.Millisecond + upTo(s.random, 300*time.Millisecond)}
}

func (s scheduler) draw() plan {
	sh := pick(s.random, shapes)
	// Power loss has the most ways to go wrong.
	choices := slices.Concat(s.blows, []blow{nothing, nothing, powerLoss, powerLoss})
	b := pick(s.random, slices.DeleteFunc(choices, func(b blow) bool { return !sh.takes(b) }))
	switch {
	case sh == ambush:
		return s.plan(sh, b, 0)
	case sh == reboot, b == nothing:
		return s.plan(sh, b)
	}
	victims := s.random.Perm(s.members)[:1+s.random.IntN(s.members/2)]
	if (sh == bulk || s.random.IntN(3) == 0) && !slices.Contains(victims, 0) {
		victims[0] = 0
	}
	if sh.hasJob() && blackout.takes(b) && s.random.IntN(4) == 0 {
		victims = s.random.Perm(s.members)
	}
	p := s.plan(sh, b, victims...)
	p.subject = pick(s.random, []int{victims[0], s.random.IntN(s.members)})
	// Nothing happens while every member is down, or once the others have moved on.
	p.linger = upTo(s.random, shortLinger)
	if sh != blip && !sh.hasJob() && (sh != blackout || b != frozen && b != partitioned) {
		p.linger = upTo(s.random, shortLinger/4)
	}
	if !sh.hasJob() && s.random.IntN(20) == 0 {
		p.linger += heartbeatTimeout + 2*time.Second // an agent that failed to move would now time out
	}
	return p
}
