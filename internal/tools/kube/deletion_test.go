package kube

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (w *world) placeHold(name string, hold *curatorv1.Hold) {
	must(w.manage.HoldNode(w.ctx, &curatorv1.HoldNodeRequest{Id: name, Hold: hold}))
}

func waitsForVolumes(w *world) {
	for _, name := range []string{"detaches", "stuck", "dead"} {
		w.machine(name)
		w.patchNode(name, `{"status":{"volumesAttached":[{"name":"kubernetes.io/csi/disk^vol-7","devicePath":""}]}}`, "status")
		w.decommission(name)
	}
	w.patchNode("dead", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
	ignore := func(cfg *Config) { cfg.Policy.IgnoreStuckVolumes = true }
	w.contains(fmt.Sprint(w.once(ignore)), "detaches, stuck", "1 volume still attached")
	w.contains(w.hold("stuck").GetReason(), "disk^vol-7")
	w.expect("a Node that is not Ready does not wait", w.node("dead") == nil && w.hold("dead") == nil)

	w.patchNode("detaches", `{"status":{"volumesAttached":null}}`, "status")
	short := func(cfg *Config) { cfg.Policy.VolumeTimeout = time.Second }
	w.until("the limit passes, across restarts", func() bool { return w.once(short) != nil && len(w.events("stuck", "VolumesStuck")) > 0 })
	w.expect("the other has gone on", w.node("detaches") == nil && w.hold("detaches") == nil)
	w.contains(w.hold("stuck").GetReason(), "after 1s", "disk^vol-7")
	w.check(w.once(short, ignore))
	w.expect("it goes on when told to", w.node("stuck") == nil && w.hold("stuck") == nil)
}

func waitsForVolumesWithoutARecord(w *world) {
	for _, name := range []string{"absent", "forced"} {
		w.machine(name)
		w.patchNode(name, `{"status":{"volumesAttached":[{"name":"kubernetes.io/csi/disk^vol-7","devicePath":""}]}}`, "status")
	}
	w.check(w.once())
	w.deleteRecords("absent")
	w.force("forced")
	w.blocked("absent: ", "forced: ", "disk^vol-7")
	w.expect("both stay, and the wait is timed", w.nodeCount() == 2 && w.node("absent").Annotations[drainedAnnotation] != "")

	w.patchNode("forced", `{"status":{"volumesAttached":null}}`, "status")
	noTime := func(cfg *Config) { cfg.Policy.VolumeTimeout = 0 }
	w.contains(fmt.Sprint(w.once(noTime)), "after 0s")
	w.expect("only the stuck one stays", w.nodeCount() == 1 && len(w.events("absent", "VolumesStuck")) == 1)
	w.check(w.once(noTime, func(cfg *Config) { cfg.Policy.IgnoreStuckVolumes = true }))
	w.expect("it goes when told to", w.nodeCount() == 0)
}

func deletesOnlyUnderTheLastHold(w *world) {
	w.machine("web")
	w.placeHold("web", &curatorv1.Hold{Name: "storage"})
	w.decommission("web")
	w.blocked("the hold storage")
	w.contains(w.hold("web").GetReason(), "the hold storage")
	w.cancel("web")
	w.check(w.once())
	w.expect("a cancel brings the Node back", !w.node("web").Spec.Unschedulable)
	w.decommission("web")
	w.release("web", "storage")
	w.check(w.once())
	w.expect("it is deleted under the last hold", w.node("web") == nil && w.hold("web") == nil)

	w.machine("forced")
	w.check(w.once())
	w.force("forced")
	w.placeHold("forced", &curatorv1.Hold{Name: "wait"})
	w.blocked("the hold wait")
	w.expect("a forced decommission that is held keeps its Node", w.node("forced") != nil)
}

func (w *world) force(name string) {
	w.release(name, DefaultHoldName)
	must(w.manage.DecommissionNode(w.ctx, &curatorv1.DecommissionNodeRequest{Id: name, Force: true}))
}

func takesTurnsWithAnotherController(w *world) {
	other := &world{site: newSite(w.t), t: w.t, ctx: w.ctx, cluster: w.cluster, operator: w.operator, manage: w.manage}
	other.nodes = other.Admin().CoreV1().Nodes()
	second := func(cfg *Config) { cfg.Policy.HoldName = "second" }
	w.machine("web")
	other.addNode(bareNode("web"))
	w.check(w.once())
	w.check(other.once(second))
	w.decommission("web")
	w.contains(fmt.Sprint(other.once(second)), "the hold kubernetes")
	w.check(w.once())
	w.check(other.once(second))
	w.expect("both finish", w.node("web") == nil && other.node("web") == nil && len(w.record("web").GetHolds()) == 0)
}

func sparesAReadyNodeWithPods(w *world) {
	for _, name := range []string{"absent", "forced", "dead"} {
		w.machine(name)
		w.addPod(name, name)
	}
	w.check(w.once())
	w.deleteRecords("absent", "dead")
	w.force("forced")
	w.patchNode("dead", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
	w.addNode(bareNode("unknown"))
	w.addPod("unknown", "unknown")
	w.contains(fmt.Sprint(w.once(pruneAll)), "default/absent", "default/forced", "default/unknown", "--delete-undrained")
	w.expect("only the dead Node is deleted", w.nodeCount() == 3 && w.node("dead") == nil && len(w.events("forced", "DeleteBlocked")) == 1)
	w.check(w.once(pruneAll, func(cfg *Config) { cfg.Policy.DeleteUndrained = true }))
	w.expect("the flag overrides that", w.nodeCount() == 0)
}

func pausesUnderAnyHoldOfTheCluster(w *world) {
	machine := w.machine("web")
	w.addPod("app", "web")
	must(w.cluster.Dial(machine.Config).Curator().ReportRollback(w.ctx, &curatorv1.ReportRollbackRequest{
		RollbackId: "1", Sign: curatorv1.RollbackSign_ROLLBACK_SIGN_OLDER_VERSION,
	}))
	w.check(w.once())
	w.decommission("web")
	w.blocked(nodeview.RolledBackHold)
	w.expect("the Node is in service", !w.node("web").Spec.Unschedulable && !w.evicted("app"))
	w.release("web", nodeview.RolledBackHold)
	w.blocked("default/app (terminating)")
}

func keepsAnExpectedRecordFromDeletion(w *world) {
	name := w.fleet(1)[0]
	w.check(w.once())
	_, err := w.manage.DeleteNode(w.ctx, &curatorv1.DeleteNodeRequest{Id: name})
	w.expect(fmt.Sprintf("the hold refuses it, not %v", err), client.Reason(err) == curatorv1.ErrorReason_ERROR_REASON_HELD)
	w.check(w.nodes.Delete(w.ctx, name, metav1.DeleteOptions{}))
	w.check(w.once())
	must(w.manage.DeleteNode(w.ctx, &curatorv1.DeleteNodeRequest{Id: name}))
}

// backUp takes a backup, and returns a function that replaces the cluster with one restored from it.
func (w *world) backUp() (restore func()) {
	var backup bytes.Buffer
	stream := must(w.manage.Backup(w.ctx, &curatorv1.BackupRequest{}))
	for resp, err := stream.Recv(); !errors.Is(err, io.EOF); resp, err = stream.Recv() {
		backup.Write(must(resp, err).GetData())
	}
	return func() {
		w.cluster.Members()[0].Stop()
		cfg := curator.Config{
			Name: "rescuer", DataDir: w.t.TempDir(), Listen: testenv.FreeAddr(w.t), PeerListen: testenv.FreeAddr(w.t), Logger: slog.New(slog.DiscardHandler),
		}
		must(curator.Restore(w.ctx, cfg, &backup))
		server := must(curator.Start(w.ctx, cfg))
		w.t.Cleanup(func() { _ = server.Stop() })
		w.check(server.WaitReady(w.ctx))
		w.operator.Endpoints = []string{server.Endpoint()}
		admin := w.cluster.AdminConfig()
		admin.Endpoints = w.operator.Endpoints
		w.manage = w.cluster.Dial(admin).Management()
	}
}

func survivesARestore(w *world) {
	member := w.cluster.Members()[0].Name()
	w.cluster.AddNode("reused", nil)
	w.decommission("reused")
	w.cluster.AddNode("reused-idle", nil)
	w.enrol("reused-uuid uuid=a1")
	created := w.record("reused-idle").GetCreateTime().AsTime()
	restore := w.backUp()

	w.until("a Node's time, in whole seconds, is later", func() bool { return time.Since(created) > time.Second })
	w.deleteRecords("reused", "reused-idle", "reused-uuid")
	for _, name := range []string{"reused", "reused-idle", "later"} {
		w.machine(name)
	}
	w.addNode(bareNode(member))
	w.check(w.once())
	w.expect("a member's record is not held", w.hold(member) == nil)
	// As an earlier version left it.
	stamp := fmt.Sprintf(`{"metadata":{"annotations":{%q:%q,%q:%q}}}`,
		clusterIDAnnotation, w.node("later").Annotations[clusterIDAnnotation], recordIDAnnotation, w.record(member).GetId())
	w.patchNode(member, stamp)
	w.addNode(nodeWith("reused-uuid uuid=a2"))
	names := []string{"reused", "reused-idle", "reused-uuid", "later"}
	for _, name := range names {
		w.addPod(name, name)
	}

	restore()
	w.contains(fmt.Sprint(w.once(pruneAll)), "work is left on 4 nodes", "default/later", "id of another record", "system UUID a2")
	w.release("reused", nodeview.RestoredHold)
	w.decommission("reused-idle")
	w.decommission("reused-uuid")
	w.contains(fmt.Sprint(w.once(pruneAll)), "work is left on 4 nodes")
	w.expect("the Node of a member's name stays", w.node(member) != nil)
	for _, name := range names {
		kn := w.node(name)
		w.expect(name+" is in service", kn != nil && !kn.Spec.Unschedulable && !w.evicted(name))
		w.expect(name+" is held if it has a record", name == "later" || w.hold(name) != nil)
	}
	w.patchNode("reused", `{"metadata":{"annotations":{"`+recordIDAnnotation+`":null}}}`)
	w.blocked("default/reused (terminating)")
}

func deletesAnAttestedMachinesNode(w *world) {
	w.machine("web")
	w.addPod("app", "web")
	w.check(w.once())
	w.release("web", DefaultHoldName)
	must(w.manage.DecommissionNode(w.ctx, &curatorv1.DecommissionNodeRequest{Id: "web", Force: true}))
	must(w.manage.AttestNode(w.ctx, &curatorv1.AttestNodeRequest{Id: "web", Note: "shredded"}))
	w.blocked("it is Ready and runs 1 pod")
	w.patchNode("web", `{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}`, "status")
	w.check(w.once())
	w.expect("the Node is deleted", w.node("web") == nil)
}
