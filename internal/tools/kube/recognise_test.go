package kube

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// enrol adds an UP record whose agent has reported the facts, as parseFacts reads them.
func (w *world) enrol(text string) *curatortest.Node {
	facts := recordWith(text)
	machine := w.cluster.AddNode(facts.GetName(), nil)
	agent := w.cluster.Dial(machine.Config).Curator()
	must(agent.ReportHardware(w.ctx, &curatorv1.ReportHardwareRequest{Hardware: facts.GetHardware()}))
	must(agent.UpdateStatus(w.ctx, &curatorv1.UpdateStatusRequest{Status: facts.GetStatus(), Hardware: facts.GetHardware()}))
	return machine
}

func drainsANodeOfAnotherName(w *world) {
	for _, pair := range [][2]string{
		{"heron", "heron.lab.example.org"},
		{"crane.lab.example.org", "crane"},
		{"egret boot=5f0c2a6e1d3b4c7a9e8f0a1b2c3d4e5f", "ip-1 boot=5f0c2a6e-1d3b-4c7a-9e8f-0a1b2c3d4e5f"},
		{"stork uuid=4c4c4544-0042-3510-8052-b4c04f4d3232", "ip-2 uuid=4C4C4544-0042-3510-8052-B4C04F4D3232"},
	} {
		machine, kn := w.enrol(pair[0]), nodeWith(pair[1])
		w.addNode(kn)
		pod, _, _ := strings.Cut(machine.Name, ".")
		w.addPod(pod, kn.Name)
		w.protect(pod)(0)
		w.check(w.once())
		w.expect(machine.Name+" is held, and its Node stamped", w.hold(machine.Name) != nil && stampedID(w.node(kn.Name)) == machine.ID)

		w.patchNode(kn.Name, `{"status":{"nodeInfo":{"bootID":"after-a-reboot","systemUUID":""}}}`, "status")
		w.check(w.once(pruneAll))
		w.expect("the stamp keeps the match", w.hold(machine.Name) != nil && w.node(kn.Name) != nil)

		w.decommission(machine.Name)
		w.blocked("-budget")
		_, err := w.cluster.Dial(machine.Config).Curator().BeginDecommission(w.ctx, &curatorv1.BeginDecommissionRequest{})
		w.expect("the agent waits for the budget", client.Reason(err) == curatorv1.ErrorReason_ERROR_REASON_HELD && !w.evicted(pod))
		w.endPods(pod)
		w.check(w.once())
		w.expect("one pass deletes and releases", w.node(kn.Name) == nil && w.hold(machine.Name) == nil)
	}
}

func holdsEachCandidate(w *world) {
	a := w.enrol("a boot=01")
	w.enrol("b boot=01")
	c := w.controller(pruneAll)
	w.run(c)
	w.until("the controller acts", func() bool { return c.queue.Load() != nil })
	w.addNode(nodeWith("host boot=01"))
	w.until("both are held", func() bool { return w.hold("a") != nil && w.hold("b") != nil })
	w.contains(w.hold("a").GetReason(), "ambiguous", "boot id with Node host")
	w.until("it is reported", func() bool { return len(w.events("host", "Ambiguous")) > 0 })
	w.contains(w.events("host", "Ambiguous")[0], "records a, b")
	w.decommission("a")
	w.blocked("ambiguous")
	w.expect("the Node is in service", !w.node("host").Spec.Unschedulable && w.hold("a") != nil)

	w.patchNode("host", `{"metadata":{"annotations":{"`+recordIDAnnotation+`":"`+a.ID+`"}}}`)
	w.until("an operator's word settles it", func() bool { return w.node("host") == nil && w.hold("a") == nil && w.hold("b") == nil })
}

func looksForOtherNamesBeforeARelease(w *world) {
	w.enrol("heron uuid=a1")
	w.addNode(bareNode("heron"))
	w.check(w.once())
	w.check(w.nodes.Delete(w.ctx, "heron", metav1.DeleteOptions{}))
	version := w.record("heron").GetVersion()
	w.between(http.MethodGet, "/nodes/heron", func() { w.addNode(nodeWith("renamed uuid=a1")) })
	w.check(w.once())
	w.expect("the hold is never released", w.record("heron").GetVersion() == version)
}

