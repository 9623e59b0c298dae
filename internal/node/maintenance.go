package node

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Phase is how far a maintenance has come.
type Phase = storagev1.MaintenancePhase

// The phases, in order. InMaintenance is called ACTIVE outside.
const (
	Waiting       = storagev1.MaintenancePhase_MAINTENANCE_PHASE_WAITING
	Draining      = storagev1.MaintenancePhase_MAINTENANCE_PHASE_DRAINING
	InMaintenance = storagev1.MaintenancePhase_MAINTENANCE_PHASE_ACTIVE
)

// PhaseName returns the name that users know, such as "ACTIVE", or "" for no maintenance.
func PhaseName(p Phase) string {
	if p == storagev1.MaintenancePhase_MAINTENANCE_PHASE_UNSPECIFIED {
		return ""
	}
	return strings.TrimPrefix(p.String(), "MAINTENANCE_PHASE_")
}

// MaintenancePhase is below [Waiting] for a node that has no maintenance.
func (n *Node) MaintenancePhase() Phase { return n.Maintenance.GetPhase() }

// MaintenanceRequest is what an operator asks for.
type MaintenanceRequest struct {
	By, Reason string
	// For is 0 if it is not given.
	For    time.Duration
	Reboot bool
}

// StartMaintenance puts the node in the queue for a maintenance, or changes the reason and the duration of the one it has.
func (n *Node) StartMaintenance(r MaintenanceRequest, now time.Time) error {
	if len(r.Reason) > maxReasonBytes {
		return fault.Field("reason", "the reason has %d bytes; the limit is %d", len(r.Reason), maxReasonBytes)
	}
	switch {
	case n.Maintenance != nil && n.Rebooting() && !r.Reboot:
		return fault.New(fault.WrongState, "%[1]s has a reboot under way; wait for it, or first run curatorctl node reboot %[1]s --cancel", n.Name)
	case n.Maintenance != nil && !n.Rebooting() && r.Reboot:
		return fault.New(fault.WrongState, "%[1]s is in maintenance, which a reboot would end; reboot it by hand, or first run curatorctl node maintenance end %[1]s", n.Name)
	case n.Maintenance != nil:
	case n.State != Up:
		return n.wrongState("taken out for maintenance", "only an UP node can be")
	default:
		n.Maintenance = &storagev1.Node_Maintenance{Phase: Waiting, RequestedBy: r.By, RequestTime: now.UnixNano()}
		n.JoinQueue()
		if r.Reboot {
			if err := n.requestReboot(); err != nil {
				return err
			}
		}
	}
	m := n.Maintenance
	m.Reason, m.Duration = cmp.Or(r.Reason, m.Reason), cmp.Or(int64(r.For), m.Duration)
	n.MarkOverdue(now)
	return nil
}

// EndMaintenance puts the node back in service, if it was out for maintenance or waited for that.
func (n *Node) EndMaintenance() {
	if n.Maintenance != nil && n.Decommission == nil {
		n.leaveQueue()
		if strings.HasPrefix(n.hold(restoredHold).GetValue(), restoredMaintenance) {
			n.dropSystemHold(restoredHold)
		}
	}
	n.Maintenance = nil
}

// checkMaintenanceAtRest keeps two requests from waiting under one hold.
func (n *Node) checkMaintenanceAtRest() error {
	if n.Maintenance != nil && (n.Queued() || n.Rebooting()) {
		return fault.New(fault.WrongState, "%[1]s is on its way into maintenance, or rebooting; wait for that, or first run curatorctl node maintenance end %[1]s", n.Name)
	}
	return nil
}

// DueTime returns when the maintenance is meant to be over, or the zero time.
func (n *Node) DueTime() time.Time {
	if m := n.Maintenance; m.GetStartTime() != 0 && m.Duration != 0 {
		return time.Unix(0, m.StartTime+m.Duration)
	}
	return time.Time{}
}

