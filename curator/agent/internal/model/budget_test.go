package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	fleetSize            = 8
	stepsPerFleetHistory = 1000
)

var admin = admission.Caller{Kind: admission.User, Name: "admin", Role: storagev1.UserRole_USER_ROLE_ADMIN}

// firstMachine is for a fleet, in which no disk is copied.
func firstMachine(f func(*world, *machine)) func(*world) {
	return func(w *world) { f(w, w.machines[0]) }
}

var (
	schedulerMoves = []move{
		{12, func(w *world) { w.site.makePlan() }}, {24, func(w *world) { w.site.takeStep(w.sometimes(4)) }},
	}
	fleetMoves = []move{
		{8, (*world).tick}, {40, firstMachine((*world).watch)}, {40, firstMachine((*world).reconcile)},
		{20, firstMachine((*world).endHook)}, {20, firstMachine((*world).boot)}, {4, (*world).deleteFinished},
	}
	budgetMoves = []move{
		{8, (*world).startMaintenance}, {8, (*world).requestReboot}, {8, (*world).endMaintenance}, {6, (*world).relabel},
		{2, (*world).toggleFreeze}, {2, (*world).override}, {6, (*world).reportDrain}, {2, (*world).holdAsController},
	}
	optionalFleetMoves = []move{
		{3, firstMachine((*world).powerOff)}, {3, firstMachine((*world).restartAgent)}, {2, firstMachine((*world).partition)},
		{2, (*world).changeLeader}, {12, (*world).request}, {6, (*world).force}, {6, (*world).cancel}, {2, (*world).hold}, {6, (*world).release},
		{3, (*world).deleteByForce},
	}
)

func drawRules(random *rand.Rand) rules {
	return rules{
		maxOut: random.IntN(3), perRack: random.IntN(2) == 0, sparesLastRack: random.IntN(3) == 0,
		maxWipes: random.IntN(3), window: time.Duration(3+random.IntN(15)) * time.Second, delay: time.Duration(random.IntN(3)) * time.Second,
	}
}

// addNode enrols a machine that can reboot, into any rack.
func (s *site) addNode(t *testing.T, seed uint64, random *rand.Rand, seen map[string]int) {
	w := newWorld(t, seed, random, s, seen)
	w.operate("the node reports its hooks", func(n *node.Node) error {
		n.Status = &storagev1.Node_Status{BootId: w.machines[0].bootID(), RebootHook: true}
		return nil
	})
	w.relabel()
}

func (w *world) relabel() {
	w.site.plan = nil // its census would have the old group
	w.operate("the node moves to another rack", func(n *node.Node) error {
		_, err := n.Relabel(labels.Patch{Upsert: []labels.Label{{Key: "rack", Value: fmt.Sprint(w.random.IntN(3))}}})
		return err
	})
}

func (w *world) askForMaintenance(event string, request node.MaintenanceRequest) {
	if w.record.node.Maintenance == nil && w.operate(event, func(n *node.Node) error { return n.StartMaintenance(request, time.Now()) }) {
		w.record.maintenanceRack = rackOf(w.record.node)
	}
}

func (w *world) startMaintenance() {
	w.askForMaintenance("a maintenance is requested", node.MaintenanceRequest{})
}

func (w *world) requestReboot() {
	w.askForMaintenance("a reboot is requested", node.MaintenanceRequest{Reboot: true})
}

func (w *world) endMaintenance() {
	w.operate("the maintenance is ended", func(n *node.Node) error {
		n.EndMaintenance()
		return nil
	})
}

func (w *world) holdAsController() {
	if w.operate("a controller places its hold", func(n *node.Node) error { return n.Hold("storage", "", "a controller", "") }) {
		w.record.held.operator = true
	}
}

func (w *world) reportDrain() {
	w.operate("the controller has drained the node", func(n *node.Node) error { return n.ReportDrain("storage", true, "") })
}

func (w *world) toggleFreeze() {
	r := w.site.rules
	r.frozen = !r.frozen && w.random.IntN(2) == 0
	w.note(fmt.Sprint("frozen: ", r.frozen))
	w.site.setRules(r)
}

