package decide

import (
	"errors"
	"slices"
	"testing"

	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var key = identity.Fingerprint{1}

const (
	standby         = curatorv1.NodeState_NODE_STATE_STANDBY
	up              = curatorv1.NodeState_NODE_STATE_UP
	requested       = curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
	decommissioning = curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	decommissioned  = curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
)

// pass returns the actions of one pass in which every hook starts, apart from those that every pass has.
func pass(n *curatorv1.Node, l *Local) (actions []Action) {
	l.Tried = [Actions]bool{Publish: true, MaintainMesh: true}
	for d := Next(n, l); d.Action != Wait; d = Next(n, l) {
		actions, l.Tried[d.Action] = append(actions, d.Action), true
		if slices.Contains([]Action{CleanUp, RunChangedHook, RunLastChangedHook, RunMeshHook}, d.Action) {
			l.Start(d.Action, n)
		}
	}
	return actions
}

func TestNext(t *testing.T) {
	type situation func(*curatorv1.Node, *Local)
	var (
		cleaned situation = func(_ *curatorv1.Node, l *Local) { l.Saved.Cleanup = "CLEANUP_DONE" }
		forced  situation = func(n *curatorv1.Node, _ *Local) {
			n.Decommission = &curatorv1.Decommission{Cleanup: curatorv1.Cleanup_CLEANUP_UNCONFIRMED}
		}
		offline  situation = func(_ *curatorv1.Node, l *Local) { l.Synced = false }
		hasHooks situation = func(_ *curatorv1.Node, l *Local) { l.HasHooks = true }
		draining situation = func(n *curatorv1.Node, _ *Local) {
			n.Maintenance = &curatorv1.Maintenance{Phase: curatorv1.MaintenancePhase_MAINTENANCE_PHASE_DRAINING}
		}
		restored situation = func(n *curatorv1.Node, _ *Local) { n.Holds = []*curatorv1.Hold{{Name: "restored"}} }
	)
	for name, c := range map[string]struct {
		state curatorv1.NodeState
		given []situation
		want  []Action
	}{
		"approved":             {standby, nil, []Action{Commit}},
		"at rest":              {up, nil, nil},
		"half rotated":         {up, []situation{func(_ *curatorv1.Node, l *Local) { l.Saved.NextKey = "k" }}, []Action{RotateKey}},
		"another key":          {decommissioning, []situation{func(n *curatorv1.Node, _ *Local) { n.KeyFingerprint = nil }}, []Action{VerifyIdentity}},
		"requested":            {requested, nil, []Action{Acknowledge}},
		"held":                 {requested, []situation{func(n *curatorv1.Node, _ *Local) { n.Holds = []*curatorv1.Hold{{}} }}, nil},
		"cloned":               {requested, []situation{func(n *curatorv1.Node, _ *Local) { n.Cloned = true }}, nil},
		"begun":                {decommissioning, nil, []Action{CleanUp}},
		"begun, with hooks":    {decommissioning, []situation{hasHooks}, []Action{RunLastChangedHook}},
		"begun, offline":       {decommissioning, []situation{hasHooks, offline}, nil},
		"changed, offline":     {up, []situation{hasHooks, offline}, []Action{RunChangedHook}},
		"draining":             {up, []situation{hasHooks, draining}, []Action{RunChangedHook}},
		"draining, restored":   {up, []situation{hasHooks, draining, restored}, nil},
		"failed":               {decommissioning, []situation{func(_ *curatorv1.Node, l *Local) { l.Failure = "busy" }}, []Action{ReportFailure, CleanUp}},
		"forced":               {decommissioned, []situation{forced}, []Action{CleanUp}},
		"cleaned":              {decommissioning, []situation{cleaned, hasHooks}, []Action{ReportSuccess}},
		"cleaned and restored": {up, []situation{cleaned, hasHooks}, nil},
		"cleaned and recorded": {decommissioned, []situation{cleaned}, []Action{Finish}},
		"recorded for a copy":  {decommissioned, nil, []Action{StopAsCopy}},
	} {
		n, l := &curatorv1.Node{State: c.state, KeyFingerprint: key[:]}, &Local{Key: key, Synced: true}
		for _, arrange := range c.given {
			arrange(n, l)
		}
		if got := pass(n, l); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestFailingHooksTakeTurnsAndNeverDelayTheCleanup(t *testing.T) {
	n, l := &curatorv1.Node{State: up, KeyFingerprint: key[:]}, &Local{Key: key, Synced: true, HasHooks: true}
	l.MeshOwed = true
	var got []Action
	for i := range 6 {
		if i == 3 {
			n.State = decommissioning
		}
		l.Observe(n)
		got = append(got, pass(n, l)...)
		l.End(errors.New("exit status 1"))
	}
	want := []Action{RunChangedHook, RunMeshHook, RunChangedHook, RunLastChangedHook, CleanUp, ReportFailure, CleanUp}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
