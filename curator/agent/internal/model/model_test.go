// Package model has only tests. They drive the real node rules, admission, budgets, health tracker and agent decisions,
// with no I/O, through random histories of machines, disk copies, restores, leader changes, crashes, lost replies and
// operators. What is true is kept apart from what the cluster and the agents believe, and every wipe, reboot and turn
// is checked against it.
package model

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/nodecurator/nodecurator/internal/node"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	steps     = flag.Int("model-steps", 400_000, "how many steps the model takes in all")
	firstSeed = flag.Uint64("model-seed", 1, "the seed of the first history; each later one has the next")
)

const (
	stepsPerHistory = 250
	machineCount    = 3
)

// world is one node, and the machines that may claim to be it.
type world struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	// distinct says that each machine has an identity of its own. Otherwise they have the same one, or none.
	distinct bool
	// lossy says that calls and hooks may fail.
	lossy bool

	site *site
	cluster
	machines  []*machine
	snapshots []disk
	operator

	// clock counts events, to order them and to make ids.
	clock int
	seen  map[string]int
}

func (w *world) now() int {
	w.clock++
	return w.clock
}

// note logs an event, and counts it by its format.
func (w *world) note(event string, who ...fmt.Stringer) {
	w.seen[event]++
	w.site.log = append(w.site.log, fmt.Sprint(w.record.node.Name, ": ", event, who))
}

func (w *world) violation(what string) {
	w.t.Helper()
	w.t.Fatalf("%s\nrun again with -model-seed %d -model-steps %d; the rules are %+v, and the record is %v\n%s",
		what, w.seed, stepsPerFleetHistory, w.site.rules, w.record.node, strings.Join(w.site.log, "\n"))
}

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) sometimes(oneIn int) bool { return w.lossy && w.random.IntN(oneIn) == 0 }

// A move is one step of a history. Its weight is the most that it can get.
type move struct {
	weight int
	take   func(*world)
}

func onMachine(f func(*world, *machine)) func(*world) {
	return func(w *world) { f(w, pick(w, w.machines)) }
}

// repeatedly makes a move up to the length of five time-outs, with nothing in between.
func repeatedly(f func(*world)) func(*world) {
	return func(w *world) {
		for range 1 + w.random.IntN(5*timeoutTicks) {
			f(w)
		}
	}
}

// Time and the agents always move.
var steadyMoves = []move{
	{20, (*world).tick}, {20, onMachine((*world).watch)}, {25, onMachine((*world).reconcile)}, {6, onMachine((*world).endHook)},
	{8, onMachine((*world).boot)}, {1, (*world).request},
}

// Each history leaves some of these out. With all of them at once, a rare sequence would seldom go undisturbed.
var optionalMoves = []move{
	{4, onMachine((*world).powerOff)}, {3, onMachine((*world).restartAgent)}, {3, onMachine((*world).partition)},
	{6, (*world).copyDisk}, {2, onMachine((*world).snapshotDisk)}, {2, onMachine((*world).revertDisk)},
	{4, (*world).changeLeader}, {6, (*world).backUp}, {3, (*world).restore}, {4, (*world).revertFolder},
	{3, repeatedly((*world).tick)}, {4, repeatedly((*world).label)},
	{8, (*world).request}, {4, (*world).force}, {8, (*world).cancel}, {3, (*world).hold}, {6, (*world).release}, {4, (*world).label},
	{3, (*world).requestRotation}, {2, (*world).replace}, {2, (*world).acceptHardware},
}

func newWorld(t *testing.T, seed uint64, random *rand.Rand, s *site, seen map[string]int) *world {
	w := &world{t: t, seed: seed, random: random, site: s, seen: seen, lossy: true}
	s.worlds = append(s.worlds, w)
	kind := w.random.IntN(4)
	w.distinct = kind >= 2
	for i := range machineCount {
		m := &machine{name: fmt.Sprint("machine-", i), hardware: &curatorv1.Hardware{}}
		if kind > 0 {
			m.hardware.SystemSerial = fmt.Sprint("SN", i*min(kind-1, 1))
		}
		w.machines = append(w.machines, m)
	}
	w.enrol(w.machines[0])
	return w
}

// drawMoves returns the moves of one history, each as often as its weight.
func drawMoves(random *rand.Rand, steady, optional []move) (moves []func(*world)) {
	for i, m := range slices.Concat(steady, optional) {
		weight := m.weight
		if i >= len(steady) {
			weight = random.IntN(2) * (1 + random.IntN(weight))
		}
		for range weight {
			moves = append(moves, m.take)
		}
	}
	return moves
}

// settle ends the faults and has an operator tidy up. A request that stands must then finish.
func (w *world) settle() {
	w.lossy = false
	w.note("the faults stop")
	var survivor *machine
	for _, m := range w.machines {
		w.powerOff(m)
		if w.holdsKey(m) && (survivor == nil || m == w.record.meant) {
			survivor = m
		}
	}
	if survivor == nil || !w.record.node.AwaitsCleanup() {
		return
	}
	survivor.cutOff, survivor.disk.hookGone = false, false
	w.boot(survivor)
	for range 10 * timeoutTicks {
		w.tick()
		w.site.schedule()
		w.watch(survivor)
		w.reconcile(survivor)
		w.endHook(survivor)
		w.release()
		if w.record.flaggedBy == survivor {
			w.acceptHardware()
		}
	}
	if n := w.record.node; n.State != node.Decommissioned || n.AwaitsCleanup() {
		w.violation("a request did not finish after the faults had stopped")
	}
	w.note("a request finishes after the faults")
}

func TestOnlyTheMachineThatWasMeantIsWiped(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(*steps / stepsPerHistory) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, *firstSeed+seed, rand.New(rand.NewPCG(*firstSeed+seed, 0)), newSite(rules{}), seen)
			moves := drawMoves(w.random, steadyMoves, optionalMoves)
			for range stepsPerHistory {
				pick(w, moves)(w)
			}
			w.settle()
		})
	}
	expectEvents(t, seen,
		"a wipe starts", "done is recorded", "a request finishes after the faults", "a key is rotated", "a forced decommission is cancelled",
		"a clone is flagged", "other hardware is flagged", "hardware is accepted", "a rollback is reported", "an agent is refused",
		"a hook fails and deletes itself", "a machine takes over", "an agent sees that a restore has forgotten another machine",
	)
}

// expectEvents fails a model in which nothing happens, which would pass otherwise.
func expectEvents(t *testing.T, seen map[string]int, events ...string) {
	for _, event := range events {
		t.Logf("%7d times: %s", seen[event], event)
		if seen[event] == 0 && *steps > stepsPerFleetHistory {
			t.Errorf("it never happened that %s", event)
		}
	}
}
