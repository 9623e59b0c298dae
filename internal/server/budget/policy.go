package budget

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	maxBudgets           = 64
	maxFreezeReasonBytes = 512
)

// Policy is the part of the cluster's record that limits disruption. It never changes.
type Policy struct {
	Budgets []*Budget
	// Freeze is nil unless the cluster is frozen.
	Freeze                         *storagev1.Freeze
	ProtectMembers, RequireCleanup bool
}

// ParsePolicy reads the policy in a cluster's record.
func ParsePolicy(c *storagev1.Cluster) (*Policy, error) {
	p := &Policy{Freeze: c.Freeze, ProtectMembers: c.Config.GetProtectMembers(), RequireCleanup: c.Config.GetRequireCleanup()}
	for _, b := range c.Budgets {
		selector, err := node.ParseSelector(b.Selector)
		if err != nil {
			return nil, fmt.Errorf("the budget %s: %w", b.Name, err)
		}
		p.Budgets = append(p.Budgets, &Budget{Budget: b, selector: selector})
	}
	return p, nil
}

// Empty reports whether the policy limits nothing.
func (p *Policy) Empty() bool {
	return len(p.Budgets) == 0 && p.Freeze == nil && !p.ProtectMembers && !p.RequireCleanup
}

// Governs reports whether a request of n must wait for a turn.
func (p *Policy) Governs(n *node.Node) bool {
	return n.Turn() != nil || p.Freeze != nil || p.ProtectMembers || p.RequireCleanup || len(p.matching(n)) > 0
}

// Enqueue has a new request wait for its turn, if it must.
func (p *Policy) Enqueue(n *node.Node) {
	if p.Governs(n) {
		n.JoinQueue()
	}
}

// matching returns the budgets that n belongs to, by its labels now or at its request.
func (p *Policy) matching(n *node.Node) (budgets []*Budget) {
	sets := n.LabelSets()
	for _, b := range p.Budgets {
		if slices.ContainsFunc(sets, func(set node.LabelSet) bool { return b.selector.MatchesFunc(set.Label) }) {
			budgets = append(budgets, b)
		}
	}
	return budgets
}

// groups returns those in which n counts against a max-out, by its labels now or at its request.
func (p *Policy) groups(n *node.Node) (groups []group) {
	sets := n.LabelSets()
	for _, b := range p.Budgets {
		if b.MaxOut == nil {
			continue
		}
		for _, set := range sets {
			if g, ok := b.groupOf(set); ok && !slices.Contains(groups, g) {
				groups = append(groups, g)
			}
		}
	}
	return groups
}

// BudgetProto returns a budget as the API shows it, or nil.
func (p *Policy) BudgetProto(name string) *curatorv1.Budget {
	for _, b := range p.Budgets {
		if b.Name == name {
			return Proto(b.Budget)
		}
	}
	return nil
}

// FreezeProto returns the freeze as the API shows it, or nil.
func (p *Policy) FreezeProto() *curatorv1.Freeze {
	if p.Freeze == nil {
		return nil
	}
	return &curatorv1.Freeze{Reason: p.Freeze.Reason, FrozenBy: p.Freeze.FrozenBy, Time: node.Timestamp(p.Freeze.Time)}
}

func findBudget(c *storagev1.Cluster, name string) (int, bool) {
	return slices.BinarySearchFunc(c.Budgets, name, func(b *storagev1.Budget, name string) int { return strings.Compare(b.Name, name) })
}

// Find returns a copy of the cluster's budget of that name, or else a new one.
func Find(c *storagev1.Cluster, name string) *storagev1.Budget {
	if i, found := findBudget(c, name); found {
		return proto.CloneOf(c.Budgets[i])
	}
	return &storagev1.Budget{Name: name}
}

// Put stores a budget in a copy of the cluster's record.
func Put(c *storagev1.Cluster, b *storagev1.Budget) error {
	switch i, found := findBudget(c, b.Name); {
	case found:
		c.Budgets[i] = b
	case len(c.Budgets) >= maxBudgets:
		return fault.New(fault.Limit, "there are %d budgets, which is the limit; delete some, or use --per in place of one for each group", maxBudgets)
	default:
		c.Budgets = slices.Insert(c.Budgets, i, b)
	}
	return nil
}

// Delete removes a budget from a copy of the cluster's record.
func Delete(c *storagev1.Cluster, name string) error {
	i, found := findBudget(c, name)
	if !found {
		return fault.New(fault.NotFound, "there is no budget %.70q; see curatorctl budget list", name)
	}
	c.Budgets = slices.Delete(c.Budgets, i, i+1)
	return nil
}

// Freeze freezes a copy of the cluster's record, unless it is frozen already.
func Freeze(c *storagev1.Cluster, reason, by string, now time.Time) error {
	if strings.TrimSpace(reason) == "" || len(reason) > maxFreezeReasonBytes {
		return fault.Field("reason", "give a reason of at most %d bytes, so that an admin knows when to unfreeze", maxFreezeReasonBytes)
	}
	if c.Freeze == nil {
		c.Freeze = &storagev1.Freeze{Reason: reason, FrozenBy: by, Time: now.UnixNano()}
	}
	return nil
}
