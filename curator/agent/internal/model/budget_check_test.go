package model

import (
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/health"
)

// spending is a request that counts as a wipe, from when it was forced and again from when it began.
type spending struct {
	world   *world
	request time.Time
	at      time.Time
}

func rackOf(n *node.Node) string {
	rack, _ := n.Label("rack")
	return rack
}

// groups returns those of the budget that the node is in, by its rack now and at each request that stands.
func (w *world) groups(n *node.Node) (groups []string) {
	racks, r := []string{rackOf(n)}, w.site.rules
	if n.Decommission != nil {
		racks = append(racks, w.record.wipeRack)
	}
	if n.Maintenance != nil {
		racks = append(racks, w.record.maintenanceRack)
	}
	for _, rack := range racks {
		if r.sparesLastRack && rack == lastRack {
			continue
		}
		groups = append(groups, map[bool]string{true: rack}[r.perRack])
	}
	return groups
}

// takenOut reports whether a controller or an agent may have disrupted the node for good, and it has not left yet.
func takenOut(n *node.Node) bool {
	hasTurn := n.Turn().GetGranted() && !n.Turn().GetProvisional()
	return n.MaintenancePhase() > node.Waiting || n.Maintenance.GetTurn().GetGranted() || n.Decommission.GetBegun() && n.AwaitsCleanup() || n.WipePending() && hasTurn
}

func (w *world) isDown() bool { return w.tracker.Unwell()[w.record.node.Id] == health.TimedOut }

func (w *world) isUnwell() bool {
	return w.record.node.Active() && !w.tracker.IsHealthy(w.record.node.Id)
}

func (w *world) overridden(n *node.Node) bool {
	return slices.ContainsFunc(w.record.overridden, n.RequestTime().Equal)
}

// checkBudgets runs before each write lands. after is nil for a deletion.
func (w *world) checkBudgets(before, after *node.Node) {
	w.t.Helper()
	r, covered := w.site.rules, len(w.groups(before)) > 0
	inService := (before.State == node.Up || before.State == node.Requested) && before.Key != nil
	forces := inService && (after == nil || after.Key == nil || after.State == node.Decommissioned)
	down := w.isDown() || w.site.stepping && w.wasDown
	if forces {
		w.note("a node is forced out")
		if r.frozen && !down {
			w.violation("a running machine was forced out during a freeze")
		}
		if !w.overridden(before) || before.Decommission == nil {
			w.checkOut(before, down)
			w.spend(before, after)
		}
		return
	}
	if after == nil {
		return
	}
	if before.State == node.Decommissioned && after.State == node.Up {
		w.site.spent = slices.DeleteFunc(w.site.spent, func(s spending) bool { return s.world == w && s.request.Equal(before.RequestTime()) })
	}
	begins := before.WipePending() && after.Decommission.GetBegun()
	// Controllers drain as soon as the hold is gone, so a new request without it counts too.
	free := func(n *node.Node) bool { return n.WipePending() && n.WaitReason() == "" }
	disrupts := begins || free(after) && !free(before)
	switch {
	case r.frozen && (disrupts || after.MaintenancePhase() > max(node.Waiting, before.MaintenancePhase()) || after.RebootBegun() && !before.RebootBegun()):
		w.violation("a request went on during a freeze")
	case w.overridden(after):
		return
	case disrupts && covered && time.Since(after.RequestTime()) < r.delay:
		w.violation("a decommission went on before its delay was over")
	case free(after) && !free(before) && covered && r.maxOut > 0 && !takenOut(after) && !down:
		w.violation("the hold was released, but the node is neither down nor counted as out")
	}
	if takenOut(after) && !takenOut(before) {
		w.note("a node is taken out")
		w.checkOut(before, down)
	}
	if begins {
		w.spend(before, after)
	}
}

func (w *world) checkOut(n *node.Node, down bool) {
	w.t.Helper()
	limit := w.site.rules.maxOut
	if limit == 0 || down || takenOut(n) {
		return
	}
	for _, group := range w.groups(n) {
		out := 0
		for _, other := range w.site.worlds {
			o := other.record.node
			if other != w && o.Active() && slices.Contains(other.groups(o), group) && (takenOut(o) || other.isUnwell() && (other.wasUnwell || !w.site.stepping)) {
				out++
			}
		}
		if out >= limit {
			w.violation("max-out was exceeded")
		} else if out == limit-1 {
			w.note("the last place is taken")
		}
	}
}

func (w *world) spend(before, after *node.Node) {
	w.t.Helper()
	s, now := w.site, spending{world: w, request: time.Now(), at: time.Now()}
	if s.rules.maxWipes == 0 || len(w.groups(before)) == 0 {
		return
	}
	if after != nil && after.Decommission != nil {
		now.request = after.RequestTime()
	}
	s.spent = append(slices.DeleteFunc(s.spent, func(old spending) bool {
		return time.Since(old.at) >= s.rules.window || old.world == w && old.request.Equal(now.request)
	}), now)
	if len(s.spent) > s.rules.maxWipes {
		w.violation("max-wipes was exceeded")
	} else if len(s.spent) == s.rules.maxWipes {
		w.note("the last wipe of a window is spent")
	}
}
