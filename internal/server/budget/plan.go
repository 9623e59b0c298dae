package budget

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
)

// Step is the verdict on one queued request.
type Step struct {
	Node *node.Node
	// Wait is nil if the request may go on. Provisional then says that this rests on the node's being down.
	Wait        *Wait
	Provisional bool
}

// Plan returns a step for each of the nodes that is queued, oldest request first. It enters each turn that it grants in
// the ledger. A request that cannot go keeps no younger one from a place that is free.
func (l *Ledger) Plan(nodes iter.Seq[*node.Node]) (steps []Step) {
	for n := range nodes {
		if n.Queued() && l.policy.Governs(n) {
			steps = append(steps, Step{Node: n})
		}
	}
	slices.SortFunc(steps, func(a, b Step) int {
		return cmp.Or(a.Node.RequestTime().Compare(b.Node.RequestTime()), strings.Compare(a.Node.Name, b.Node.Name))
	})
	for i := range steps {
		s := &steps[i]
		if s.Wait = l.Verdict(s.Node); s.Wait != nil {
			continue
		}
		s.Provisional = l.Provisional(s.Node)
		if !s.Changes() {
			continue
		}
		after := s.Node.Clone()
		after.Proceed(s.Provisional, l.now)
		if !s.Node.Turn().GetGranted() {
			l.reserve(after)
		}
		if l.holdsPlace(after) {
			l.takeOut(after)
		}
	}
	return steps
}

// Changes reports whether the step is news to its node's record.
func (s Step) Changes() bool {
	n, turn := s.Node, s.Node.Turn()
	if s.Wait != nil {
		return n.WaitReason() != s.Wait.Reason || turn.GetProvisional()
	}
	advances := n.MaintenancePhase() == node.Waiting || n.MaintenancePhase() == node.Draining && n.Drained()
	return !turn.GetGranted() || turn.GetProvisional() != s.Provisional || n.WaitReason() != "" || advances
}

// Apply makes the step on a copy of its node as that is now. It does nothing if the request has changed meanwhile.
func (s Step) Apply(n *node.Node, now time.Time) {
	switch {
	case !n.Queued() || !n.RequestTime().Equal(s.Node.RequestTime()) || n.Turn().GetOverridden() != s.Node.Turn().GetOverridden():
	case s.Wait != nil:
		n.Wait(s.Wait.Reason)
	default:
		n.Proceed(s.Provisional, now)
	}
}

// StopsMember reports whether the step lets a maintenance go on that takes a member with it.
func (l *Ledger) StopsMember(s Step) bool {
	return s.Wait == nil && s.Changes() && !s.Node.WipePending() && len(l.hosted(s.Node)) > 0
}
