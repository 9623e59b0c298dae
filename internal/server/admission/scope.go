package admission

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nodecurator/nodecurator/internal/node"
)

// withinScope judges a restricted user's write by what it does to the record, so that no action can do the work of
// another. A write that changes nothing needs the action and the node too.
func withinScope(w Write) error {
	c := w.Caller
	if !c.Restricted() {
		return nil
	}
	if err := c.CheckActions(w.Needs); err != nil {
		return err
	}
	if w.Before != nil {
		if err := c.CheckNode(w.Needs, w.Before); err != nil {
			return err
		}
	}
	if w.After != nil && !w.After.Matches(c.Scope.selector) {
		return w.refuse("the node would not match the selector afterwards")
	}
	if err := w.checkHolds(); err != nil {
		return err
	}
	if w.After == nil {
		return w.checkDeletion()
	}
	return cmp.Or(w.checkFields(), w.checkTakeOver(), w.checkWipeTarget())
}

func (w Write) refuse(format string, args ...any) error {
	return w.Caller.refuse(w.Needs, cmp.Or(w.Before, w.After).Name, fmt.Sprintf(format, args...))
}

// require refuses a write whose effect needs a further action.
func (w Write) require(action UserActions, effect string) error {
	if !w.Caller.Allows(action) {
		return w.Caller.refuse(action, w.Before.Name, "it is needed to "+effect)
	}
	return nil
}

// changedBy has, for each field of a node, the actions that may change it. A field that is missing here is refused.
var changedBy = map[protoreflect.Name]UserActions{
	"name":        MayImport,
	"instance":    MayImport,
	"labels":      MayLabel | MayImport | MayApprove, // a rejection takes back what the enrolment brought
	"annotations": MayAnnotate | MayImport,
	"capacity":    MayCapacity | MayImport,
	"state":       MayApprove | MayDecommission,
	"member":      MayApprove,

	"roles":        MayRole | MayApprove | MayDecommission,
	"ticket_roles": MayRole | MayApprove | MayDecommission,

	// checkHolds and withoutHoldReports narrow these.
	"holds":        MayHold | MayMaintain | MayDecommission,
	"maintenance":  MayMaintain | MayDecommission,
	"decommission": MayDecommission,
	"reboot_time":  MayMaintain,

	"clusternet":             MayReplace | MayDecommission,
	"key_rotation_requested": MayReplace | MayDecommission,
	"replacement_ticket":     MayReplace | MayDecommission,
	"cloned":                 MayReplace | MayDecommission,
	"rollback_id":            MayReplace | MayDecommission,

	"key":              MayApprove | MayReplace | MayDecommission,
	"hardware":         MayApprove | MayReplace | MayDecommission,
	"other_hardware":   MayApprove | MayReplace | MayDecommission,
	"hardware_boot":    MayApprove | MayReplace | MayDecommission,
	"displaced_status": MayApprove | MayReplace | MayDecommission,

	// Only the store, a restore and the node's agent change these.
	"id": 0, "create_time": 0, "version": 0, "restored_version": 0, "status": 0, "facts_time": 0,
}

func (w Write) checkFields() error {
	before, after := w.Before, w.After
	if before == nil {
		if w.Needs != MayImport {
			return w.refuse("only an import makes a record")
		}
		before = &node.Node{}
		before.Id, before.CreateTime, before.State = after.Id, after.CreateTime, node.Expected
	}
	if w.Needs == MayHold {
		before, after = withoutHoldReports(before), withoutHoldReports(after)
	}
	old, next := before.ProtoReflect(), after.ProtoReflect()
	fields := old.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		if changedBy[f.Name()]&w.Needs == 0 && (old.Has(f) != next.Has(f) || old.Has(f) && !old.Get(f).Equal(next.Get(f))) {
			return w.refuse("it would change the node's field %s", f.Name())
		}
	}
	return nil
}

// withoutHoldReports returns a copy without what a decommission and a maintenance note about holds.
func withoutHoldReports(n *node.Node) *node.Node {
	n = n.Clone()
	if d := n.Decommission; d != nil {
		d.ReleasedHolds, d.ReleasedHoldsComplete = nil, false
	}
	if m := n.Maintenance; m != nil {
		m.Drains = nil
	}
	return n
}

// checkDeletion lets an import and a rejection remove the kind of record that they deal with.
func (w Write) checkDeletion() error {
	deletedBy := MayDelete
	switch w.Before.State {
	case node.Expected:
		deletedBy |= MayImport
	case node.Pending, node.Standby:
		deletedBy |= MayApprove
	default:
	}
	if w.Needs&deletedBy == 0 {
		return w.refuse("it would delete the node")
	}
	return nil
}

// checkTakeOver keeps an import from overwriting what someone else has set, unless the user could do that directly.
func (w Write) checkTakeOver() (err error) {
	if w.Needs != MayImport || w.Before == nil {
		return nil
	}
	check := func(action UserActions, kind string, before, after []*node.Pair) {
		node.DiffPairs(before, after, func(old, _ *node.Pair) {
			if err == nil && old != nil && old.Source != node.ByInventory {
				err = w.require(action, fmt.Sprintf("take over the %s %s, which no inventory set", kind, old.Key))
			}
		})
	}
	check(MayLabel, "label", w.Before.Labels, w.After.Labels)
	check(MayAnnotate, "annotation", w.Before.Annotations, w.After.Annotations)
	check(MayCapacity, "capacity", w.Before.Capacity, w.After.Capacity)
	return err
}

// checkWipeTarget treats pointing a decommission at another machine as a decommission.
func (w Write) checkWipeTarget() error {
	if w.Before != nil && w.Before.AwaitsCleanup() && !proto.Equal(w.Before.Hardware, w.After.Hardware) {
		return w.require(MayDecommission, "accept hardware that a pending decommission would then wipe")
	}
	return nil
}

func (c Caller) owns(h node.PlacedHold) bool {
	return !h.ByCluster && (h.By == c.Name || slices.Contains(c.Scope.ownHolds, h.Name))
}

// checkHolds keeps everyone else's holds as they are, whatever the write is for. A report that a hold's drain is done
// lets a maintenance go on, so it counts as a change of that hold.
func (w Write) checkHolds() error {
	var before, after []node.PlacedHold
	if w.Before != nil {
		before = w.Before.LastingHolds()
	}
	if w.After != nil {
		after = w.After.LastingHolds()
	}
	for _, h := range before {
		if !w.Caller.owns(h) && (!slices.Contains(after, h) || w.reportsDrain(h.Name)) {
			return w.refuse("it would change or drop the hold %q, %s", h.Name, whoseHold(h))
		}
	}
	for _, h := range after {
		if !slices.Contains(before, h) && (w.Needs != MayHold || !w.Caller.owns(h)) {
			return w.refuse("it would place the hold %q", h.Name)
		}
	}
	if w.Needs == MayHold && w.edits() && w.Before.WaitReason() != w.After.WaitReason() {
		return w.refuse("only an admin may release the cluster's hold budget")
	}
	return nil
}

func (w Write) reportsDrain(hold string) bool {
	report := w.After.Drain(hold)
	return report != nil && !proto.Equal(report, w.Before.Drain(hold))
}

func whoseHold(h node.PlacedHold) string {
	switch {
	case h.ByCluster:
		return "which the cluster placed; ask an operator without a scope"
	case h.By == "":
		return "whose user is not on record; ask an operator without a scope, or an admin for user update --own-hold " + h.Name
	}
	return "which is " + h.By + "'s"
}