func (w *world) override() {
	if w.record.node.WaitReason() == "" {
		return
	}
	was := w.record.overridden
	w.record.overridden = append(slices.Clip(was), w.record.node.RequestTime())
	if w.write(admission.Request{Caller: admin}, func(n *node.Node) error { return n.Release(nodeview.BudgetHold, admin.Name, "") }) != nil {
		w.record.overridden = was
		return
	}
	w.note("an admin releases the hold budget")
}

func (w *world) deleteFinished() {
	if n := w.record.node; n.State == node.Decommissioned && !n.AwaitsCleanup() {
		w.deleteByForce()
	}
}

// deleteByForce puts a new machine in the node's place.
func (w *world) deleteByForce() {
	s := w.site
	if s.admit(admission.Request{Caller: oncall}, w.record.node, nil) != nil {
		return
	}
	w.note("the node is deleted")
	w.checkBudgets(w.record.node, nil)
	s.plan, s.worlds = nil, slices.DeleteFunc(s.worlds, func(other *world) bool { return other == w })
	s.addNode(w.t, w.seed, w.random, w.seen)
}

// settleFleet ends the faults, the freeze and every maintenance. All that was asked for must then finish.
func (s *site) settleFleet() {
	r := s.rules
	r.frozen = false
	s.setRules(r)
	unfinished := func(w *world) bool { return w.record.node.Disrupted() }
	for ticks := 0; slices.ContainsFunc(s.worlds, unfinished); ticks++ {
		if ticks > fleetSize*(int(r.window/time.Second)+4*timeoutTicks) {
			s.worlds[slices.IndexFunc(s.worlds, unfinished)].violation("a request did not finish after the faults had stopped")
		}
		s.tick()
		s.schedule()
		for _, w := range s.worlds {
			m, n := w.machines[0], w.record.node
			w.lossy, m.cutOff, m.disk.hookGone = false, false, false
			if n.Maintenance != nil && !n.Rebooting() {
				w.endMaintenance()
			} else if reboot := n.Maintenance.GetReboot(); reboot.GetLastError() == decide.Interrupted && slices.Equal(reboot.BootId, m.bootID()) {
				w.powerOff(m) // as the error advises
			}
			w.release()
			w.boot(m)
			w.watch(m)
			w.reconcile(m)
			w.endHook(m)
		}
	}
}

func TestNoBudgetIsExceeded(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(max(1, *steps/stepsPerFleetHistory/2)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(*firstSeed+seed, 1))
			s := newSite(drawRules(random))
			for range fleetSize {
				s.addNode(t, *firstSeed+seed, random, seen)
			}
			moves := drawMoves(random, slices.Concat(fleetMoves, schedulerMoves), slices.Concat(optionalFleetMoves, budgetMoves))
			for range stepsPerFleetHistory {
				time.Sleep(time.Microsecond) // a request is known by its time
				moves[random.IntN(len(moves))](s.worlds[random.IntN(fleetSize)])
			}
			s.settleFleet()
		})
	}
	expectEvents(t, seen, "a wipe starts", "a node is forced out", "the last place is taken", "the last wipe of a window is spent", "a reboot finishes",
		"admission refuses a step that was planned", "an admin releases the hold budget", "the controller has drained the node", "the node is deleted")
}

// Copied disks, restores and reverted folders meet the hold "budget" here.
func TestBudgetsAndMaintenanceWipeNoOtherMachine(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(max(1, *steps/stepsPerHistory/2)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(*firstSeed+seed, 2))
			r := drawRules(random)
			r.maxWipes = 0 // a backup would have to take the wipes back too
			s := newSite(r)
			s.addNode(t, *firstSeed+seed, random, seen)
			moves := drawMoves(random, slices.Concat(steadyMoves, schedulerMoves), slices.Concat(optionalMoves, budgetMoves))
			for range stepsPerHistory {
				time.Sleep(time.Microsecond)
				moves[random.IntN(len(moves))](s.worlds[0])
			}
			s.setRules(r)
			s.worlds[0].settle()
		})
	}
	expectEvents(t, seen, "a wipe starts", "a request finishes after the faults", "a node is taken out", "a reboot finishes", "a rollback is reported")
}
