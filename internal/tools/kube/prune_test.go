package kube

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func pruneAll(cfg *Config) { cfg.Policy.PruneUnknown, cfg.MaxPrune = true, PruneLimit{percent: 100} }

func (w *world) nodeCount() int { return len(must(w.nodes.List(w.ctx, metav1.ListOptions{})).Items) }

func prunesWithinTheLimit(w *world) {
	names := w.fleet(19)
	w.addNode(bareNode("stranger"))
	w.check(w.once())
	w.deleteRecords(names[:2]...)
	w.check(w.once())
	w.expect("10% are deleted", w.nodeCount() == 18 && w.node(names[0]) == nil)

	w.deleteRecords(names[2:5]...)
	w.label(names[5], "rack=b")
	w.blocked("3 of 18", "--max-prune 3", names[2])
	w.expect("none is deleted", w.nodeCount() == 18 && len(w.events(names[2], "PruneStopped")) == 1)
	w.expect("the rest still sync", w.node(names[5]).Labels["curator.internal/rack"] == "b")
	w.check(w.once(func(cfg *Config) { cfg.MaxPrune = PruneLimit{count: 3} }))
	w.expect("a raised limit deletes them", w.nodeCount() == 15 && w.node("stranger") != nil)

	w.check(w.once(func(cfg *Config) { cfg.Policy.PruneUnknown = true }))
	w.expect("the unknown Node goes on request", w.nodeCount() == 14 && w.node("stranger") == nil)
}

func countsRecordsThatGoOneByOne(w *world) {
	names := w.fleet(5)
	w.check(w.once())
	c := w.controller()
	w.run(c)
	w.deleteRecords(names[0])
	w.until("one is always allowed", func() bool { return w.node(names[0]) == nil })
	w.deleteRecords(names[1])
	stopped := c.metrics.blocked.WithLabelValues(blockedByGuard)
	w.until("the second is stopped", func() bool { return testutil.ToFloat64(stopped) == 1 })
	w.expect("it stays", w.node(names[1]) != nil)
	w.cluster.AddNode(names[1], nil)
	w.until("a new record ends that", func() bool { return testutil.ToFloat64(stopped) == 0 })
}

func deletesDecommissionedNodes(w *world) {
	names := []string{"a", "b", "c"}
	for _, name := range names {
		w.machine(name)
	}
	w.check(w.once())
	for _, name := range names {
		w.release(name, DefaultHoldName)
		must(w.manage.DecommissionNode(w.ctx, &curatorv1.DecommissionNodeRequest{Id: name, Force: true}))
	}
	w.check(w.once())
	w.expect("all are deleted", w.nodeCount() == 0)
}

func leavesAnotherClustersNodes(w *world) {
	w.machine("web")
	w.check(w.once())
	writes := w.writes.Load()
	w.use(curatortest.New(w.t)) // it has the same name
	w.check(w.once(pruneAll))
	w.expect("nothing is written", w.writes.Load() == writes)

	w.cluster.AddNode("web", nil)
	w.blocked("remove its annotation " + clusterIDAnnotation)
	w.decommission("web")
	w.blocked("Another curator cluster")
	w.expect("the machine is not wiped meanwhile", w.hold("web").GetReason() == w.signed(foreignReason))
	w.deleteRecords("web")
	w.check(w.once(pruneAll))
	w.expect("a record of the same name writes nothing either", w.writes.Load() == writes)

	id := w.cluster.AddNode("web", nil).ID
	w.patchNode("web", `{"metadata":{"annotations":{"`+clusterIDAnnotation+`":null}}}`)
	w.check(w.once())
	w.expect("it is adopted without the stamp", w.node("web").Annotations[recordIDAnnotation] == id)
}

func sparesANodesSuccessor(w *world) {
	w.machine("web")
	w.check(w.once())
	w.deleteRecords("web")
	w.between(http.MethodGet, "/nodes/web", func() {
		w.check(w.nodes.Delete(w.ctx, "web", metav1.DeleteOptions{}))
		w.addNode(bareNode("web"))
	})
	w.check(w.once())
	w.expect("the unstamped successor stays", w.node("web") != nil)
}

func distrustsStaleCaches(w *world) {
	for _, name := range []string{"absent", "cancelled", "unseen"} {
		w.machine(name)
	}
	w.check(w.once())
	w.deleteRecords("absent")
	w.addPod("app", "cancelled")
	w.decommission("cancelled")

	// The records stand still after their first sync. The informer never runs, and knows two of the Nodes.
	c := w.controller()
	ctx, stop := context.WithCancel(w.ctx)
	c.records = client.NewCache(c.Curator, client.CacheOptions{OnUpdate: func(client.Update) { <-ctx.Done() }})
	var running sync.WaitGroup
	running.Go(func() { _ = c.records.Run(ctx) })
	defer running.Wait()
	defer stop()
	wait, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	w.check(c.records.WaitSynced(wait))
	info := must(w.manage.GetClusterInfo(ctx, &curatorv1.GetClusterInfoRequest{}))
	c.policy.Cluster, c.policy.ClusterID = info.GetName(), info.GetId()
	c.policy.KubeID = w.kubeID()
	c.index.setRecords(nil, c.records.List())
	c.recordsIndexed.Store(true)
	c.index.setNode("absent", w.node("absent"))
	c.index.setNode("cancelled", w.node("cancelled"))
	w.cluster.AddNode("absent", nil)
	w.cancel("cancelled")

	for name, stale := range map[string]Action{"absent": Prune, "cancelled": Drain, "unseen": Release} {
		s := c.index.ofNode(name)
		if s.Node == nil {
			s = c.index.ofRecord(name)
		}
		w.expect(fmt.Sprintf("the caches say to %s %s", stale, name), c.policy.Decide(s).Action == stale)
		w.check(c.reconcile(ctx, name))
		kn := w.node(name)
		w.expect(name+" is in service and held", kn != nil && !kn.Spec.Unschedulable && w.hold(name) != nil)
	}
	w.expect("no pod is evicted", !w.evicted("app"))
}
