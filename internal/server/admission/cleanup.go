package admission

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/hardware"
	"github.com/nodecurator/nodecurator/internal/node"
)

// beginsCleanup is true before every run of the clean-up, also when the record does not change.
func (w Write) beginsCleanup() bool {
	begun := func(n *node.Node) bool { return n != nil && n.Decommission.GetBegun() }
	return w.Action == BeginCleanup || w.enters(node.Decommissioning) || begun(w.After) && !begun(w.Before) && w.Before.State != node.Decommissioning
}

// rotatesKey reports whether an agent takes the identity for itself, and shuts out any other machine that has it.
func (w Write) rotatesKey() bool {
	return w.Caller.Kind == Node && w.Before.Fingerprint() != w.After.Fingerprint()
}

func ownAgentBeginsCleanup(w Write) error {
	if w.beginsCleanup() && (w.Action != BeginCleanup || w.Caller.Kind != Node) {
		return fault.New(fault.Denied, "only a node's own agent can begin its clean-up")
	}
	return nil
}

// boundHardwareOnly keeps a copy of a node's disk from acting as the node. An older agent says nothing of its
// hardware, so it is refused only what cannot be undone.
func boundHardwareOnly(w Write) error {
	c := w.Caller
	checked := c.Kind == Node && w.Action != ReportHardware && (c.Hardware != nil || w.beginsCleanup() || w.rotatesKey())
	if checked && !w.Before.RunsOn(c.Hardware, c.RunID) {
		return fault.New(fault.OtherHardware, "%[1]s is bound to a machine with %[2]s, and this one has %[3]s; "+
			"if it is that node now, run curatorctl node accept-hardware %[1]s", w.Before.Name, hardware.Describe(w.Before.Hardware), hardware.Describe(c.Hardware))
	}
	return nil
}

// oneAgentOnly is the last check before a machine is wiped. It finds the copies that hardware does not give away.
func oneAgentOnly(w Write) error {
	switch {
	case !w.beginsCleanup() && !w.rotatesKey():
	case w.Heartbeats == nil || w.Heartbeats.HasConflictingAgent(w.Before.Id, w.Caller.RunID):
		return fault.New(fault.WrongState, "another machine, or this one before it restarted, was heard as %s just now; "+
			"this waits until only one is", w.Before.Name)
	case !w.Heartbeats.HasListened(w.Before.Id, w.Caller.RunID):
		return fault.New(fault.WrongState, "the leader is still listening for another machine that runs as %s; "+
			"this waits for at least one heartbeat time-out", w.Before.Name)
	}
	return nil
}

// deadMachinesOnly keeps a slip of the hand from declaring a machine destroyed that is at work, and that nobody has
// asked to decommission.
func deadMachinesOnly(w Write) error {
	if !w.edits() || w.Before.State != node.Up || w.Before.Key == nil || w.After.Decommission.GetCleanup() != node.CleanupAttested {
		return nil
	}
	if w.Heartbeats == nil || w.Heartbeats.IsHealthy(w.Before.Id) || !w.Heartbeats.HasListened(w.Before.Id, 0) {
		return fault.New(fault.WrongState, "%[1]s is UP, and its heartbeats have not timed out; if the machine is destroyed, wait for that, "+
			"or first run curatorctl node decommission %[1]s", w.Before.Name)
	}
	return nil
}
