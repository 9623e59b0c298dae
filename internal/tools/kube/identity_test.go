package kube

import (
	"context"
	"fmt"
	"log/slog"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator/agent"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (w *world) kubeID() string {
	return string(must(w.Admin().CoreV1().Namespaces().Get(w.ctx, "kube-system", metav1.GetOptions{})).UID[:8])
}

func (w *world) signed(text string) string { return "Kubernetes " + w.kubeID() + ": " + text }

func leavesAnotherKubernetesClustersHolds(w *world) {
	w.machine("idle")
	w.machine("busy")
	w.addPod("app", "busy")
	w.decommission("busy")
	w.blocked("default/app")
	versions := func() [2]uint64 { return [2]uint64{w.record("idle").GetVersion(), w.record("busy").GetVersion()} }
	before := versions()

	other := &world{site: newSite(w.t), t: w.t, ctx: w.ctx, cluster: w.cluster, operator: w.operator, manage: w.manage}
	other.nodes = other.Admin().CoreV1().Nodes()
	other.blocked("busy, idle", "--adopt-holds "+w.kubeID())
	other.addNode(bareNode("idle"))
	other.blocked("busy, idle")
	w.expect("nothing is written on either side", versions() == before && other.writes.Load() == 0)

	// As if the cluster behind the address had changed under a running controller.
	c := other.controller()
	c.policy.KubeID = w.kubeID()
	w.contains(fmt.Sprint(c.release(w.ctx, w.record("busy"))), "is now "+other.kubeID())
	w.expect("the hold stays", versions() == before)

	w.check(other.once(func(cfg *Config) { cfg.Policy.AdoptHolds = w.kubeID() }))
	w.expect("the holds are taken over on request", w.hold("busy") == nil && w.hold("idle").GetReason() == other.signed(heldReason))
	w.blocked("default/app", "--adopt-holds "+other.kubeID())
	w.expect("that release is not taken for an operator's", w.hold("busy") != nil)
}

func ignoresAnUnapprovedMachine(w *world) {
	w.addNode(bareNode("web"))
	ctx, stop := context.WithCancel(w.ctx)
	cfg := agent.Config{Name: "web", StateDir: w.t.TempDir(), Ticket: w.cluster.Ticket(&curatorv1.CreateTicketRequest{}), Logger: slog.New(slog.DiscardHandler)}
	done := make(chan error, 1)
	go func() { done <- agent.Run(ctx, cfg) }()
	defer stop()
	w.until("it registers", func() bool {
		resp, _ := w.manage.GetNode(w.ctx, &curatorv1.GetNodeRequest{Id: "web"})
		return unapproved(resp.GetNode())
	})
	stop()
	w.check(<-done)

	w.check(w.once())
	w.expect("it is not held", w.hold("web") == nil)
	must(w.manage.RejectNode(w.ctx, &curatorv1.RejectNodeRequest{Id: "web"}))
	w.check(w.once())
	w.expect("the Node is never written", w.writes.Load() == 0 && w.node("web") != nil)
}
