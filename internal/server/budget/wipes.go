package budget

import (
	"fmt"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Wipe is a clean-up, or a forced change, that counts against max-wipes.
type Wipe = storagev1.Wipe

// wipeID is the same for a forced decommission and the clean-up that may follow it, so that the two count once.
func wipeID(n *node.Node) string { return fmt.Sprintf("%s.%d", n.Id, n.Decommission.GetRequestTime()) }

// Forces reports whether a write takes a machine out of service without waiting for a turn: by a forced decommission, a
// forced deletion or a replacement. Members are left out, since a dead one must always be removable.
func Forces(before, after *node.Node) bool {
	if before == nil || before.State != node.Up && before.State != node.Requested || before.Key == nil || before.HasRole(node.ConsensusMember) {
		return false
	}
	return after == nil || after.Key == nil || after.State == node.Decommissioned
}

// Begins reports whether a write is the first approval of a clean-up.
func Begins(before, after *node.Node) bool {
	return before != nil && after != nil && before.WipePending() && after.Decommission.GetBegun()
}

// WipeOf returns what a write adds to the wipes, or nil.
func (p *Policy) WipeOf(before, after *node.Node, now time.Time) *Wipe {
	if !Forces(before, after) && !Begins(before, after) {
		return nil
	}
	w := &Wipe{Id: fmt.Sprintf("%s.v%d", before.Id, before.Version), NodeId: before.Id, NodeName: before.Name, Time: now.UnixNano()}
	if after != nil && after.Decommission != nil {
		w.Id = wipeID(after)
	}
	for _, b := range p.matching(before) {
		if b.MaxWipes != nil {
			w.Budgets, w.ExpireTime = append(w.Budgets, b.Name), max(w.ExpireTime, w.Time+b.Window)
		}
	}
	if len(w.Budgets) == 0 {
		return nil
	}
	return w
}

// Refund returns the id of the wipe that a write takes back, as the cancel of a forced decommission does, or "".
func Refund(before, after *node.Node) string {
	if before != nil && after != nil && before.State == node.Decommissioned && before.WipePending() && after.State == node.Up {
		return wipeID(before)
	}
	return ""
}

// counts reports whether a wipe is within the budget's window.
func (b *Budget) counts(w *Wipe, now time.Time) bool {
	return b.MaxWipes != nil && now.UnixNano() < w.Time+b.Window && slices.Contains(w.Budgets, b.Name)
}

// Expired reports whether a wipe can be dropped.
func (p *Policy) Expired(w *Wipe, now time.Time) bool {
	return now.UnixNano() >= w.ExpireTime && !slices.ContainsFunc(p.Budgets, func(b *Budget) bool { return b.counts(w, now) })
}
