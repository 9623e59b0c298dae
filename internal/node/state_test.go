package node

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

var (
	now    = time.Unix(1_800_000_000, 0)
	oldKey = identity.Fingerprint{1}
	newKey = identity.Fingerprint{2}
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

func refused(t *testing.T, err error, want fault.Reason) {
	t.Helper()
	if got := fault.ReasonOf(err); got != want {
		t.Fatalf("got %v (%v), want %v", got, err, want)
	}
}

func register(n *Node) error {
	_, err := n.Register(Enrolment{Key: oldKey})
	return err
}

// inState takes a node there by the legal steps.
func inState(t *testing.T, state State) *Node {
	t.Helper()
	n := New("web-1", now)
	_, err := n.Import("sheet", Machine{Name: n.Name})
	must(t, err)
	n.Version = 1
	for _, step := range []func() error{
		func() error { return register(n) }, n.Approve, n.Commit,
		func() error { return n.RequestDecommission("oncall", now) }, n.BeginDecommission,
		func() error { return n.FinishCleanup(CleanupDone) },
	} {
		if n.State != state {
			must(t, step())
		}
	}
	return n
}

func TestEveryStepInEveryState(t *testing.T) {
	const no = State(0)
	steps := map[string]struct {
		take func(*Node) error
		// from EXPECTED, NEW, STANDBY, UP, DECOMMISSION_REQUESTED, DECOMMISSIONING, DECOMMISSIONED
		want [7]State
	}{
		"register": {register, [7]State{Pending}},
		"approve":  {(*Node).Approve, [7]State{no, Standby, Standby, Up}},
		"reject":   {func(n *Node) error { _, err := n.Reject(); return err }, [7]State{no, Expected, Expected}},
		"commit":   {(*Node).Commit, [7]State{no, no, Up, Up, Requested, Decommissioning}},
		"request":  {func(n *Node) error { return n.RequestDecommission("", now) }, [7]State{no, no, no, Requested, Requested, Decommissioning, Decommissioned}},
		"force":    {func(n *Node) error { return n.ForceDecommission("", now) }, [7]State{no, no, no, Decommissioned, Decommissioned, Decommissioned, Decommissioned}},
		"cancel":   {(*Node).CancelDecommission, [7]State{no, no, no, Up, Up}},
		"begin":    {(*Node).BeginDecommission, [7]State{no, no, no, no, Decommissioning, Decommissioning}},
		"fail":     {func(n *Node) error { return n.FailCleanup("x") }, [7]State{no, no, no, no, no, Decommissioning}},
		"finish":   {func(n *Node) error { return n.FinishCleanup(CleanupDone) }, [7]State{no, no, no, no, no, Decommissioned, Decommissioned}},
		"hold":     {func(n *Node) error { return n.Hold("h", "", "", "") }, [7]State{Expected, Pending, Standby, Up, Requested}},
		"add role": {func(n *Node) error { return n.AddRole(KubernetesWorker) }, [7]State{Expected, Pending, Standby, Up}},
		"replace":  {func(n *Node) error { return n.Replace("t") }, [7]State{no, no, no, Up}},
		"rotate":   {(*Node).RequestRotation, [7]State{no, no, no, Up, Requested, Decommissioning}},
		"delete":   {func(n *Node) error { return n.CheckDelete(false) }, [7]State{Expected, Pending, Standby, no, no, no, Decommissioned}},
	}
	for name, step := range steps {
		for i, from := range States {
			n := inState(t, from)
			got, err := no, step.take(n)
			if err == nil {
				got = n.State
			} else if !strings.Contains(err.Error(), StateName(from)) {
				t.Errorf("%s in %v: the error does not name the state: %v", name, from, err)
			}
			if got != step.want[i] {
				t.Errorf("%s in %v: got %v (%v), want %v", name, from, got, err, step.want[i])
			}
		}
	}
}

func TestHoldsStopBothTheAgentAndForce(t *testing.T) {
	n := inState(t, Up)
	must(t, n.AddRole(KubernetesWorker), n.Hold("kubernetes", "2 pods left", "", ""), n.RequestDecommission("", now))
	for _, err := range []error{n.BeginDecommission(), n.ForceDecommission("", now)} {
		refused(t, err, fault.Held)
		if !strings.Contains(err.Error(), `"kubernetes" ("2 pods left")`) {
			t.Errorf("the hold is not named: %v", err)
		}
	}
	if !n.HasRole(KubernetesWorker) {
		t.Error("the role went before the drain was over")
	}
	must(t, n.Release("kubernetes", "", ""), n.BeginDecommission())
	if len(n.Roles) != 0 {
		t.Errorf("roles %v are left", n.Roles)
	}
}

func TestAForcedNodeCleansUpOnceIfItComesBack(t *testing.T) {
	n := inState(t, Up)
	must(t, n.ForceDecommission("", now), n.BeginDecommission(), n.FailCleanup("disk busy"), n.FinishCleanup(CleanupNoHook))
	if d := n.Decommission; !d.Forced || d.Cleanup != CleanupNoHook || d.LastError != "" {
		t.Errorf("got %v", d)
	}
	refused(t, n.BeginDecommission(), fault.WrongState)
}

func TestNothingIsWipedWhileItIsUnclearWhichMachineIsMeant(t *testing.T) {
	for name, confuse := range map[string]func(*Node){
		"replacement": func(n *Node) { must(t, n.Replace("t")) },
		"clone":       func(n *Node) { n.FlagClone(true, now) },
	} {
		t.Run(name, func(t *testing.T) {
			n := inState(t, Up)
			confuse(n)
			refused(t, n.RequestDecommission("", now), fault.WrongState)
			must(t, n.ForceDecommission("", now))
			if n.Key != nil {
				t.Error("a machine still holds the identity, and would wipe itself")
			}
			refused(t, n.TakeOver("t", newKey, nil), fault.BadTicket)
		})
	}
	for _, state := range []State{Requested, Decommissioning} {
		n := inState(t, state)
		n.FlagClone(true, now)
		refused(t, n.BeginDecommission(), fault.WrongState)
		n.FlagClone(false, now) // but which of the two fell silent?
		refused(t, n.BeginDecommission(), fault.Held)
		must(t, n.Release(clonedHold, "", ""), n.BeginDecommission())
	}
}

func TestRestoreHoldsEveryWipeThatADeleteMayHaveCalledOff(t *testing.T) {
	forced := inState(t, Up)
	must(t, forced.ForceDecommission("", now))
	for _, n := range []*Node{inState(t, Requested), inState(t, Decommissioning), forced} {
		n.Restore(now)
		refused(t, n.BeginDecommission(), fault.Held)
		must(t, n.Release(restoredHold, "", ""), n.BeginDecommission())
	}
	for _, state := range []State{Up, Decommissioned} {
		n := inState(t, state)
		n.Restore(now)
		if len(n.Holds) > 0 {
			t.Errorf("%v got a hold", state)
		}
	}
}

func TestAMemberLeavesOnlyByLosingItsRole(t *testing.T) {
	n := New("curatord-1", now)
	must(t, n.MakeFirstMember(oldKey, &storagev1.Node_Member{}))
	for _, err := range []error{n.RequestDecommission("", now), n.ForceDecommission("", now), n.Replace("t"), n.RequestRotation(), n.Rotate(newKey), n.CheckDelete(false)} {
		refused(t, err, fault.WrongState)
	}
	n.RemoveRole(ConsensusMember)
	if n.State != Decommissioned || n.IsMember() {
		t.Errorf("got %v", n)
	}
	refused(t, n.BeginDecommission(), fault.WrongState)
	refused(t, n.AddRole(ConsensusMember), fault.WrongState)
	refused(t, inState(t, Up).AddRole(ConsensusMember), fault.WrongState)
}

func TestRejectingReturnsAnExpectedRecordAsItWas(t *testing.T) {
	n := inState(t, Expected)
	_, err := n.Relabel(labels.Patch{Upsert: list("rack", "r1")})
	must(t, err, n.AddRole(KubernetesController))
	before := n.Clone()

	overridden, err := n.Register(Enrolment{
		Key:    oldKey,
		Ticket: &storagev1.Ticket{Labels: Pairs(list("rack", "r2", "zone", "a"), ByTicket), Roles: []Role{KubernetesWorker, KubernetesController}},
		Labels: list("zone", "b", "own", "yes"),
	})
	must(t, err)
	if diff := cmp.Diff(map[string]string{"rack": "r1", "zone": "a", "own": "yes"}, PairMap(n.Labels)) + cmp.Diff([]string{"rack", "zone"}, overridden); diff != "" {
		t.Error(diff)
	}
	if stays, err := n.Reject(); !stays || err != nil {
		t.Fatalf("got %v, %v", stays, err)
	}
	if diff := cmp.Diff(&before.Node, &n.Node, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}

func TestRestoreHoldsPendingRequestsAndOutrunsEveryLostVersion(t *testing.T) {
	n := inState(t, Requested)
	for i := range maxHolds {
		must(t, n.Hold(string(rune('a'+i)), "", "", ""))
	}
	refused(t, n.Hold("one-more", "", "", ""), fault.Limit)
	again := n.Clone()
	n.Restore(now)
	again.Restore(now.Add(time.Minute))
	if _, held := find(n.Holds, restoredHold); !held {
		t.Error("no hold was placed")
	}
	if n.Version < 1<<32 || again.Version < n.Version+1_000_000 || again.Version >= 1<<53 {
		t.Errorf("versions are %d and %d", n.Version, again.Version)
	}
}
