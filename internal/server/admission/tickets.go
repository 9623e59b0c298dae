package admission

import (
	"cmp"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Made reports whether the caller is the user who made a ticket. For one that an older leader made, the time must tell.
func (c Caller) Made(t *storagev1.Ticket) bool {
	if len(t.Makers) > 0 {
		return t.Makers[0].Name == c.Name && t.Makers[0].Since == c.Since
	}
	return t.CreatedBy == c.Name && t.CreateTime >= c.Since
}

// CheckTicketScope says whether a user's scope allows a change to a ticket. before or after is nil where there is none.
func (r *Request) CheckTicketScope(before, after *storagev1.Ticket) error {
	c := r.Caller
	switch {
	case !c.Restricted():
		return nil
	case r.Needs != MayTicket && cmp.Or(before, after).ReplacesNodeId != "":
		return nil // it comes and goes with a change to its node, which is judged
	case r.Needs != MayTicket:
		return c.refuse(MayTicket, "", "this call may not change tickets")
	case before != nil && !c.Made(before):
		return c.refuse(MayTicket, "", "the ticket was made by another user, "+before.CreatedBy)
	case after == nil:
		return nil
	}
	return c.checkCanMake(after)
}

// checkCanMake keeps a ticket from doing what the user could not do directly.
func (c Caller) checkCanMake(t *storagev1.Ticket) error {
	switch {
	case t.ReplacesNodeId != "":
		return c.CheckActions(MayReplace)
	case node.ForMember(t):
		return c.RequireAdmin("make a ticket for a member")
	case !c.Allows(MayTicket):
		return c.CheckActions(MayTicket)
	case len(t.Roles) > 0 && !c.Allows(MayRole):
		return c.refuse(MayRole, "", "it is needed for a ticket that gives roles")
	case t.AutoApprove && !c.Allows(MayApprove):
		return c.refuse(MayApprove, "", "it is needed for a ticket that approves its machines")
	case c.Restricted() && !c.Scope.selector.MatchesFunc(node.LabelSet(t.Labels).Label):
		return c.refuse(MayTicket, "", "the ticket's labels do not match the selector")
	}
	return nil
}

// UseTicket binds an enrolment by the rights of the user who made its ticket, who must be able to make it still. The
// zero Caller stands for rights that are not known, and binds nothing.
func (r *Request) UseTicket(t *storagev1.Ticket, maker Caller) error {
	r.TicketMaker = maker
	if maker.Kind != User {
		return nil
	}
	if err := maker.checkCanMake(t); err != nil {
		return fault.New(fault.BadTicket, "the ticket's maker may no longer make such a ticket, so ask for a new one: %v", err)
	}
	return nil
}

// withinTicketMakersScope keeps a scoped user's ticket from taking another team's record, and the machine's own labels
// from taking it out of the scope.
func withinTicketMakersScope(w Write) error {
	maker := w.TicketMaker
	if !maker.Restricted() {
		return nil
	}
	action := MayTicket
	if w.Before != nil && w.Before.ReplacementTicket != "" {
		action = MayReplace
	}
	for _, n := range []*node.Node{w.Before, w.After} {
		if n == nil {
			continue
		}
		if err := maker.CheckNode(action, n); err != nil {
			return fault.New(fault.BadTicket, "the ticket is only for nodes in its maker's scope, so check the machine's name and labels: %v", err)
		}
	}
	return nil
}