// Overdue reports whether the maintenance has outlasted its duration.
func (n *Node) Overdue(now time.Time) bool { return !n.DueTime().IsZero() && now.After(n.DueTime()) }

// MarkOverdue stores what [Node.Overdue] says, so that watchers hear of it.
func (n *Node) MarkOverdue(now time.Time) {
	if n.Maintenance != nil {
		n.Maintenance.Overdue = n.Overdue(now)
	}
}

// kubernetesReason is how curator-kube signs a hold. A hold that an older release wrote has only that, and no owner.
var kubernetesReason = regexp.MustCompile(`^Kubernetes [0-9a-f]{8}: `)

// needsDrain reports whether a hold is a controller's, which has work on the node.
func needsDrain(hold *Pair) bool {
	return holdOwner(hold) != "" || kubernetesReason.MatchString(hold.Value)
}

// Drained reports whether every controller that holds the node has done its part of the maintenance.
func (n *Node) Drained() bool {
	return !slices.ContainsFunc(n.Holds, func(hold *Pair) bool { return needsDrain(hold) && !n.Drain(hold.Key).GetDone() })
}

// Drain returns the last report for a hold, or nil.
func (n *Node) Drain(hold string) *storagev1.Node_Drain {
	for _, d := range n.Maintenance.GetDrains() {
		if d.Hold == hold {
			return d
		}
	}
	return nil
}

// ReportDrain records how far the owner of a hold has come.
func (n *Node) ReportDrain(name string, done bool, progress string) error {
	if err := validateHoldName(name); err != nil {
		return err
	}
	switch hold := n.hold(name); {
	case len(progress) > maxReasonBytes:
		return fault.Field("progress", "the progress has %d bytes; the limit is %d", len(progress), maxReasonBytes)
	case n.MaintenancePhase() <= Waiting:
		return fault.New(fault.WrongState, "%s is still in service, so there is no drain to report on; wait until its maintenance is DRAINING", n.Name)
	case hold == nil || !needsDrain(hold):
		return fault.New(fault.WrongState, "%[1]s has no hold %[2]q with an owner, so its maintenance does not wait for that; see curatorctl node describe %[1]s", n.Name, name)
	}
	m := n.Maintenance
	m.Drains = slices.DeleteFunc(m.Drains, func(d *storagev1.Node_Drain) bool { return d.Hold == name || n.hold(d.Hold) == nil })
	m.Drains = append(m.Drains, &storagev1.Node_Drain{Hold: name, Done: done, Progress: progress})
	slices.SortFunc(m.Drains, func(a, b *storagev1.Node_Drain) int { return strings.Compare(a.Hold, b.Hold) })
	return nil
}

func (n *Node) maintenanceProto() *curatorv1.Maintenance {
	m := n.Maintenance
	if m == nil {
		return nil
	}
	out := &curatorv1.Maintenance{
		Phase: curatorv1.MaintenancePhase(m.Phase), Reason: m.Reason, RequestedBy: m.RequestedBy, Overdue: m.Overdue,
		RequestTime: Timestamp(m.RequestTime), StartTime: Timestamp(m.StartTime), ActiveTime: Timestamp(m.ActiveTime),
	}
	if m.Duration != 0 {
		out.Duration = durationpb.New(time.Duration(m.Duration))
	}
	if due := n.DueTime(); !due.IsZero() {
		out.DueTime = Timestamp(due.UnixNano())
	}
	for _, hold := range n.Holds {
		if d := n.Drain(hold.Key); d != nil {
			out.Drains = append(out.Drains, &curatorv1.Maintenance_Drain{Hold: hold.Key, Done: d.Done, Progress: d.Progress})
		} else if needsDrain(hold) {
			out.Drains = append(out.Drains, &curatorv1.Maintenance_Drain{Hold: hold.Key, Progress: hold.Value})
		}
	}
	if r := m.Reboot; r != nil {
		out.Reboot = &curatorv1.Maintenance_Reboot{BootId: r.BootId, LastError: r.LastError}
	}
	return out
}
