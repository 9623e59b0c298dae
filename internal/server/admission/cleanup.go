package admission

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

// oneAgentBeforeCleanup is the last check before a machine is wiped. It is made before every run of the clean-up,
// also when the record does not change.
func oneAgentBeforeCleanup(w Write) error {
	if w.Action != BeginCleanup && !w.enters(node.Decommissioning) {
		return nil
	}
	switch {
	case w.Action != BeginCleanup || w.Caller.Kind != Node:
		return fault.New(fault.Denied, "only a node's own agent can begin its clean-up")
	case w.Heartbeats == nil || w.Heartbeats.HasConflictingAgent(w.Before.Id, w.Caller.RunID):
		return fault.New(fault.WrongState, "another machine, or this one before it restarted, was heard as %s just now; "+
			"the clean-up waits until only one is", w.Before.Name)
	}
	return nil
}
