package kube

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// addPod adds a pod that is Running and Ready, since a Pending one would bypass its budget.
func (w *world) addPod(name, node string, changes ...func(*corev1.Pod)) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "none"}}},
	}
	for _, change := range changes {
		change(pod)
	}
	pod = must(w.pods.Create(w.ctx, pod, metav1.CreateOptions{}))
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	must(w.pods.UpdateStatus(w.ctx, pod, metav1.UpdateOptions{}))
}

func (w *world) evicted(pod string) bool {
	return must(w.pods.Get(w.ctx, pod, metav1.GetOptions{})).DeletionTimestamp != nil
}

// endPods does a kubelet's part of an eviction.
func (w *world) endPods(names ...string) {
	for _, name := range names {
		w.check(w.pods.Delete(w.ctx, name, *metav1.NewDeleteOptions(0)))
	}
}

// protect gives a pod a budget that no controller has looked at yet, and returns a function that sets its status.
func (w *world) protect(pod string) (allow func(disruptions int)) {
	budgets := w.Admin().PolicyV1().PodDisruptionBudgets("default")
	budget := must(budgets.Create(w.ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: pod + "-budget"},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod}},
		},
	}, metav1.CreateOptions{}))
	return func(n int) {
		status := fmt.Sprintf(`{"status":{"observedGeneration":1,"desiredHealthy":1,"currentHealthy":%d,"disruptionsAllowed":%d}}`, n+1, n)
		must(budgets.Patch(w.ctx, budget.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status"))
	}
}

func (w *world) addDaemonPod(name, node string) {
	sets, selector := w.Admin().AppsV1().DaemonSets("default"), map[string]string{"app": name}
	set := must(sets.Create(w.ctx, &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: selector},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: selector},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}},
		},
	}}, metav1.CreateOptions{}))
	w.addPod(name, node, func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	})
}

func drainsBeforeTheCleanup(w *world) {
	var cleanedUp atomic.Bool
	machine := w.cluster.StartAgent(agent.Config{Name: "web", Decommission: func(context.Context, *curatorv1.Node) error {
		if w.node("web") != nil {
			w.t.Error("the clean-up started while the Node existed")
		}
		cleanedUp.Store(true)
		return nil
	}})
	w.addNode(bareNode("web"))
	w.addPod("db", "web")
	allow := w.protect("db")
	allow(0)
	w.addPod("unmanaged", "web")
	w.addPod("scratch", "web", func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	})
	w.addPod("mirror", "web", func(pod *corev1.Pod) { pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "1"} })
	w.addDaemonPod("daemon", "web")
	w.addPod("elsewhere", "other")
	w.run(w.controller())
	w.until("the record is held", func() bool { return w.hold("web") != nil })

	w.decommission("web")
	w.until("the drain reports", func() bool { return len(w.events("web", "DrainWaiting")) > 0 })
	w.contains(w.hold("web").GetReason(), "3 pods left", "default/db (", "db-budget", "default/scratch (terminating)")
	w.expect("the Node is cordoned", w.node("web").Spec.Unschedulable)
	w.expect("the budget is respected", w.evicted("unmanaged") && w.evicted("scratch") && !w.evicted("db"))

	w.endPods("unmanaged", "scratch")
	allow(1)
	w.until("the last pod terminates", func() bool { return w.hold("web").GetReason() == w.signed("1 pod left: default/db (terminating)") })
	w.expect("the clean-up waits", !cleanedUp.Load())
	w.endPods("db")
	w.check(machine.Wait())
	w.expect("the machine is cleaned up", cleanedUp.Load() && w.record("web").GetState() == stateGone)
	w.expect("the other pods were skipped", !w.evicted("mirror") && !w.evicted("daemon") && !w.evicted("elsewhere"))
	w.expect("each step has one Event", len(w.events("web", "Drain")) == 1 && len(w.events("web", "Delete")) == 1)
}

func liftsOnlyItsOwnCordon(w *world) {
	for _, name := range []string{"ours", "theirs"} {
		w.machine(name)
		w.addPod(name, name)
		w.protect(name)
		w.decommission(name)
	}
	w.patchNode("theirs", `{"spec":{"unschedulable":true}}`)
	w.blocked("ours-budget", "theirs-budget")
	w.expect("the Node is cordoned", w.node("ours").Spec.Unschedulable)
	w.cancel("ours")
	w.cancel("theirs")
	w.check(w.once())
	w.expect("only its own cordon is lifted", !w.node("ours").Spec.Unschedulable && w.node("theirs").Spec.Unschedulable)
	w.expect("the hold no longer tells of a drain", w.hold("ours").GetReason() == w.signed(heldReason))
}

func givesUpOnADeadNode(w *world) {
	for _, name := range []string{"dead", "alive"} {
		w.machine(name)
		w.addPod(name, name, func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(1)) })
		w.decommission(name)
	}
	w.patchNode("dead", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
	w.blocked("default/dead (terminating)", "default/alive (terminating)")
	deadline := must(w.pods.Get(w.ctx, "alive", metav1.GetOptions{})).DeletionTimestamp.Time
	w.until("both deadlines are well past", func() bool { return time.Since(deadline) > 2*time.Second })
	w.blocked("default/dead (terminating)")
	w.until("the dead Node is deleted after the grace", func() bool {
		w.contains(fmt.Sprint(w.once(func(cfg *Config) { cfg.DrainGrace = 0 })), "default/alive (terminating)")
		return w.node("dead") == nil
	})
	w.expect("only the Ready Node is still held", w.hold("dead") == nil && w.hold("alive") != nil)
}