func reportsARoleWithoutANode(w *world) {
	w.machine("web")
	w.cluster.AddNode("lost", nil)
	w.cluster.AddNode("storage", nil)
	for _, name := range []string{"web", "lost"} {
		must(w.manage.UpdateNodeRoles(w.ctx, &curatorv1.UpdateNodeRolesRequest{Id: name, Add: []curatorv1.Role{curatorv1.Role_ROLE_KUBERNETES_WORKER}}))
	}
	var plan strings.Builder
	w.check(w.once(func(cfg *Config) { cfg.DryRun = &plan }))
	w.contains(plan.String(), "lost: The record has a Kubernetes role, but no Node")

	c := w.controller()
	w.check(c.Once(w.ctx, stepTimeout))
	w.expect("only that record is reported", testutil.ToFloat64(c.metrics.actions.WithLabelValues(string(NoNode))) == 1 && c.countMissingNodes() == 1)
}

func sparesTheOtherCandidate(w *world) {
	for _, test := range []struct{ record, own, other string }{
		{"db", "db.east", "db.west"},
		{"cache uuid=a1", "cache uuid=a1", "twin uuid=a1"},
		{"host boot=01", "first boot=01", "second boot=01"},
	} {
		machine, own, other := w.enrol(test.record), nodeWith(test.own), nodeWith(test.other)
		own.Annotations = map[string]string{recordIDAnnotation: machine.ID}
		w.addNode(own)
		w.addNode(other)
		w.addPod(machine.Name, other.Name)
		w.check(w.once())
		w.decommission(machine.Name)
		untouched := func() {
			w.t.Helper()
			kn := w.node(other.Name)
			w.expect(other.Name+" is in service", kn != nil && !kn.Spec.Unschedulable && stampedID(kn) == "" && !w.evicted(machine.Name))
		}
		w.until("its own Node is deleted", func() bool { return w.once() != nil && w.node(own.Name) == nil })
		err := w.once()
		untouched()
		w.contains(fmt.Sprint(err), "ambiguous")
		w.contains(w.hold(machine.Name).GetReason(), other.Name, "release")

		w.release(machine.Name, DefaultHoldName)
		w.blocked("ambiguous")
		w.expect("the operator's release stands", w.hold(machine.Name) == nil)
		untouched()
		w.deleteRecords(machine.Name)
	}
}

func drainsANodeFirstSeenAfterTheRequest(w *world) {
	w.enrol("heron")
	w.addNode(bareNode("heron.lab"))
	w.decommission("heron")
	w.check(w.once())
	w.expect("the Node is deleted", w.node("heron.lab") == nil && w.hold("heron") == nil)

	requested := w.record("heron").GetDecommission().GetRequestTime().AsTime()
	w.until("a Node's time, in whole seconds, is later", func() bool { return time.Now().Unix() > requested.Unix() })
	w.addNode(bareNode("heron.lab"))
	w.addPod("app", "heron.lab")
	w.blocked("default/app (terminating)")
	w.expect("the Node that came back is held", w.hold("heron") != nil)
}

func holdsTheMachineOfAnotherRecordsNode(w *world) {
	must(w.manage.ImportMachines(w.ctx, &curatorv1.ImportMachinesRequest{
		Source: "test", Machines: []*curatorv1.ImportMachinesRequest_Machine{{Name: "heron.lab"}},
	}))
	w.addNode(nodeWith("heron.lab boot=01"))
	w.enrol("heron boot=01")
	w.blocked("boot id with Node heron.lab")
	w.expect("the record of the machine that runs the Node is held", w.hold("heron") != nil)
}

func labelsAMembersNode(w *world) {
	member := w.cluster.Members()[0].Name()
	kn := bareNode(member)
	kn.Spec.Taints = []corev1.Taint{{Key: uninitializedTaint, Value: "true", Effect: "NoSchedule"}}
	w.addNode(kn)
	w.label(member, "rack=a")
	w.check(w.once())
	kn = w.node(member)
	tainted := slices.ContainsFunc(kn.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitializedTaint })
	w.expect("it is labelled and initialized", kn.Labels["curator.internal/rack"] == "a" && !tainted)
	p := defaultPolicy()
	p.ClusterID = kn.Annotations[clusterIDAnnotation]
	w.expect("it is neither held, nor deleted once the record is gone", w.hold(member) == nil && p.Decide(Subject{Node: kn}).Action == Ignore)

	w.patchNode(member, `{"status":{"nodeInfo":{"bootID":"01"}}}`, "status")
	w.enrol("agent boot=01")
	w.check(w.once())
	w.expect("an agent on the host makes it an ordinary Node", w.hold("agent") != nil && p.Decide(Subject{Node: w.node(member)}).Action == Prune)
}
