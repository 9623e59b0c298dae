package node

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAPendingDecommissionListsWhoReleasedEachHold(t *testing.T) {
	n := inState(t, Up)
	must(t, n.Hold("early", "", "", ""), n.Release("early", "ann", ""))
	must(t, n.Hold("own", "", "k8s/1", ""), n.Hold("overridden", "", "k8s/1", ""), n.Hold("plain", "", "", ""), n.Hold("again", "", "", ""), n.RequestDecommission("ann", now))
	must(t, n.Release("own", "kube", "k8s/1"), n.Release("plain", "oncall", ""), n.Release("overridden", "kube", "k8s/2"), n.Release("absent", "oncall", ""))
	must(t, n.Release("again", "oncall", ""), n.Hold("again", "", "", ""))
	want := []*curatorv1.ReleasedHold{
		{Name: "overridden", Owner: "k8s/1", ReleasedBy: "kube"},
		{Name: "own", Owner: "k8s/1", ReleasedBy: "kube", ByOwner: true},
		{Name: "plain", ReleasedBy: "oncall"},
	}
	d := n.Proto().Decommission
	if diff := cmp.Diff(want, d.ReleasedHolds, protocmp.Transform()); diff != "" || !d.ReleasedHoldsComplete {
		t.Errorf("complete: %v\n%s", d.ReleasedHoldsComplete, diff)
	}

	for i := range maxReleasedHolds {
		name := fmt.Sprint("h", i)
		must(t, n.Hold(name, "", "", ""), n.Release(name, "oncall", ""))
	}
	if d := n.Proto().Decommission; len(d.ReleasedHolds) != maxReleasedHolds || d.ReleasedHoldsComplete {
		t.Errorf("%d are listed, and complete is %v", len(d.ReleasedHolds), d.ReleasedHoldsComplete)
	}
	must(t, n.CancelDecommission(), n.RequestDecommission("ann", now))
	if d := n.Proto().Decommission; len(d.ReleasedHolds) != 0 || !d.ReleasedHoldsComplete {
		t.Errorf("a new request starts with %v", d)
	}
}

func TestAHoldSaysWhoKeepsIt(t *testing.T) {
	n := inState(t, Requested)
	// As the first feature level leaves them. It has rewritten the second, and kept the owner that it does not know.
	n.Holds = []*Pair{{Key: clonedHold, Value: "old"}, {Key: "rewritten", Value: "old", Owner: "stale"}}
	before := n.Clone()
	must(t, n.Hold("rewritten", "old", "", ""))
	if !n.Equal(before) {
		t.Error("the same hold again changed the record")
	}
	n.Restore(now)
	must(t, n.Hold(restoredHold, "asking", "", ""), n.Hold("kubernetes", "", "k8s/1", ""), n.Hold("kubernetes", "", "k8s/2", ""))
	want := []*curatorv1.Hold{
		{Name: clonedHold, Reason: "old", PlacedByCluster: true},
		{Name: "kubernetes", Owner: "k8s/2"},
		{Name: restoredHold, Reason: "asking", PlacedByCluster: true},
		{Name: "rewritten", Reason: "old"},
	}
	if diff := cmp.Diff(want, n.Proto().Holds, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	refused(t, n.Hold("h", "", "two\nlines", ""), fault.Invalid)

	imitation := inState(t, Up)
	must(t, imitation.Hold(restoredHold, "", "", ""))
	if imitation.Proto().Holds[0].PlacedByCluster {
		t.Error("an operator's hold passes for the cluster's")
	}
}
