package records

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Tickets let machines enrol.
var Tickets = store.Define(store.Table[*storagev1.Ticket]{
	Kind:         "ticket",
	Name:         (*storagev1.Ticket).GetId,
	Summary:      summarizeTicket,
	Level:        node.FirstLevel,
	Admit:        admitTicket,
	OnNodeChange: dropReplacementTicket,
})

func summarizeTicket(t *storagev1.Ticket) string {
	text := ""
	if Suspended(t) {
		text = "suspended, "
	}
	if t.ReplacesNodeId != "" {
		return text + "replacement"
	}
	text += fmt.Sprintf("used %d", t.Uses)
	if t.MaxUses != 0 {
		text += fmt.Sprintf(" of %d", t.MaxUses)
	}
	if t.AutoApprove {
		text += ", auto-approve"
	}
	for _, r := range t.Roles {
		text += ", " + node.RoleName(r)
	}
	return text
}

// admitTicket keeps tickets for members to admins, since a member can make itself an admin.
func admitTicket(request *admission.Request, before, after *storagev1.Ticket) error {
	switch caller := request.Caller; {
	case node.ForMember(after) && !node.ForMember(before):
		return caller.RequireAdmin("make a ticket for a member")
	case node.ForMember(after) && Suspended(before) && !Suspended(after):
		return caller.RequireAdmin("resume a ticket for a member")
	case node.ForMember(before) && after == nil && caller.Kind != admission.Cluster:
		return caller.RequireAdmin("revoke a ticket for a member")
	}
	return request.CheckTicketScope(before, after)
}

// dropReplacementTicket deletes a replacement ticket once its node no longer waits for it.
func dropReplacementTicket(tx *store.Tx, tickets *store.Table[*storagev1.Ticket], e store.NodeEdit) error {
	if e.Before == nil || e.Before.ReplacementTicket == "" || e.After != nil && e.After.ReplacementTicket == e.Before.ReplacementTicket {
		return nil
	}
	return tickets.Delete(tx, e.Before.ReplacementTicket)
}

// Live reports whether a ticket is neither expired nor used up.
func Live(t *storagev1.Ticket, now time.Time) bool {
	return now.UnixNano() < t.ExpireTime && (t.MaxUses == 0 || t.Uses < t.MaxUses)
}

// Suspended reports whether a restore has suspended a ticket.
func Suspended(t *storagev1.Ticket) bool { return len(t.GetSuspendedSecretHash()) > 0 }

// SuspendTickets suspends each ticket of a restored cluster that seems to have uses left, since they may have been
// spent after the backup. It returns the ids of all that are suspended, sorted.
func SuspendTickets(in *store.Snapshot, now time.Time) (ids []string, err error) {
	err = Tickets.Rewrite(in, func(t *storagev1.Ticket) {
		if t.Uses >= t.MaxUses || now.UnixNano() >= t.ExpireTime {
			return
		}
		if !Suspended(t) {
			t.SecretHash, t.SuspendedSecretHash = nil, t.SecretHash
		}
		ids = append(ids, t.Id)
	})
	slices.Sort(ids)
	return ids, err
}

// Resumed returns a ticket as it was before it was suspended.
func Resumed(t *storagev1.Ticket) *storagev1.Ticket {
	if !Suspended(t) {
		return t
	}
	t = proto.CloneOf(t)
	t.SecretHash, t.SuspendedSecretHash = t.SuspendedSecretHash, nil
	return t
}

// An expired ticket is kept this long, so that its user is told why it no longer works.
const expiredTicketLife = 7 * 24 * time.Hour

// DropOldTickets deletes the tickets that expired long ago. Only the leader can.
func DropOldTickets(ctx context.Context, s *store.Store) error {
	var changes []store.Change
	for _, t := range Tickets.All(s) {
		if time.Since(time.Unix(0, t.ExpireTime)) > expiredTicketLife {
			changes = append(changes, func(tx *store.Tx) error { return Tickets.Delete(tx, t.Id) })
		}
	}
	return s.WriteAll(ctx, store.TheCluster, changes)
}
