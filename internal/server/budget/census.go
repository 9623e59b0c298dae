package budget

import (
	"iter"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	healthy = curatorv1.Health_HEALTH_HEALTHY
	down    = curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT
)

// Survey is what a census is taken from. Read the wipes before the nodes, so that no node is counted twice.
type Survey struct {
	Policy *Policy
	Wipes  []*Wipe
	Nodes  iter.Seq[*node.Node]
	// Unwell has the health, by id, of each node that has an agent and is not known to be healthy.
	Unwell map[string]curatorv1.Health
	// ExternalEtcd says that one member is enough to serve.
	ExternalEtcd bool
	Now          time.Time
}

// Census is the fleet's size and health at one moment, by budget and group. It never changes.
type Census struct {
	policy       *Policy
	unwell       map[string]curatorv1.Health
	externalEtcd bool

	// inService counts the matching nodes, and wiped those that have left service within the window. A share of wipes is
	// taken of both, so that it does not shrink as it is used.
	inService, wiped map[*Budget]int
	groups           map[group]*groupCount
	// unwellCount counts a budget's nodes that are not healthy.
	unwellCount map[*Budget]int
	unwellIn    map[membership]bool
}

type membership struct {
	group
	nodeID string
}

type groupCount struct {
	size   int
	unwell []*node.Node
}

// Count takes a census.
func Count(s Survey) *Census {
	c := &Census{
		policy: s.Policy, unwell: s.Unwell, externalEtcd: s.ExternalEtcd,
		inService: map[*Budget]int{}, wiped: map[*Budget]int{}, unwellCount: map[*Budget]int{}, groups: map[group]*groupCount{},
		unwellIn: map[membership]bool{},
	}
	left := map[string]*Wipe{}
	for _, w := range s.Wipes {
		if w.Time > left[w.NodeId].GetTime() {
			left[w.NodeId] = w
		}
	}
	for n := range s.Nodes {
		if n.Active() {
			delete(left, n.Id)
			c.add(n)
		}
	}
	for _, w := range left {
		for _, b := range s.Policy.Budgets {
			if b.counts(w, s.Now) {
				c.wiped[b]++
			}
		}
	}
	return c
}

func (c *Census) add(n *node.Node) {
	unwell := c.health(n) != healthy
	for _, b := range c.policy.Budgets {
		g, ok := b.groupOf(n.Labels)
		if !ok {
			continue
		}
		c.inService[b]++
		c.group(g).size++
		if unwell {
			c.unwellCount[b]++
		}
	}
	if unwell {
		for _, g := range c.policy.groups(n) {
			c.group(g).unwell, c.unwellIn[membership{g, n.Id}] = append(c.group(g).unwell, n), true
		}
	}
}

func (c *Census) group(g group) *groupCount {
	count := c.groups[g]
	if count == nil {
		count = &groupCount{}
		c.groups[g] = count
	}
	return count
}

func (c *Census) health(n *node.Node) curatorv1.Health {
	if health, unwell := c.unwell[n.Id]; unwell {
		return health
	}
	return healthy
}

// IsDown reports whether the heartbeats of n have timed out.
func (c *Census) IsDown(n *node.Node) bool { return c.health(n) == down }

// Policy returns the one that the census was taken for.
func (c *Census) Policy() *Policy { return c.policy }