func waitsForFinalizers(w *world) {
	w.machine("web")
	w.patchNode("web", `{"metadata":{"finalizers":["example.com/storage"]}}`)
	w.decommission("web")
	w.blocked("example.com/storage")
	w.contains(w.hold("web").GetReason(), "example.com/storage")
	w.patchNode("web", `{"metadata":{"finalizers":null}}`)
	w.check(w.once())
	w.expect("the hold is released by a controller that never saw the Node", w.hold("web") == nil)
}

func respectsAnOperatorsRelease(w *world) {
	w.machine("web")
	w.addPod("a", "web")
	w.addPod("b", "web")
	w.check(w.once())
	w.decommission("web")
	w.between(http.MethodPost, "/eviction", func() { w.release("web", DefaultHoldName) })
	w.blocked("2 pods left")
	w.expect("a progress report does not put it back", w.hold("web") == nil)
	w.endPods("a")
	w.blocked("1 pod left")
	w.expect("a restart does not put it back", w.hold("web") == nil)
	w.check(w.nodes.Delete(w.ctx, "web", metav1.DeleteOptions{}))
	w.addNode(bareNode("web"))
	w.blocked("1 pod left")
	w.expect("a re-created Node does not put it back", w.hold("web") == nil)

	w.cancel("web")
	w.decommission("web")
	w.blocked("1 pod left")
	w.expect("the next request is held", w.hold("web") != nil)
}

func holdsARequestThatCameFirst(w *world) {
	machine := w.machine("web")
	w.addPod("app", "web")
	w.decommission("web")
	w.blocked("default/app")
	_, err := w.cluster.Dial(machine.Config).Curator().BeginDecommission(w.ctx, &curatorv1.BeginDecommissionRequest{})
	w.expect("the agent has to wait", client.Reason(err) == curatorv1.ErrorReason_ERROR_REASON_HELD)

	// An agent that was quicker still cannot be stopped, but its Node is drained all the same.
	quick := w.machine("quick")
	w.addPod("other", "quick")
	w.decommission("quick")
	must(w.cluster.Dial(quick.Config).Curator().BeginDecommission(w.ctx, &curatorv1.BeginDecommissionRequest{}))
	w.blocked("default/other (terminating)")
	w.endPods("app", "other")
	w.check(w.once())
	w.expect("one pass deletes and releases", w.node("web") == nil && w.node("quick") == nil && w.hold("web") == nil)
}

func holdsAgainForANodeThatComesBack(w *world) {
	w.machine("web")
	w.decommission("web")
	comeBack := func() {
		w.addNode(bareNode("web"))
		w.addPod("app", "web")
	}
	w.between(http.MethodDelete, "/nodes/web", comeBack)
	w.blocked("default/app")
	w.expect("the hold stays", w.hold("web") != nil)
	w.endPods("app")
	w.check(w.once())
	w.expect("the hold is released", w.hold("web") == nil)

	comeBack()
	w.blocked("default/app")
	w.expect("it is cordoned and held again", w.node("web").Spec.Unschedulable && w.hold("web") != nil)
}

func pausesARestoredRequest(w *world) {
	w.machine("web")
	w.decommission("web")
	must(w.manage.HoldNode(w.ctx, &curatorv1.HoldNodeRequest{Id: "web", Hold: &curatorv1.Hold{Name: nodeview.RestoredHold}}))
	w.blocked("restore")
	w.expect("the Node is in service and held", !w.node("web").Spec.Unschedulable && w.hold("web") != nil)
	w.release("web", nodeview.RestoredHold)
	w.check(w.once())
	w.expect("it is deleted once confirmed", w.node("web") == nil)
}

func sparesANodeOnALateCancel(w *world) {
	w.machine("web")
	w.decommission("web")
	w.between(http.MethodGet, "/pods", func() { w.cancel("web") })
	w.check(w.once())
	kn := w.node("web")
	w.expect("the Node is back in service", kn != nil && !kn.Spec.Unschedulable && w.hold("web") != nil)
}

func keepsTheHoldForTheNextRequest(w *world) {
	w.machine("web")
	w.check(w.once())
	w.decommission("web")
	w.check(w.nodes.Delete(w.ctx, "web", metav1.DeleteOptions{}))
	// All this happens just after the controller has found that no Node exists.
	w.between(http.MethodGet, "/nodes/web", func() {
		w.cancel("web")
		w.addNode(bareNode("web"))
		w.addPod("app", "web")
		w.decommission("web")
	})
	w.blocked("default/app")
	w.expect("the hold stays", w.hold("web") != nil)
}

func sparesAPodsSuccessor(w *world) {
	w.machine("web")
	w.addPod("db-0", "web")
	w.decommission("web")
	w.between(http.MethodGet, "/pods", func() {
		w.endPods("db-0")
		w.addPod("db-0", "other")
	})
	w.check(w.once())
	w.expect("the pod on the other Node lives", !w.evicted("db-0") && w.node("web") == nil)
}

func tellsAnOverrideFromItsOwnReleaseWithoutHistory(w *world) {
	must(w.manage.UpdateClusterConfig(w.ctx, &curatorv1.UpdateClusterConfigRequest{
		Config: &curatorv1.ClusterConfig{HistoryMaxAge: durationpb.New(1)}, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"history_max_age"}},
	}))
	for _, name := range []string{"own", "overridden"} {
		w.machine(name)
		w.decommission(name)
	}
	w.addPod("app", "overridden")
	w.blocked("default/app")
	w.expect("the first request is held and then released", w.hold("own") == nil && w.hold("overridden").GetOwner() == "kubernetes/"+w.kubeID())
	w.release("overridden", DefaultHoldName)
	w.addNode(bareNode("own"))
	w.addPod("back", "own")
	w.blocked("default/back")
	w.expect("only its own release is taken back", w.hold("own") != nil && w.hold("overridden") == nil)
}
