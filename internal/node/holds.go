package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	maxHolds         = 16
	maxReleasedHolds = 32
	maxReasonBytes   = 1 << 10

	restoredHold = nodeview.RestoredHold
	clonedHold   = nodeview.ClonedHold
	budgetHold   = nodeview.BudgetHold

	// untyped is the source of a hold that a curatord of the first feature level wrote.
	untyped = storagev1.Source_SOURCE_UNSPECIFIED
)

// Hold places a hold for the user called by, or changes its reason and its owner. The hold is then that user's.
func (n *Node) Hold(name, reason, owner, by string) error {
	if err := cmp.Or(validateHoldName(name), validateHoldOwner("hold.owner", owner)); err != nil {
		return err
	}
	if len(reason) > maxReasonBytes {
		return fault.Field("hold.reason", "the reason has %d bytes; the limit is %d", len(reason), maxReasonBytes)
	}
	if n.State == Decommissioning || n.State == Decommissioned && !n.forcedAndWaiting() {
		return n.wrongState("held", "a hold only keeps a decommission from starting")
	}
	old := n.hold(name)
	switch {
	case name == budgetHold && n.budgetHold() != nil:
		return fault.Field("hold", "the cluster keeps the hold %q on %s, and will release it; choose another name", name, n.Name)
	case old == nil && len(n.Holds) >= maxHolds:
		return fault.New(fault.Limit, "%s has %d holds, which is the limit; release one first", n.Name, maxHolds)
	case old != nil && old.Value == reason && holdOwner(old) == owner && (placedByCluster(old) || holdPlacer(old) == by):
	case old != nil && placedByCluster(old):
		// A new reason does not settle the doubt for which the cluster placed it.
		n.setHold(&Pair{Key: name, Value: reason, Source: byCluster, Owner: owner})
	default:
		n.setHold(&Pair{Key: name, Value: reason, Source: ByOperator, Owner: owner, PlacedBy: by})
	}
	return nil
}

// placeSystemHold stops a decommission that an operator must confirm. System holds are exempt from maxHolds.
func (n *Node) placeSystemHold(name, reason string) {
	n.setHold(&Pair{Key: name, Value: reason + "; release the hold to go on", Source: byCluster})
}

func (n *Node) dropSystemHold(name string) {
	if hold := n.hold(name); hold != nil && placedByCluster(hold) {
		n.Holds = drop(n.Holds, name)
	}
}

func (n *Node) setHold(hold *Pair) {
	n.Holds = set(n.Holds, hold)
	if d := n.Decommission; d != nil {
		d.ReleasedHolds = slices.DeleteFunc(d.ReleasedHolds, func(r *storagev1.Node_ReleasedHold) bool { return r.Name == hold.Key })
	}
}

// Release lifts a hold, if the node has it, for the user called by. A controller gives its own name as owner.
func (n *Node) Release(name, by, owner string) error {
	if err := cmp.Or(validateHoldName(name), validateHoldOwner("owner", owner)); err != nil {
		return err
	}
	if name == clonedHold {
		// If both machines still run, the leader flags the node again, and so asks again.
		n.Cloned = false
	}
	if name == budgetHold && n.budgetHold() != nil && n.Turn() != nil {
		n.overrideTurn(by)
	} else {
		n.release(name, by, owner)
	}
	return nil
}

func (n *Node) release(name, by, owner string) {
	hold, d := n.hold(name), n.Decommission
	if hold == nil {
		return
	}
	n.Holds = drop(n.Holds, name)
	switch {
	case d == nil:
	case len(d.ReleasedHolds) >= maxReleasedHolds:
		d.ReleasedHoldsComplete = false
	default:
		released := &storagev1.Node_ReleasedHold{Name: name, Owner: holdOwner(hold), ReleasedBy: by, ByOwner: owner != "" && owner == holdOwner(hold)}
		// An older leader may have placed the hold again without taking it off the list.
		i, listed := slices.BinarySearchFunc(d.ReleasedHolds, name, func(r *storagev1.Node_ReleasedHold, name string) int { return strings.Compare(r.Name, name) })
		if listed {
			d.ReleasedHolds[i] = released
		} else {
			d.ReleasedHolds = slices.Insert(d.ReleasedHolds, i, released)
		}
	}
}

func (n *Node) listsAllReleasedHolds() bool {
	return n.Decommission.GetReleasedHoldsComplete() && n.Decommission.GetListedVersion() == n.Version
}

// hold returns the hold of that name, or nil.
func (n *Node) hold(name string) *Pair {
	if i, found := find(n.Holds, name); found {
		return n.Holds[i]
	}
	return nil
}

// holdOwner ignores an owner that an older leader carried over to a hold that it rewrote.
func holdOwner(hold *Pair) string {
	if hold.Source == untyped {
		return ""
	}
	return hold.Owner
}

// holdPlacer returns the user who placed a hold, or "" if the cluster did or that is not known.
func holdPlacer(hold *Pair) string {
	if hold.GetSource() != ByOperator {
		return ""
	}
	return hold.PlacedBy
}

// PlacedHold is a hold, with where it came from.
type PlacedHold struct {
	Name, Reason, Owner string
	// By is the user who placed it, if that is known.
	By        string
	ByCluster bool
}

// LastingHolds returns the holds that outlast a wait for the budgets. The cluster's hold "budget" is none of them, but
// a user's that it has displaced is.
func (n *Node) LastingHolds() (holds []PlacedHold) {
	for _, h := range n.Holds {
		if h == n.budgetHold() {
			h = n.Turn().GetDisplacedHold()
		}
		if h != nil {
			holds = append(holds, PlacedHold{Name: h.Key, Reason: h.Value, Owner: holdOwner(h), By: holdPlacer(h), ByCluster: placedByCluster(h)})
		}
	}
	return holds
}

func placedByCluster(hold *Pair) bool {
	return hold.Source == byCluster || hold.Source == untyped && (hold.Key == restoredHold || hold.Key == clonedHold)
}

func validateHoldName(name string) error {
	if labels.ValidateKey(name) != nil {
		return fault.Field("hold", "hold name %.70q is not valid; %s", name, keyGrammar)
	}
	return nil
}

func validateHoldOwner(field, owner string) error {
	if len(owner) > maxNameLength || strings.ContainsFunc(owner, unicode.IsControl) {
		return fault.Field(field, "a hold's owner must have at most %d bytes and no control characters", maxNameLength)
	}
	return nil
}

func (n *Node) checkNoHolds() error { return n.refuseFor(n.Holds) }

// checkOnlyBudgetHolds is for a change that admission weighs against the budgets by itself.
func (n *Node) checkOnlyBudgetHolds() error {
	if n.budgetHold() == nil || n.Turn().GetDisplacedHold() != nil {
		return n.checkNoHolds()
	}
	return n.refuseFor(drop(slices.Clone(n.Holds), budgetHold))
}

func (n *Node) refuseFor(holds []*Pair) error {
	if len(holds) == 0 {
		return nil
	}
	held := make([]string, len(holds))
	for i, h := range holds {
		held[i] = fmt.Sprintf("%q", h.Key)
		if h.Value != "" {
			held[i] += fmt.Sprintf(" (%.100q)", h.Value)
		}
	}
	return fault.New(fault.Held, "%[1]s is waiting on hold %[2]s; when that is safe, run curatorctl node release %[1]s HOLD",
		n.Name, strings.Join(held, ", "))
}
