package kube

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (w *world) awaitPhase(name, phase string) {
	w.t.Helper()
	w.until(name+" is "+phase, func() bool { return nodeview.PhaseName(w.record(name).GetMaintenance().GetPhase()) == phase })
}

func (w *world) startMaintenance(name string) {
	must(w.manage.StartMaintenance(w.ctx, &curatorv1.StartMaintenanceRequest{Id: name}))
}

func drainsForAMaintenance(w *world) {
	for _, name := range []string{"ours", "theirs"} {
		w.machine(name)
	}
	w.patchNode("theirs", `{"spec":{"unschedulable":true}}`)
	w.addPod("db", "ours")
	allow := w.protect("db")
	allow(0)
	uid := w.node("ours").UID
	w.check(w.once())

	w.startMaintenance("ours")
	w.startMaintenance("theirs")
	w.awaitPhase("ours", "DRAINING")
	w.awaitPhase("theirs", "DRAINING")
	w.blocked("db-budget")
	w.awaitPhase("theirs", "ACTIVE")
	w.contains(nodeview.MaintenanceWaitsFor(w.record("ours")), "1 pod left", "db-budget")
	w.expect("the Node is cordoned", w.node("ours").Spec.Unschedulable)

	must(w.manage.FreezeCluster(w.ctx, &curatorv1.FreezeClusterRequest{Reason: "an incident"}))
	w.until("the drain is held", func() bool { return nodeview.BudgetReason(w.record("ours")) != "" })
	allow(1)
	w.check(w.once())
	w.expect("a freeze pauses the drain", !w.evicted("db") && w.node("ours").Spec.Unschedulable)
	must(w.manage.UnfreezeCluster(w.ctx, &curatorv1.UnfreezeClusterRequest{}))

	w.run(w.controller())
	w.until("the pod is evicted", func() bool { return w.evicted("db") })
	w.awaitPhase("ours", "DRAINING")
	w.endPods("db")
	w.awaitPhase("ours", "ACTIVE")
	for _, name := range []string{"theirs", "ours"} {
		must(w.manage.EndMaintenance(w.ctx, &curatorv1.EndMaintenanceRequest{Id: name}))
	}
	w.until("its own cordon is lifted", func() bool { return !w.node("ours").Spec.Unschedulable })
	w.check(w.once())
	w.expect("the other cordon stays", w.node("theirs").Spec.Unschedulable)
	w.expect("the Node and its hold stay", w.node("ours").UID == uid && w.hold("ours") != nil)
}

func leavesARequestThatWaitsForABudget(w *world) {
	for _, name := range []string{"leaving", "waiting"} {
		w.machine(name)
		w.addPod(name, name)
	}
	w.check(w.once())
	none := &curatorv1.Budget{Name: "none", MaxOut: &curatorv1.BudgetLimit{}, WipeDelay: durationpb.New(time.Hour)}
	must(w.manage.SetBudget(w.ctx, &curatorv1.SetBudgetRequest{Budget: none}))
	must(w.manage.FreezeCluster(w.ctx, &curatorv1.FreezeClusterRequest{Reason: "so that not even a node that is down goes"}))
	w.decommission("leaving")
	w.startMaintenance("waiting")
	w.blocked("waits under the hold budget")
	for _, name := range []string{"leaving", "waiting"} {
		w.expect(name+" is untouched", !w.node(name).Spec.Unschedulable && !w.evicted(name))
	}

	must(w.manage.UnfreezeCluster(w.ctx, &curatorv1.UnfreezeClusterRequest{}))
	w.release("leaving", nodeview.BudgetHold)
	w.blocked("1 pod left")
	w.expect("the drain has begun", w.node("leaving").Spec.Unschedulable && w.evicted("leaving"))
}
