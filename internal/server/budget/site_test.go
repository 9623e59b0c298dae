package budget

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// site is a fleet whose requests the test moves on by hand. Its clock ticks at each request.
type site struct {
	t        *testing.T
	cluster  *storagev1.Cluster
	nodes    []*node.Node
	unwell   map[string]curatorv1.Health
	wipes    []*Wipe
	external bool
	now      time.Time
}

// newSite takes nodes as "NAME KEY=VALUE...". Each is UP and healthy, on a machine of its own with a reboot hook.
func newSite(t *testing.T, b *storagev1.Budget, nodes ...string) *site {
	s := &site{t: t, cluster: &storagev1.Cluster{}, unwell: map[string]curatorv1.Health{}, now: time.Unix(1_000_000, 0)}
	if b != nil {
		b.Name, s.cluster.Budgets = "b", []*storagev1.Budget{b}
	}
	for _, text := range nodes {
		name, pairs, _ := strings.Cut(text, " ")
		n := node.New(name, s.now)
		n.State, n.Key, n.Status = node.Up, []byte(name), &storagev1.Node_Status{BootId: []byte(name), RebootHook: true}
		s.nodes = append(s.nodes, n)
		s.label(name, strings.Fields(pairs)...)
	}
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) node(name string) *node.Node {
	return s.nodes[slices.IndexFunc(s.nodes, func(n *node.Node) bool { return n.Name == name })]
}

func (s *site) label(name string, pairs ...string) {
	if len(pairs) > 0 {
		patch, err := labels.ParsePatch(pairs)
		s.must(err)
		_, err = s.node(name).Relabel(patch)
		s.must(err)
	}
}

// addMember puts a member on the machine of a node.
func (s *site) addMember(host string) {
	m := node.New("member-on-"+host, s.now)
	m.State, m.Key, m.Roles, m.Member, m.Status = node.Up, []byte(m.Name), []node.Role{node.ConsensusMember}, &storagev1.Node_Member{}, s.node(host).Status
	s.nodes = append(s.nodes, m)
}

func (s *site) setHealth(name string, health curatorv1.Health) {
	if s.unwell[s.node(name).Id] = health; health == healthy {
		delete(s.unwell, s.node(name).Id)
	}
}

func (s *site) policy() *Policy {
	p, err := ParsePolicy(s.cluster)
	s.must(err)
	return p
}

func (s *site) ask(names []string, rule func(*node.Node) error) {
	for _, name := range names {
		s.now = s.now.Add(time.Millisecond)
		s.must(rule(s.node(name)))
		s.policy().Enqueue(s.node(name))
	}
}

func (s *site) decommission(names ...string) {
	s.ask(names, func(n *node.Node) error { return n.RequestDecommission("", s.now) })
}

func (s *site) force(names ...string) {
	s.ask(names, func(n *node.Node) error {
		before := n.Clone()
		err := n.ForceDecommission("", s.now)
		s.count(before, n)
		return err
	})
}

func (s *site) count(before, after *node.Node) {
	if w := s.policy().WipeOf(before, after, s.now); w != nil {
		s.wipes = append(s.wipes, w)
	}
}

func (s *site) maintain(names ...string) {
	s.ask(names, func(n *node.Node) error { return n.StartMaintenance(node.MaintenanceRequest{}, s.now) })
}

func (s *site) reboot(names ...string) {
	s.ask(names, func(n *node.Node) error { return n.StartMaintenance(node.MaintenanceRequest{Reboot: true}, s.now) })
}

// wipe takes a node whose turn it is through its clean-up.
func (s *site) wipe(name string) {
	n := s.node(name)
	before := n.Clone()
	s.must(n.BeginDecommission())
	s.count(before, n)
	s.must(n.FinishCleanup(node.CleanupDone))
}

func (s *site) ledger() *Ledger {
	nodes := slices.Values(s.nodes)
	members := slices.DeleteFunc(slices.Clone(s.nodes), func(n *node.Node) bool { return n.Member == nil })
	census := Count(Survey{Policy: s.policy(), Wipes: s.wipes, Nodes: nodes, Unwell: s.unwell, ExternalEtcd: s.external, Now: s.now})
	return census.Ledger(Records{Disrupted: nodes, Wipes: s.wipes, Members: members, Now: s.now})
}

// expect makes a pass, and compares the requests that must wait, oldest first, as "NAME:CAUSE".
func (s *site) expect(want string) {
	s.t.Helper()
	var waits []string
	for _, step := range s.ledger().Plan(slices.Values(s.nodes)) {
		step.Apply(step.Node, s.now)
		if held := step.Node.WaitReason() != ""; held != (step.Wait != nil) {
			s.t.Errorf("%s has the hold: %v, but the verdict %v", step.Node.Name, held, step.Wait)
		} else if held {
			waits = append(waits, step.Node.Name+":"+strings.TrimPrefix(step.Wait.Cause.String(), "CAUSE_"))
		}
	}
	if got := strings.Join(waits, " "); got != want {
		s.t.Fatalf("these wait: %q, want %q", got, want)
	}
}

func (s *site) forecast() *curatorv1.ForecastResponse {
	l := s.ledger()
	return l.Forecast(l.Plan(slices.Values(s.nodes)), func(*node.Node) bool { return true })
}
