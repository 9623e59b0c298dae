package agent_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// recordInput is the start of a hook that keeps what it is given, for inputs.
const recordInput = "input=$(cat); printf '%s\\n' \"$input\" >>inputs\n"

// inputs returns the value of the label "step" at each run of the hook on a node that was UP.
func (m *machine) inputs() []string {
	m.t.Helper()
	var steps []string
	for line := range strings.Lines(m.read("inputs")) {
		var n nodeview.Node
		m.ok(json.Unmarshal([]byte(line), &n))
		if n.State == "UP" {
			steps = append(steps, n.Labels["step"])
		}
	}
	return steps
}

func (m *machine) wantInputs(want ...string) {
	m.t.Helper()
	if got := m.inputs(); !slices.Equal(got, want) {
		m.t.Fatalf("the hook ran for %q, want %q", got, want)
	}
}

// awaitApplied waits until the agent has noted the success of the hook for the given step.
func (m *machine) awaitApplied(step string) {
	m.t.Helper()
	m.awaitText("inputs", `"state":"UP","roles":[],"labels":{"step":"`+step+`"}`)
	m.awaitText("state/state.json", `"applied"`)
}

func TestChangedHook(t *testing.T) {
	c := newCases(t)

	c.run("runs for labels, roles and state, and for nothing else", func(t *testing.T, m *machine) {
		m.hook("changed", recordInput)
		m.cfg.Labels = map[string]string{"step": "1"}
		r := m.boot()
		m.awaitApplied("1")
		m.must(m.ops.HoldNode(t.Context(), &curatorv1.HoldNodeRequest{Id: m.name, Hold: &curatorv1.Hold{Name: "drain"}}))
		m.awaitText("state/node.json", "drain")
		r.stop()
		r = m.boot()
		m.awaitCalls("Heartbeat", 3)
		r.stop()
		m.wantInputs("1")

		m.label("step", "while-down")
		m.boot()
		m.awaitApplied("while-down")
		m.must(m.ops.UpdateNodeRoles(t.Context(), &curatorv1.UpdateNodeRolesRequest{Id: m.name, Add: []curatorv1.Role{curatorv1.Role_ROLE_KUBERNETES_WORKER}}))
		m.awaitText("inputs", `"roles":["kubernetes-worker"]`)
		m.decommission()
		m.awaitText("inputs", `"state":"DECOMMISSION_REQUESTED"`)
		m.wantInputs("1", "while-down", "while-down")
		if file := m.read("state/node.json"); !strings.HasSuffix(m.read("inputs"), file) {
			t.Errorf("node.json has %s, and the hook was given %s", file, m.read("inputs"))
		}
	})

	c.run("changes during a run cost one more, and heartbeats go on", func(_ *testing.T, m *machine) {
		m.hook("changed", recordInput+`case $input in *'"UP"'*) await go; esac`)
		m.cfg.Labels = map[string]string{"step": "1"}
		m.boot()
		m.awaitText("inputs", `"UP"`)
		for _, step := range []string{"2", "3", "4"} {
			m.label("step", step)
			m.awaitText("state/node.json", `"step":"`+step)
		}
		m.awaitCalls("Heartbeat", 3)
		m.write("go", "", 0o600)
		m.awaitApplied("4")
		m.wantInputs("1", "4")
	})

	c.run("a failure is logged and tried again", func(_ *testing.T, m *machine) {
		m.hook("changed", "[ -e fixed ] || { echo no such unit; exit 7; }\n"+recordInput)
		m.cfg.Labels = map[string]string{"step": "1"}
		m.boot()
		m.awaitLog("hook changed: exit status 7: no such unit")
		m.write("fixed", "", 0o600)
		m.awaitApplied("1")
	})

	c.run("a change that was half applied and then undone still counts", func(_ *testing.T, m *machine) {
		m.hook("changed", recordInput+`case $input in *'"step":"2"'*) await never; esac`)
		m.cfg.Labels = map[string]string{"step": "1"}
		r := m.boot()
		m.awaitApplied("1")
		m.label("step", "2")
		m.awaitText("inputs", `"step":"2"`)
		r.stop()
		m.label("step", "1")
		m.boot()
		m.awaitApplied("1")
		m.wantInputs("1", "2", "1")
	})

	c.run("is stopped at its time limit", func(_ *testing.T, m *machine) {
		m.cfg.HookTimeout = 100 * time.Millisecond
		m.hook("changed", "await never")
		m.boot()
		m.awaitLog("time limit of 100ms")
	})

	c.run("its process group ends with it", func(_ *testing.T, m *machine) {
		m.hook("changed", "[ -e pid ] && exit; sleep 120 & echo $! >pid")
		m.boot()
		m.awaitText("pid", "\n")
		m.until("the hook's child to end", func() bool { return m.gone() })
	})

	c.run("a daemon that it starts neither delays nor dies of later hooks", func(t *testing.T, m *machine) {
		m.hook("changed", recordInput+`[ -e pid ] && exit
			setsid sh -c 'echo $$ >pid; for i in $(seq 1200); do [ -e pid ] && sleep 0.1; done' >/dev/null 2>&1 &
			await pid`)
		m.boot()
		m.awaitText("pid", "\n")
		m.label("step", "2")
		m.awaitApplied("2")
		if m.gone() {
			t.Error("the daemon was killed")
		}
	})

	c.run("ends before the clean-up starts, and cannot keep it from starting", func(t *testing.T, m *machine) {
		m.hook("changed", `echo "changed $(grep -o 'DECOMMISSIONING')" >>order; await go; echo end >>order; exit 1`)
		m.hook("decommission", "echo wipe >>order")
		r := m.boot()
		m.awaitText("order", "changed")
		m.decommission()
		m.awaitText("state/node.json", `"DECOMMISSIONING"`)
		m.awaitCalls("Heartbeat", 3)
		m.write("go", "", 0o600)
		r.succeeds()
		if got, want := m.read("order"), "changed \nend\nchanged DECOMMISSIONING\nend\nwipe\n"; got != want {
			t.Errorf("the hooks ran as %q, want %q", got, want)
		}
	})
}
