package budget

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	maxUsers  = 20
	maxGroups = 100
)

// Statuses describes each budget, given the steps that [Ledger.Plan] has just returned.
func (l *Ledger) Statuses(steps []Step) (statuses []*curatorv1.BudgetStatus) {
	waiting := map[*Budget]uint32{}
	for _, s := range steps {
		if s.Wait != nil {
			waiting[s.Wait.group.budget]++
		}
	}
	for _, b := range l.policy.Budgets {
		status := &curatorv1.BudgetStatus{
			Budget: Proto(b.Budget), Nodes: uint32(l.inService[b]), Out: uint32(l.unwellCount[b]), Waiting: waiting[b],
		}
		for _, n := range l.outIDs {
			if (l.health(n) == healthy || !n.Active()) && slices.Contains(l.policy.matching(n), b) {
				status.Out++
			}
		}
		status.Out += l.forcedIn(b)
		for _, g := range l.groupsInUse(b) {
			status.Groups = append(status.Groups, l.outUse(g))
		}
		if b.MaxWipes != nil {
			status.Wipes = l.wipesUse(b)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// forcedIn counts each node once, though one that was relabelled is in two groups.
func (l *Ledger) forcedIn(b *Budget) uint32 {
	ids := map[string]bool{}
	for g, nodes := range l.forced {
		if g.budget != b {
			continue
		}
		for _, n := range nodes {
			ids[n.Id] = true
		}
	}
	return uint32(len(ids))
}

func (l *Ledger) groupsInUse(b *Budget) []group {
	groups := slices.AppendSeq(slices.Collect(maps.Keys(l.groups)), maps.Keys(l.out))
	groups = slices.AppendSeq(groups, maps.Keys(l.forced))
	groups = slices.DeleteFunc(groups, func(g group) bool {
		if g.budget != b || b.MaxOut == nil {
			return true
		}
		used, _ := l.outIn(g)
		return used == 0
	})
	slices.SortFunc(groups, func(a, b group) int { return strings.Compare(a.values, b.values) })
	groups = slices.Compact(groups)
	return groups[:min(len(groups), maxGroups)]
}

func (l *Ledger) outUse(g group) *curatorv1.BudgetUse {
	var unwell []*node.Node
	if count := l.groups[g]; count != nil {
		unwell = count.unwell
	}
	used, most := l.outIn(g)
	some := func(nodes []*node.Node) []*node.Node { return nodes[:min(len(nodes), maxUsers)] }
	use := l.use(most, slices.Concat(some(l.out[g]), some(l.forced[g]), some(unwell)))
	use.Group, use.Used = g.String(), uint32(used)
	return use
}

func (l *Ledger) use(most int, nodes []*node.Node) *curatorv1.BudgetUse {
	use := &curatorv1.BudgetUse{Limit: uint32(most), Used: uint32(len(nodes))}
	for _, n := range nodes[:min(len(nodes), maxUsers)] {
		if current := l.outIDs[n.Id]; current != nil {
			n = current
		}
		user := &curatorv1.BudgetUse_User{Name: n.Name, Reason: l.whyOut(n)}
		if due := n.DueTime(); due.After(l.now) && !n.Rebooting() {
			user.Until = node.Timestamp(due.UnixNano())
		}
		use.Users = append(use.Users, user)
	}
	slices.SortFunc(use.Users, func(a, b *curatorv1.BudgetUse_User) int { return strings.Compare(a.Name, b.Name) })
	return use
}

func (l *Ledger) whyOut(n *node.Node) string {
	switch taken := l.outIDs[n.Id] != nil; {
	case !taken && l.IsDown(n):
		return "down"
	case !taken && n.ForcedOut():
		return "forced out"
	case !taken:
		return "health not known yet"
	case n.Overdue(l.now):
		return "overdue"
	case n.MaintenancePhase() == node.InMaintenance && n.Rebooting():
		return "rebooting"
	case n.MaintenancePhase() == node.InMaintenance:
		return "in maintenance"
	case n.Maintenance != nil:
		return "draining"
	case n.WipePending():
		return "about to clean up"
	}
	return "cleaning up"
}

func (l *Ledger) wipesUse(b *Budget) *curatorv1.BudgetUse {
	wipes, reserved := l.wipes[b], l.reserved[b]
	use := &curatorv1.BudgetUse{Limit: uint32(l.wipesAllowed(b)), Used: uint32(len(wipes) + len(reserved))}
	for _, w := range wipes[:min(len(wipes), maxUsers)] {
		reason := "counted at " + time.Unix(0, w.Time).UTC().Format(time.RFC3339)
		use.Users = append(use.Users, &curatorv1.BudgetUse_User{Name: w.NodeName, Reason: reason, Until: node.Timestamp(w.Time + b.Window)})
	}
	for _, n := range reserved[:min(len(reserved), maxUsers-len(use.Users))] {
		use.Users = append(use.Users, &curatorv1.BudgetUse_User{Name: n.Name, Reason: "about to clean up"})
	}
	return use
}

// membersUse has the members that cannot be counted on, against how many the cluster can do without.
func (l *Ledger) membersUse() *curatorv1.BudgetUse {
	use := &curatorv1.BudgetUse{Limit: uint32(max(0, len(l.members)-l.quorum()))}
	for _, m := range l.members {
		if host := l.hosts[m.Id]; host != nil {
			use.Users = append(use.Users, &curatorv1.BudgetUse_User{Name: host.Name, Reason: l.whyOut(host)})
		} else if !l.available(m) {
			use.Users = append(use.Users, &curatorv1.BudgetUse_User{Name: m.Name, Reason: "not heard from"})
		}
	}
	use.Used = uint32(len(use.Users))
	return use
}
