package integration

import (
	"bytes"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// awaitSeen returns once an agent has saved a version of its node from after the call.
func (l *lone) awaitSeen(config agent.Config) {
	for _, step := range []string{"first", "second"} {
		label(l.t, l.admin, config.Name, "seen", step)
		becomes(l.t, "the agent sees its node", true, func() bool {
			text, _ := os.ReadFile(config.StateDir + "/node.json")
			return bytes.Contains(text, []byte(`"seen":"`+step+`"`))
		})
	}
}

// confirmRollback checks that a pending decommission waits for an operator, who then lets it go on.
func (l *lone) confirmRollback(config agent.Config, wipes *atomic.Int32) {
	becomes(l.t, "the node is held", true, func() bool { return nodeview.HasHold(get(l.t, l.admin, config.Name), nodeview.RolledBackHold) })
	l.awaitSeen(config)
	equal(l.t, "DECOMMISSION_REQUESTED", state(l.t, l.admin, config.Name))
	equal(l.t, 0, wipes.Load())
	is(l.ReleaseNode(limit(l.t), &v1.ReleaseNodeRequest{Id: config.Name, Hold: nodeview.RolledBackHold})).ok(l.t)
	becomes(l.t, "the clean-up", "DECOMMISSIONED", func() string { return state(l.t, l.admin, config.Name) })
	equal(l.t, 1, wipes.Load())
}

func TestARevertedFolderDoesNotReviveACancelledDecommission(t *testing.T) {
	for name, laterWrites := range map[string]int{"the version is lower": 0, "the version has caught up": 20} {
		t.Run(name, func(t *testing.T) {
			l, ctx := newLone(t, time.Second), limit(t)
			var wipes atomic.Int32
			config := l.machine("web", ticket(t, l.admin), &wipes)
			stop := keepRunning(t, config)
			awaitHealthy(t, l.admin, "web")
			must(t, stop())
			is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).ok(t)
			snapshot := t.TempDir()
			l.restart(func(dir string) string { must(t, os.CopyFS(snapshot, os.DirFS(dir))); return dir })
			is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "web"})).ok(t)
			stop = keepRunning(t, config)
			l.awaitSeen(config)
			must(t, stop())

			l.restart(func(string) string { return snapshot })
			for i := range laterWrites {
				label(t, l.admin, "web", "step", string(rune('a'+i)))
			}
			keepRunning(t, config)
			l.confirmRollback(config, &wipes)
		})
	}
}

func TestARestoreDoesNotHandAWipeToAMachineThatWasReplaced(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	var wipes atomic.Int32
	old := l.machine("web", ticket(t, l.admin), &wipes)
	stop := keepRunning(t, old)
	awaitHealthy(t, l.admin, "web")
	must(t, stop())
	backup := takeBackup(t, l.admin)
	is(l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "web"})).ok(t)
	equal(t, true, errors.Is(agent.Run(ctx, old), agent.ErrUnknownIdentity))

	l.restore(backup)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).ok(t)
	keepRunning(t, old)
	l.confirmRollback(old, &wipes)
}

func (l *lone) copyOf(original agent.Config, serial string, wipes *atomic.Int32) agent.Config {
	twin := l.machine(original.Name, "", wipes)
	twin.HostRoot = testenv.HostRoot(l.t, serial)
	must(l.t, os.CopyFS(twin.StateDir, os.DirFS(original.StateDir)))
	return twin
}

func TestARestoreDoesNotUndoAcceptedHardware(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	var oldWipes, newWipes atomic.Int32
	old := l.machine("web", ticket(t, l.admin), &oldWipes)
	stop := keepRunning(t, old)
	awaitHealthy(t, l.admin, "web")
	must(t, stop())
	backup := takeBackup(t, l.admin)

	stop = keepRunning(t, l.copyOf(old, "NEW-BOARD", &newWipes))
	becomes(t, "the flag", true, func() bool { return get(t, l.admin, "web").OtherHardware != nil })
	is(l.AcceptHardware(ctx, &v1.AcceptHardwareRequest{Id: "web"})).ok(t)
	must(t, stop())
	stop = keepRunning(t, old)
	l.awaitSeen(old) // it knows that another machine is the node now
	must(t, stop())

	l.restore(backup)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).ok(t)
	keepRunning(t, old)
	l.confirmRollback(old, &oldWipes)
}

func TestARestoreDoesNotForgetAClone(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	var wipes, copyWipes atomic.Int32
	original := l.machine("web", ticket(t, l.admin), &wipes)
	original.HostRoot = testenv.HostRoot(t, "")
	stop := keepRunning(t, original)
	awaitHealthy(t, l.admin, "web")
	must(t, stop())
	backup := takeBackup(t, l.admin)

	twin := l.copyOf(original, "", &copyWipes)
	stop, stopTwin := keepRunning(t, original), keepRunning(t, twin)
	becomes(t, "the hold", true, func() bool { return nodeview.HasHold(get(t, l.admin, "web"), nodeview.ClonedHold) })
	l.awaitSeen(twin)
	must(t, stop())
	must(t, stopTwin())

	l.restore(backup)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).ok(t)
	keepRunning(t, twin)
	l.confirmRollback(twin, &copyWipes)
}

func TestARevertedFolderDoesNotLoseAHold(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	var wipes atomic.Int32
	config := l.machine("web", ticket(t, l.admin), &wipes)
	stop := keepRunning(t, config)
	awaitHealthy(t, l.admin, "web")
	must(t, stop())
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).ok(t)
	snapshot := t.TempDir()
	l.restart(func(dir string) string { must(t, os.CopyFS(snapshot, os.DirFS(dir))); return dir })
	is(l.HoldNode(ctx, &v1.HoldNodeRequest{Id: "web", Hold: &v1.Hold{Name: "only-copy"}})).ok(t)
	stop = keepRunning(t, config)
	l.awaitSeen(config)
	must(t, stop())

	l.restart(func(string) string { return snapshot })
	for i := range 5 {
		label(t, l.admin, "web", "step", string(rune('a'+i)))
	}
	keepRunning(t, config)
	l.confirmRollback(config, &wipes)
}
