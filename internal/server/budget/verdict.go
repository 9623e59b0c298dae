package budget

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Wait is why a request cannot go on.
type Wait struct {
	Cause curatorv1.Wait_Cause
	// Reason stays the same for as long as the cause does.
	Reason string

	// group has the budget, if that is the cause. until is set for a delay.
	group group
	until time.Time
}

// Verdict returns what keeps the queued request of n from its next step, or nil.
func (l *Ledger) Verdict(n *node.Node) *Wait {
	if wait := l.policy.frozen(); wait != nil {
		return wait
	}
	if n.WipePending() {
		return l.wipeVerdict(n)
	}
	return l.maintenanceVerdict(n)
}

// firstOf returns the first wait that one of the rules finds.
func firstOf(n *node.Node, rules ...func(*node.Node) *Wait) *Wait {
	for _, rule := range rules {
		if wait := rule(n); wait != nil {
			return wait
		}
	}
	return nil
}

func (l *Ledger) wipeVerdict(n *node.Node) *Wait {
	// A forced node cannot report a hook that is added later, so a lack shows only during its clean-up.
	wait := l.policy.Protects(n, l.members, n.Active())
	if wait != nil || n.Turn().GetOverridden() {
		return wait
	}
	return firstOf(n, doubted, l.delayed, l.overWipes, l.overOut)
}

func (l *Ledger) maintenanceVerdict(n *node.Node) *Wait {
	if wait := doubted(n); wait != nil || n.Turn().GetOverridden() {
		return wait
	}
	return firstOf(n, l.needsAgent, l.overOut, l.behindAnotherReboot, l.breaksQuorum)
}

// ForcedVerdict returns what refuses a forced change of n, which cannot wait, or nil.
func (l *Ledger) ForcedVerdict(n *node.Node) *Wait {
	if wait := l.policy.frozen(); wait != nil && !l.IsDown(n) {
		return wait
	}
	if n.Decommission != nil && n.Turn().GetOverridden() {
		return nil
	}
	return firstOf(n, l.overWipes, l.overOut)
}

// Provisional reports whether a turn for n would rest on its being down.
func (l *Ledger) Provisional(n *node.Node) bool {
	turn := n.Turn()
	firm := turn.GetGranted() && !turn.GetProvisional() || n.MaintenancePhase() > node.Waiting
	return n.WipePending() && !firm && l.IsDown(n) && len(l.policy.groups(n)) > 0
}

func (p *Policy) frozen() *Wait {
	if p.Freeze == nil {
		return nil
	}
	return &Wait{Cause: curatorv1.Wait_CAUSE_FROZEN, Reason: fmt.Sprintf("%s has frozen the cluster: %s", p.Freeze.FrozenBy, p.Freeze.Reason)}
}

// Protects returns what forbids a decommission of n, whatever the budgets say, or nil.
func (p *Policy) Protects(n *node.Node, members []*node.Node, needsHook bool) *Wait {
	wait := &Wait{Cause: curatorv1.Wait_CAUSE_PROTECTED}
	switch i := slices.IndexFunc(members, n.Hosts); {
	case p.ProtectMembers && i >= 0:
		wait.Reason = fmt.Sprintf("its machine runs the member %s, and the cluster protects members; remove that member first", members[i].Name)
	case p.RequireCleanup && needsHook && n.Status.GetCleanupHook() == storagev1.CleanupHook_CLEANUP_HOOK_ABSENT:
		wait.Reason = "it has no clean-up hook, and the cluster requires one; add the hook, and restart its agent"
	default:
		return nil
	}
	return wait
}

// doubted keeps a request that an operator has yet to confirm from taking a place that others could use.
func doubted(n *node.Node) *Wait {
	doubts := n.Doubts()
	if n.WipePending() && n.Turn().GetGranted() {
		return nil // those holds stop it by themselves
	} else if !n.WipePending() {
		// The others are about which disk would be wiped.
		doubts = slices.DeleteFunc(doubts, func(name string) bool { return name != nodeview.RestoredHold })
	}
	if len(doubts) == 0 {
		return nil
	}
	return &Wait{Cause: curatorv1.Wait_CAUSE_DOUBT, Reason: "it gets no turn before the release of " + strings.Join(doubts, ", ")}
}

