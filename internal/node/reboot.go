package node

import (
	"bytes"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	// defaultRebootTime keeps a machine that never comes back from staying out of the alerts.
	defaultRebootTime = time.Hour
	maxBootIDBytes    = 64
)

// Rebooting reports whether the node's maintenance is a reboot, in any phase.
func (n *Node) Rebooting() bool { return n.Maintenance.GetReboot() != nil }

// RebootBegun reports whether the agent has been approved to reboot the machine.
func (n *Node) RebootBegun() bool { return len(n.Maintenance.GetReboot().GetBootId()) > 0 }

// GoingDown reports whether the reboot has begun, no hook has failed since, and no later boot has been reported.
func (n *Node) GoingDown() bool {
	r := n.Maintenance.GetReboot()
	return n.RebootBegun() && r.LastError == "" && bytes.Equal(r.BootId, n.Status.GetBootId())
}

func (n *Node) requestReboot() error {
	switch {
	case n.HasRole(ConsensusMember):
		return fault.New(fault.WrongState, "%s is a member, which has no reboot hook; reboot the node of the agent on its machine", n.Name)
	case !n.Status.GetRebootHook() || n.Key == nil:
		return fault.New(fault.WrongState, "%s has no reboot hook; add one to its agent's hooks, and restart the agent", n.Name)
	case len(n.Status.BootId) == 0:
		return fault.New(fault.WrongState, "%s reports no boot id, so nothing would show that it has rebooted; give its agent the machine's /proc with --host-root", n.Name)
	}
	n.Maintenance.Reboot, n.Maintenance.Duration, n.RebootTime = &storagev1.Node_Reboot{}, int64(defaultRebootTime), 0
	return nil
}

// isReboot reports whether the reboot that was requested at that time stands.
func (n *Node) isReboot(requested time.Time) bool {
	return n.Rebooting() && requested.Equal(time.Unix(0, n.Maintenance.RequestTime))
}

// BeginReboot is the state machine's part of approving a reboot. It approves the end of one boot only.
func (n *Node) BeginReboot(requested time.Time, boot []byte) error {
	if err := validateBootID(boot); err != nil {
		return err
	}
	switch {
	case !n.isReboot(requested) || n.MaintenancePhase() != InMaintenance:
		return fault.New(fault.WrongState, "%s has no such reboot that is ACTIVE", n.Name)
	case n.RebootBegun() && !bytes.Equal(boot, n.Maintenance.Reboot.BootId):
		return fault.New(fault.WrongState, "%s has rebooted for this request already", n.Name)
	case n.budgetHold() != nil:
		return n.refuseFor([]*Pair{n.budgetHold()})
	}
	n.Maintenance.Reboot.BootId, n.Maintenance.Reboot.LastError = boot, ""
	return nil
}

// FailReboot shows on the node what keeps its reboot from finishing.
func (n *Node) FailReboot(requested time.Time, message string) {
	if n.isReboot(requested) {
		n.Maintenance.Reboot.LastError = clipReason(message)
	}
}

// FinishReboot ends the maintenance of a machine that is ready in a new boot.
func (n *Node) FinishReboot(requested time.Time, boot []byte, now time.Time) error {
	if err := validateBootID(boot); err != nil || !n.isReboot(requested) {
		return err
	}
	switch {
	case !n.RebootBegun() || bytes.Equal(boot, n.Maintenance.Reboot.BootId):
		return fault.New(fault.WrongState, "%s has not rebooted yet", n.Name)
	case n.Cloned:
		return fault.New(fault.WrongState, "two machines hold the identity of %s, so the new boot may be the copy's; stop the agent on the copy", n.Name)
	}
	n.EndMaintenance()
	n.RebootTime = now.UnixNano()
	return nil
}

func validateBootID(boot []byte) error {
	if len(boot) == 0 || len(boot) > maxBootIDBytes {
		return fault.Field("boot_id", "a boot id has from 1 to %d bytes", maxBootIDBytes)
	}
	return nil
}
