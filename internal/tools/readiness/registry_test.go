package readiness

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// newCluster has a long heartbeat time-out, so that no live node looks dead on a busy machine.
func newCluster(t *testing.T, opts ...curatortest.Option) *curatortest.Cluster {
	return curatortest.New(t, append(opts, curatortest.WithHeartbeat(100*time.Millisecond, time.Minute))...)
}

func TestReachAndLabels(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	admin := Options{Curator: cluster.Admin()}
	api := cluster.Admin().Management()
	full := map[string]string{}
	for i := range labels.MaxPerNode {
		full[fmt.Sprint("k", i)] = "v"
	}
	cluster.StartAgent(agent.Config{Name: "db-1", Labels: map[string]string{"tier": "old", "rack": "r1"}})
	// These have no agent, and so are silent.
	cluster.AddNode("dead", nil)
	cluster.AddNode("full", full)
	cluster.AddNode("gone", nil)
	must(api.DecommissionNode(t.Context(), &curatorv1.DecommissionNodeRequest{Id: "gone", Force: true}))(t)
	must(api.ImportMachines(t.Context(), &curatorv1.ImportMachinesRequest{
		Source: "racks", Machines: []*curatorv1.ImportMachinesRequest_Machine{{Name: "late"}},
	}))(t)
	record := func(t *testing.T, name string) *curatorv1.Node {
		return must(api.GetNode(t.Context(), &curatorv1.GetNodeRequest{Id: name}))(t).GetNode()
	}
	const (
		core      = "reach: {required: [db-1]}\n"
		stillDown = "\nstill down: node dead: no heartbeat...\nstill down: node full: no heartbeat..."
	)

	t.Run("by default every UP node counts", func(t *testing.T) {
		const blocked = "reach waiting\nnode dead: no heartbeat...\nnode full: no heartbeat..."
		w := start(t, admin, "labels: {db-1: {early: x}}")
		w.sees(blocked)
		w.cancel()
		w.ends("quorum passed\n" + blocked + "\nlabels pending")
		if nodeview.Labels(record(t, "db-1"))["early"] != "" {
			t.Error("a label was written before reach had passed")
		}
	})

	for name, test := range map[string]struct{ plan, want string }{
		"a core passes and names the rest": {core, reached},
		"a node can be named by its id":    {"reach: {required: [db-1, " + record(t, "db-1").GetId() + "]}", reached},
		"a misspelled name fails": {"reach: {required: [db1]}", `quorum passed
			reach failed
			node db1: does not exist; did you mean "db-1"?`},
		"a decommissioned node fails": {"reach: {required: [db-1, gone]}", `quorum passed
			reach failed
			node gone: is DECOMMISSIONED, not UP; take it out of the plan`},
		"a misspelled control plane fails": {core + "controlPlanes: [xyzzy]", `quorum passed
			reach failed
			node xyzzy: does not exist; see curatorctl node list`},
		"it fails the labels gate if there is one": {core + "controlPlanes: [xyzzy]\nlabels:", reached + `labels failed
			node xyzzy: does not exist...`},
		"labels outside the core only warn": {core + "labels: {absent: {a: b}, full: {a: b}, gone: {a: b}}", reached + `labels passed
			warning: node absent: does not exist...
			warning: node full: cannot be labelled: ...128...
			warning: node gone: is DECOMMISSIONED...`},
		"labels of control planes fail": {core + "controlPlanes: [absent, full, gone]\nlabels: {absent: {a: b}, full: {a: b}, gone: {a: b}}", reached + `labels failed
			node absent: does not exist...
			node full: cannot be labelled: ...128...
			node gone: is DECOMMISSIONED...`},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, admin, test.plan).ends(test.want + stillDown)
			start(t, Options{Curator: admin.Curator, DryRun: true}, test.plan).ends(test.want + stillDown)
		})
	}

	t.Run("labels are reconciled", func(t *testing.T) {
		viewer := cluster.Dial(cluster.User("dashboard", curatorv1.UserRole_USER_ROLE_VIEWER))
		const plan, passed = core + "labels: {db-1: {tier: core, rack: r1}, dead: {tier: edge}}", reached + "labels passed" + stillDown
		changes := []LabelChange{{Node: "db-1", Key: "tier", Old: "old", Value: "core"}, {Node: "dead", Key: "tier", Value: "edge"}}
		expect := func(r *Report, changes []LabelChange, tier string) {
			t.Helper()
			if diff := cmp.Diff(changes, r.LabelChanges) +
				cmp.Diff(map[string]string{"tier": tier, "rack": "r1"}, nodeview.Labels(record(t, "db-1"))); diff != "" {
				t.Error(diff)
			}
		}
		expect(start(t, Options{Curator: admin.Curator, DryRun: true}, plan).ends(passed), changes, "old")
		expect(start(t, Options{Curator: viewer}, plan).ends(reached+`labels failed
			node db-1: cannot be labelled: ...
			warning: node dead: cannot be labelled: ...`+stillDown), []LabelChange{}, "old")
		expect(start(t, admin, plan).ends(passed), changes, "core")
		// A viewer passes now, which shows that nothing is written to a record that agrees.
		expect(start(t, Options{Curator: viewer}, plan).ends(passed), []LabelChange{}, "core")
	})

	t.Run("revoked access ends the wait", func(t *testing.T) {
		w := start(t, Options{Curator: cluster.Dial(cluster.User("oncall", curatorv1.UserRole_USER_ROLE_OPERATOR))}, "reach: {required: dead}")
		w.sees("reach waiting\nnode dead: no heartbeat...")
		must(api.RevokeUser(t.Context(), &curatorv1.RevokeUserRequest{Name: "oncall"}))(t)
		<-w.done
		if g := w.report.Gates[blockedAt(w.report.Gates)]; g.Status != Failed || g.Blockers[0].Kind != kindCurator {
			t.Error(outline(w.report))
		}
	})

	t.Run("a node that is not UP yet is awaited", func(t *testing.T) {
		w := start(t, admin, "reach: {required: [late]}")
		w.sees("reach waiting\nnode late: is EXPECTED, not UP; start its agent")
		cluster.StartAgent(agent.Config{Name: "late"})
		w.ends(reached + stillDown)
	})
}

