package management

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/rotation"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	defaultTicketTTL = 24 * time.Hour
	// ticketsPerMessage keeps a message below 1 MiB even if each ticket has all the labels that it can.
	ticketsPerMessage = 50
)

// newTicket returns a record that is yet to be stored, and the ticket in its encoded form.
func (s *service) newTicket(ctx context.Context, ttl *durationpb.Duration) (*storagev1.Ticket, string, error) {
	life, err := parseTTL(ttl, defaultTicketTTL)
	if err != nil {
		return nil, "", err
	}
	endpoints := s.store.Endpoints()
	if len(endpoints) == 0 {
		return nil, "", fault.New(fault.NotServing, "no member has announced its address yet; try again")
	}
	ticket, ca := rotation.NewTicket(s.store.Cluster(), endpoints)
	now := time.Now()
	return &storagev1.Ticket{
		Id: ticket.ID(), SecretHash: ticket.SecretHash(), Ca: ca,
		CreateTime: now.UnixNano(), CreatedBy: auth.From(ctx).Name(), ExpireTime: now.Add(life).UnixNano(),
	}, ticket.Encode(), nil
}

func (s *service) CreateTicket(ctx context.Context, req *curatorv1.CreateTicketRequest) (*curatorv1.CreateTicketResponse, error) {
	ticket, encoded, err := s.newTicket(ctx, req.GetTtl())
	if err != nil {
		return nil, err
	}
	ticket.AutoApprove, ticket.MaxUses = req.GetAutoApprove(), req.GetMaxUses()
	if ticket.Roles, err = node.ParseRoles("roles", req.GetRoles()); err != nil {
		return nil, err
	}
	given, err := node.ParseLabels(req.GetLabels())
	if err != nil {
		return nil, err
	}
	ticket.Labels = node.Pairs(given, node.ByTicket)
	if node.ForMember(ticket) {
		ticket.MaxUses = cmp.Or(ticket.MaxUses, 1)
	}
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.CreateTicketResponse, error) {
		if err := records.AddTicket(tx, ticket); err != nil {
			return nil, err
		}
		if node.ForMember(ticket) && ticket.MaxUses > 1 {
			return nil, fault.Field("max_uses", "a ticket for a member can be used once; make one for each member")
		}
		return &curatorv1.CreateTicketResponse{Info: ticketProto(ticket), Ticket: encoded}, nil
	})
}

func (s *service) ListTickets(_ *curatorv1.ListTicketsRequest, stream grpc.ServerStreamingServer[curatorv1.ListTicketsResponse]) error {
	tickets := records.Tickets.All(s.store)
	slices.SortStableFunc(tickets, func(a, b *storagev1.Ticket) int { return cmp.Compare(a.CreateTime, b.CreateTime) })
	for part := range slices.Chunk(tickets, ticketsPerMessage) {
		reply := &curatorv1.ListTicketsResponse{}
		for _, t := range part {
			reply.Tickets = append(reply.Tickets, ticketProto(t))
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) RevokeTicket(ctx context.Context, req *curatorv1.RevokeTicketRequest) (*curatorv1.RevokeTicketResponse, error) {
	info, err := s.changeTicket(ctx, req, req.GetId(), func(tx *store.Tx, t *storagev1.Ticket) (*storagev1.Ticket, error) {
		return t, records.Tickets.Delete(tx, t.Id)
	})
	return &curatorv1.RevokeTicketResponse{Info: info}, err
}

func (s *service) ResumeTicket(ctx context.Context, req *curatorv1.ResumeTicketRequest) (*curatorv1.ResumeTicketResponse, error) {
	info, err := s.changeTicket(ctx, req, req.GetId(), func(tx *store.Tx, t *storagev1.Ticket) (*storagev1.Ticket, error) {
		t = records.Resumed(t)
		return t, records.Tickets.Put(tx, t)
	})
	return &curatorv1.ResumeTicketResponse{Info: info}, err
}

// changeTicket applies change to the ticket with that id or encoded form, and describes the ticket that it returns.
func (s *service) changeTicket(ctx context.Context, req proto.Message, id string, change func(*store.Tx, *storagev1.Ticket) (*storagev1.Ticket, error)) (*curatorv1.Ticket, error) {
	if id == "" {
		return nil, fault.Field("id", "name a ticket by its id, or give the whole ticket")
	}
	if whole, err := identity.ParseTicket(id); err == nil {
		id = whole.ID()
	}
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.Ticket, error) {
		ticket := records.Tickets.Get(tx, id)
		if ticket == nil {
			// The id is not quoted, since it may be most of a secret.
			return nil, fault.New(fault.NotFound, "there is no such ticket; see curatorctl ticket list")
		}
		ticket, err := change(tx, ticket)
		return ticketProto(ticket), err
	})
}

func ticketProto(t *storagev1.Ticket) *curatorv1.Ticket {
	out := &curatorv1.Ticket{
		Id: t.Id, CreateTime: node.Timestamp(t.CreateTime), CreatedBy: t.CreatedBy, ExpireTime: node.Timestamp(t.ExpireTime),
		AutoApprove: t.AutoApprove, MaxUses: t.MaxUses, Uses: t.Uses, ReplacesNodeId: t.ReplacesNodeId, Suspended: records.Suspended(t),
	}
	for _, l := range t.Labels {
		out.Labels = append(out.Labels, &curatorv1.Label{Key: l.Key, Value: l.Value})
	}
	for _, r := range t.Roles {
		out.Roles = append(out.Roles, curatorv1.Role(r))
	}
	return out
}
