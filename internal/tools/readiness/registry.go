package readiness

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	kindCurator = "curator"
	kindNode    = "node"

	// quorumTimeout is short because the client waits for a member in silence, and the operator wants to hear why.
	quorumTimeout = 5 * time.Second
)

// registry holds the gates that only read curator, and the fleet that the later gates of the same poll work on.
type registry struct {
	client *client.Client
	plan   *Plan
	// fleet is as the reach gate last read it, or empty if that failed.
	fleet fleet
}

// curatorTrouble is the result of a gate whose call failed. Only lost access is not worth waiting out.
func curatorTrouble(err error) result {
	s := status.Convert(err)
	reason := s.Message()
	if reason == context.DeadlineExceeded.Error() || reason == context.Canceled.Error() {
		reason = "no answer had come when the wait ended"
	}
	r := result{summary: "curator does not answer", blockers: []Finding{{Kind: kindCurator, Reason: reason}}}
	if s.Code() == codes.Unauthenticated || s.Code() == codes.PermissionDenied {
		r.summary, r.final = "curator refuses these credentials", true
	}
	return r
}

// quorum relies on reads being linearizable: only a leader with a quorum answers.
func (g *registry) quorum(ctx context.Context) result {
	ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	info, err := g.client.Management().GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{})
	if err != nil {
		return curatorTrouble(err)
	}
	var r result
	healthy := 0
	for _, member := range info.GetMembers() {
		if member.GetHealthy() {
			healthy++
		} else {
			r.warn(Finding{"member", member.GetName(), member.GetProblem()})
		}
	}
	for _, alarm := range info.GetAlarms() {
		r.warn(Finding{Kind: kindCurator, Reason: "etcd has raised the alarm " + alarm})
	}
	r.summary = fmt.Sprintf("%d of %d members healthy, led by %s", healthy, len(info.GetMembers()), info.GetLeader())
	return r
}

// reach relies on a leader calling a node HEALTHY only after it has itself had a heartbeat from it.
func (g *registry) reach(ctx context.Context) result {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	nodes, err := g.client.ListNodes(ctx, &curatorv1.ListNodesRequest{})
	if err != nil {
		g.fleet = fleet{}
		return curatorTrouble(err)
	}
	g.fleet = newFleet(nodes)
	return g.fleet.reach(g.plan)
}

func (g *registry) survey(context.Context) ([]Finding, error) {
	return g.fleet.downOutside(g.plan.Reach), nil
}

// fleet is every node at one moment.
type fleet struct {
	nodes []*curatorv1.Node
	// byRef finds a node by its name or its id.
	byRef map[string]*curatorv1.Node
}

func newFleet(nodes []*curatorv1.Node) fleet {
	f := fleet{nodes: nodes, byRef: make(map[string]*curatorv1.Node, 2*len(nodes))}
	for _, n := range nodes {
		f.byRef[n.GetName()], f.byRef[n.GetId()] = n, n
	}
	return f
}

func (f fleet) absences() *absences {
	return &absences{kind: kindNode, listWith: "curatorctl node list", existing: func(yield func(string) bool) {
		for _, n := range f.nodes {
			if !yield(n.GetName()) {
				return
			}
		}
	}}
}

// require returns the UP nodes among refs, or all UP nodes if refs is empty, and blocks on the rest. A name that is
// unknown fails at once: records outlive an outage, so it is a mistake in the plan.
func (f fleet) require(refs []string) (up []*curatorv1.Node, r result) {
	if len(refs) == 0 {
		return slices.DeleteFunc(slices.Clone(f.nodes), func(n *curatorv1.Node) bool { return !isUp(n) }), r
	}
	absent, seen := f.absences(), map[*curatorv1.Node]bool{}
	for _, ref := range refs {
		n := f.byRef[ref]
		switch {
		case n == nil:
			r.fail(absent.of(ref))
		case seen[n]:
		case isUp(n):
			up = append(up, n)
		case isGone(n):
			r.fail(notUp(n))
		default:
			r.wait(notUp(n))
		}
		seen[n] = true
	}
	return up, r
}

func (f fleet) reach(plan *Plan) result {
	up, r := f.require(plan.Reach)
	total := len(up) + len(r.blockers)
	for _, n := range up {
		if !isHealthy(n) {
			r.wait(silence(n))
		}
	}
	r.summary = fmt.Sprintf("%d of %d nodes have a fresh heartbeat", total-len(r.blockers), total)
	if plan.Labels == nil {
		// The control planes are the business of the labels gate, but a wrong name must not pass for want of one.
		f.failAbsent(&r, slices.DeleteFunc(slices.Clone(plan.ControlPlanes), func(ref string) bool {
			_, reported := slices.BinarySearch(plan.Reach, ref)
			return reported
		}))
	}
	return r
}

func (f fleet) failAbsent(r *result, refs []string) {
	absent := f.absences()
	for _, ref := range refs {
		if f.byRef[ref] == nil {
			r.fail(absent.of(ref))
		}
	}
}

// downOutside returns the silent UP nodes that a list of required nodes leaves out.
func (f fleet) downOutside(refs []string) (down []Finding) {
	if len(refs) == 0 {
		return nil
	}
	required := setOf(refs)
	for _, n := range f.nodes {
		if isUp(n) && !isHealthy(n) && !required[n.GetName()] && !required[n.GetId()] {
			down = append(down, silence(n))
		}
	}
	return down
}

func setOf(names []string) map[string]bool {
	set := make(map[string]bool, len(names))
	for _, name := range names {
		set[name] = true
	}
	return set
}

func isUp(n *curatorv1.Node) bool      { return n.GetState() == curatorv1.NodeState_NODE_STATE_UP }
func isHealthy(n *curatorv1.Node) bool { return n.GetHealth() == curatorv1.Health_HEALTH_HEALTHY }

// isGone reports whether n can never be UP again.
func isGone(n *curatorv1.Node) bool {
	return n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONING ||
		n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
}

func notUp(n *curatorv1.Node) Finding {
	wayOut := "take it out of the plan"
	switch n.GetState() {
	case curatorv1.NodeState_NODE_STATE_EXPECTED, curatorv1.NodeState_NODE_STATE_STANDBY:
		wayOut = "start its agent"
	case curatorv1.NodeState_NODE_STATE_NEW:
		wayOut = "run curatorctl node approve " + n.GetName()
	case curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED:
		wayOut = "cancel the decommission, or take it out of the plan"
	default:
	}
	return Finding{kindNode, n.GetName(), fmt.Sprintf("is %s, not UP; %s", nodeview.StateName(n.GetState()), wayOut)}
}

func silence(n *curatorv1.Node) Finding {
	if age := n.GetHeartbeatAge(); age != nil {
		return Finding{kindNode, n.GetName(), "no heartbeat for " + max(age.AsDuration().Round(time.Second), time.Second).String()}
	}
	return Finding{kindNode, n.GetName(), "no heartbeat since the leader started"}
}