func TestPowerCut(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, curatortest.WithMembers(3))
	db := cluster.StartAgent(agent.Config{Name: "db-1"})
	members := cluster.Members()
	db.Stop()
	for _, m := range members {
		m.Stop()
	}

	w := start(t, Options{Curator: cluster.Admin()}, "reach: {required: [db-1]}")
	w.sees("quorum waiting\ncurator: ...")
	members[0].Start()
	members[1].Start()
	// Its last heartbeat is well within the time-out, but from before the cut.
	w.sees("reach waiting\nnode db-1: no heartbeat since the leader started")
	db.Start()
	<-w.done
	dead := members[2].Name()
	if r := w.report; !r.Ready || len(r.StillDown) == 0 || r.StillDown[len(r.StillDown)-1].Name != dead {
		t.Errorf("want ready with %s still down, got%s", dead, outline(r))
	}
}

func TestStrictness(t *testing.T) {
	nodes := map[string]*curatorv1.Node{
		"member":     {Roles: &curatorv1.NodeRoles{ConsensusMember: &curatorv1.NodeRoles_ConsensusMember{}}},
		"controller": {Roles: &curatorv1.NodeRoles{KubernetesController: &curatorv1.NodeRoles_KubernetesController{}}},
		"worker":     {Roles: &curatorv1.NodeRoles{KubernetesWorker: &curatorv1.NodeRoles_KubernetesWorker{}}},
		"b":          {Name: "b", Id: "id-b"},
	}
	everyone := []string{"member", "controller", "worker", "cp", "a", "b"}
	for name, test := range map[string]struct {
		plan Plan
		want []string
	}{
		"no list":             {Plan{SSH: &SSH{}}, everyone},
		"control planes only": {Plan{ControlPlanes: []string{"cp"}}, everyone},
		"reach":               {Plan{Reach: []string{"a"}}, []string{"member", "controller", "a"}},
		"ssh, by id":          {Plan{SSH: &SSH{Required: []string{"id-b"}}}, []string{"member", "controller", "b"}},
		"all three": {
			Plan{ControlPlanes: []string{"cp"}, Reach: []string{"a"}, SSH: &SSH{Required: []string{"b"}}},
			[]string{"member", "controller", "cp", "a", "b"},
		},
	} {
		var got []string
		for _, ref := range everyone {
			if strictness(&test.plan)(ref, nodes[ref]) {
				got = append(got, ref)
			}
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}
