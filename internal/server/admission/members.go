package admission

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

// hasMemberRole reports whether n is a member or is to become one.
func hasMemberRole(n *node.Node) bool { return n != nil && n.HasRole(node.ConsensusMember) }

func (w Write) removesMember() bool { return hasMemberRole(w.Before) && !hasMemberRole(w.After) }

// adminForMembers keeps operators from changing who the members are, since a member can make itself an admin.
func adminForMembers(w Write) error {
	switch {
	case w.Action == AddMember, w.Action != Enrol && !hasMemberRole(w.Before) && hasMemberRole(w.After):
		return w.Caller.RequireAdmin("add a member")
	case w.Action == Approve && hasMemberRole(w.Before):
		return w.Caller.RequireAdmin("approve a member")
	case w.Action == Replace && hasMemberRole(w.Before):
		return w.Caller.RequireAdmin("replace a member")
	case w.removesMember():
		return w.Caller.RequireAdmin("remove a member")
	}
	return nil
}

// CheckMember says what adminForMembers will say of the actions that only an admin may take on a member.
func (c Caller) CheckMember(actions UserActions, n *node.Node) error {
	if forAdmins := actions & (MayApprove | MayReplace | MayDelete); forAdmins != 0 && hasMemberRole(n) {
		return c.RequireAdmin(forAdmins.String() + " a member")
	}
	return nil
}

// QuorumUnchecked refuses to remove a member until the write is made again with [Request.QuorumChecked].
type QuorumUnchecked struct{ NodeID string }

func (e *QuorumUnchecked) Error() string {
	return "the member " + e.NodeID + " cannot be removed before the quorum is checked"
}

func quorumBeforeRemoval(w Write) error {
	if w.removesMember() && !w.QuorumChecked {
		return &QuorumUnchecked{NodeID: w.Before.Id}
	}
	return nil
}

// memberSupportsLevel keeps out a curatord that would get a vote and then refuse the data.
func memberSupportsLevel(w Write) error {
	joins := hasMemberRole(w.After) && (w.Action == Enrol || w.enters(node.Up))
	if joins && w.After.FeatureLevel() < w.Fleet.FeatureLevel() {
		return fault.New(fault.MemberTooOld, "the cluster uses feature level %d, and the curatord of %s is too old for that; run a newer curatord",
			w.Fleet.FeatureLevel(), w.After.Name)
	}
	return nil
}
