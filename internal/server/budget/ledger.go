package budget

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
)

// Records is what a ledger needs to be exact: a census may be a moment old, but these must be current.
type Records struct {
	// Disrupted yields at least every node that is taken out, or forced out since the census.
	Disrupted iter.Seq[*node.Node]
	Wipes     []*Wipe
	Members   []*node.Node
	// Silent has the ids of members that have just failed to answer, whatever their heartbeats say.
	Silent map[string]bool
	Now    time.Time
}

// Ledger is who uses each budget.
type Ledger struct {
	*Census
	members []*node.Node
	silent  map[string]bool
	now     time.Time

	// out has the nodes that are taken out and healthy. The census has the unhealthy ones.
	out map[group][]*node.Node
	// forced has the nodes that are out without a turn, and that the census lacks.
	forced map[group][]*node.Node
	// outIDs has all that are taken out, healthy or not.
	outIDs map[string]*node.Node
	// wipes is in the order of time.
	wipes   map[*Budget][]*Wipe
	counted map[wipeKey]bool
	// reserved has the nodes whose turn is granted, and whose wipe is still to be counted.
	reserved map[*Budget][]*node.Node
	// rebooting has the reboots under way that no max-out covers.
	rebooting []*node.Node
	// hosts has, by member's id, the node that is taken out with that member on its machine.
	hosts map[string]*node.Node
}

type wipeKey struct {
	budget *Budget
	id     string
}

// Ledger adds the records to a census.
func (c *Census) Ledger(r Records) *Ledger {
	l := &Ledger{
		Census: c, members: r.Members, silent: r.Silent, now: r.Now,
		out: map[group][]*node.Node{}, outIDs: map[string]*node.Node{}, hosts: map[string]*node.Node{},
		forced: map[group][]*node.Node{}, wipes: map[*Budget][]*Wipe{}, counted: map[wipeKey]bool{}, reserved: map[*Budget][]*node.Node{},
	}
	for _, b := range c.policy.Budgets {
		for _, w := range r.Wipes {
			if b.counts(w, r.Now) {
				l.wipes[b], l.counted[wipeKey{b, w.Id}] = append(l.wipes[b], w), true
			}
		}
		slices.SortFunc(l.wipes[b], func(a, b *Wipe) int { return cmp.Compare(a.Time, b.Time) })
	}
	for n := range r.Disrupted {
		if n.TakenOut() {
			l.reserve(n)
		}
		if l.holdsPlace(n) {
			l.takeOut(n)
		} else if n.ForcedOut() && !l.hasLeft(n) {
			l.forceOut(n)
		}
	}
	return l
}

func (l *Ledger) forceOut(n *node.Node) {
	for _, g := range l.policy.groups(n) {
		if !l.inCensus(g, n) {
			l.forced[g] = append(l.forced[g], n)
		}
	}
}

// hasLeft reports whether n was forced out, and is silent.
func (l *Ledger) hasLeft(n *node.Node) bool { return !n.Active() && l.IsDown(n) }

// holdsPlace reports whether n counts as out for its request, healthy or not. A provisional turn lasts only while its
// node counts as down.
func (l *Ledger) holdsPlace(n *node.Node) bool {
	return n.TakenOut() && (n.MaintenancePhase() > node.Waiting || !n.Turn().GetProvisional()) && !l.hasLeft(n)
}

// reserve leaves out a forced node that is silent. That was counted when it was forced, and may never come back.
func (l *Ledger) reserve(n *node.Node) {
	if !n.WipePending() || !n.Turn().GetGranted() || l.hasLeft(n) {
		return
	}
	for _, b := range l.policy.matching(n) {
		if b.MaxWipes != nil && !l.counted[wipeKey{b, wipeID(n)}] {
			l.reserved[b] = append(l.reserved[b], n)
		}
	}
}

func (l *Ledger) takeOut(n *node.Node) {
	if l.outIDs[n.Id] != nil {
		return
	}
	l.outIDs[n.Id] = n
	groups := l.policy.groups(n)
	for _, g := range groups {
		if !l.inCensus(g, n) {
			l.out[g] = append(l.out[g], n)
		}
		if i := slices.IndexFunc(l.forced[g], func(f *node.Node) bool { return f.Id == n.Id }); i >= 0 {
			l.forced[g] = slices.Delete(l.forced[g], i, i+1)
		}
	}
	if n.Rebooting() && len(groups) == 0 {
		l.rebooting = append(l.rebooting, n)
	}
	for _, m := range l.hosted(n) {
		l.hosts[m.Id] = n
	}
}

// inCensus reports whether the census has n as an unhealthy node of the group.
func (l *Ledger) inCensus(g group, n *node.Node) bool {
	return l.health(n) != healthy && l.unwellIn[membership{g, n.Id}]
}

// hosted returns the members that go down with the machine of n.
func (l *Ledger) hosted(n *node.Node) (members []*node.Node) {
	for _, m := range l.members {
		if m.Id == n.Id || n.Hosts(m) {
			members = append(members, m)
		}
	}
	return members
}

// outIn returns how many nodes of a group are out, and how many may be.
func (l *Ledger) outIn(g group) (used, most int) {
	count := cmp.Or(l.groups[g], &groupCount{})
	return len(count.unwell) + len(l.out[g]) + len(l.forced[g]), allowed(g.budget.MaxOut, count.size)
}

func (l *Ledger) wipesAllowed(b *Budget) int { return allowed(b.MaxWipes, l.inService[b]+l.wiped[b]) }