func (l *Ledger) delayed(n *node.Node) (wait *Wait) {
	for _, b := range l.policy.matching(n) {
		until := n.RequestTime().Add(time.Duration(b.WipeDelay))
		if b.WipeDelay > 0 && l.now.Before(until) && (wait == nil || until.After(wait.until)) {
			reason := fmt.Sprintf("the budget %s delays it by %s, until %s", b.Name, nodeview.Span(time.Duration(b.WipeDelay)), until.UTC().Format(time.RFC3339))
			wait = &Wait{Cause: curatorv1.Wait_CAUSE_WIPE_DELAY, Reason: reason, group: group{budget: b}, until: until}
		}
	}
	return wait
}

func (l *Ledger) overWipes(n *node.Node) *Wait {
	for _, b := range l.policy.matching(n) {
		if b.MaxWipes == nil || n.Decommission != nil && l.counted[wipeKey{b, wipeID(n)}] {
			continue
		}
		used := len(l.wipes[b])
		// A node that has its reservation is stopped only if the limit has dropped since.
		if !n.WipePending() || !n.Turn().GetGranted() {
			used += len(l.reserved[b])
		}
		if used >= l.wipesAllowed(b) {
			return &Wait{Cause: curatorv1.Wait_CAUSE_MAX_WIPES, Reason: b.wipesReason(), group: group{budget: b}}
		}
	}
	return nil
}

func (l *Ledger) overOut(n *node.Node) *Wait {
	if l.outIDs[n.Id] != nil || l.IsDown(n) {
		return nil
	}
	for _, g := range l.policy.groups(n) {
		used, most := l.outIn(g)
		if l.inCensus(g, n) {
			used-- // its own health is unknown
		}
		if n.ForcedOut() {
			used -= len(l.forced[g]) // forced nodes do not count against each other, or none could go first
		}
		if used >= most {
			return &Wait{Cause: curatorv1.Wait_CAUSE_MAX_OUT, Reason: g.outReason(), group: g}
		}
	}
	return nil
}

func (l *Ledger) needsAgent(n *node.Node) *Wait {
	if !n.Rebooting() || n.TakenOut() || l.health(n) == healthy {
		return nil
	}
	// After a leader change every node is unknown for a moment, which is no reason to rewrite them all.
	wait := &Wait{Cause: curatorv1.Wait_CAUSE_AGENT, Reason: "its agent must be healthy to reboot it"}
	if !l.IsDown(n) {
		wait.Reason = cmp.Or(n.WaitReason(), wait.Reason)
	}
	return wait
}

func (l *Ledger) behindAnotherReboot(n *node.Node) *Wait {
	if !n.Rebooting() || n.TakenOut() || len(l.rebooting) == 0 || len(l.policy.groups(n)) > 0 {
		return nil
	}
	return &Wait{Cause: curatorv1.Wait_CAUSE_ONE_AT_A_TIME, Reason: "no budget with --max-out covers it, so such nodes reboot one at a time"}
}

// breaksQuorum applies to every step up to the reboot, since a member can fail during a long drain.
func (l *Ledger) breaksQuorum(n *node.Node) *Wait {
	hosted := l.hosted(n)
	left, serving := 0, false
	for _, m := range l.members {
		switch mine := slices.Contains(hosted, m); {
		case mine:
			serving = serving || l.health(m) != down
		case l.available(m):
			left++
		}
	}
	if !serving || left >= l.quorum() {
		return nil
	}
	return &Wait{Cause: curatorv1.Wait_CAUSE_QUORUM, Reason: fmt.Sprintf("its machine runs the member %s, and the other members would have no quorum", hosted[0].Name)}
}

func (l *Ledger) available(member *node.Node) bool {
	return l.health(member) == healthy && !l.silent[member.Id] && l.hosts[member.Id] == nil
}

func (l *Ledger) quorum() int {
	if l.externalEtcd {
		return 1
	}
	return len(l.members)/2 + 1
}
