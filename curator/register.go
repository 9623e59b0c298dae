package curator

import (
	"cmp"
	"context"
	"crypto/subtle"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/rotation"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *nodeService) Register(ctx context.Context, req *curatorv1.RegisterRequest) (*curatorv1.RegisterResponse, error) {
	caller := auth.From(ctx)
	if caller.User != nil {
		return nil, fault.New(fault.Denied, "a user's key cannot enrol as a node; make a key for the machine")
	}
	presented, err := identity.ParseTicket(req.GetTicket())
	if err != nil {
		return nil, cmp.Or(s.failures.Fail(caller.Address), fault.Field("ticket", "%v", err))
	}
	// A try that looks bound to fail is counted first, so that past the limit it costs the writer nothing. A good
	// one is never held up by a neighbour's mistakes.
	ticket := records.Tickets.Get(s.store, presented.ID())
	doomed := caller.Node == nil && checkTicket(ticket, presented, time.Now()) != nil
	if doomed {
		if err := s.failures.Fail(caller.Address); err != nil {
			return nil, err
		}
	}

	r := registration{request: req, presented: presented, key: caller.Key}
	if m := req.GetMember(); m != nil {
		r.member = &storagev1.Node_Member{Endpoint: m.GetEndpoint(), PeerAddress: m.GetPeerAddress(), FeatureLevel: m.GetFeatureLevel()}
	}
	request := s.enrolmentRequest(req.GetName(), ticket)
	var result enrolled
	if r.member != nil && caller.Node == nil && !doomed && node.ForMember(ticket) {
		result, err = membership.Add(ctx, s.members, "", r.member, request, r.decide)
	} else {
		result, err = store.Apply(ctx, s.store, request, r.decide)
	}
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		n := result.node.Proto()
		n.Lookalike = s.store.Lookalike(result.node)
		return &curatorv1.RegisterResponse{Node: n, OverriddenLabels: result.overridden}, nil
	case !doomed && (reason == fault.Invalid || reason == fault.Taken || reason == fault.Limit || reason == fault.BadTicket):
		return nil, cmp.Or(s.failures.Fail(caller.Address), err)
	}
	return nil, err
}

// enrolmentRequest is for a machine that has no key on record yet. History calls it by the name that it will have.
func (s *nodeService) enrolmentRequest(name string, ticket *storagev1.Ticket) (request store.Request) {
	if replaced := s.store.Node(ticket.GetReplacesNodeId()); replaced != nil {
		name = replaced.Name
	}
	request.Caller, request.Action = admission.Caller{Kind: admission.Enrolling, Name: name}, admission.Enrol
	return request
}

type registration struct {
	request   *curatorv1.RegisterRequest
	presented *identity.Ticket
	key       identity.Fingerprint
	member    *storagev1.Node_Member
}

type enrolled struct {
	node *node.Node
	// overridden has the keys of labels that lost to another value.
	overridden []string
}

func (r registration) decide(tx *store.Tx) (enrolled, error) {
	if n := tx.NodeByKey(r.key); n != nil {
		// The reply to an earlier try was lost, or a member has started again before it joined, perhaps in another version.
		if r.member != nil && n.HasRole(node.ConsensusMember) {
			n = tx.Edit(n)
			n.SetFeatureLevel(node.AnnouncedLevel(r.member.FeatureLevel))
		}
		return enrolled{node: n}, nil
	}
	ticket := records.Tickets.Get(tx, r.presented.ID())
	if err := cmp.Or(checkTicket(ticket, r.presented, tx.Now()), r.checkKind(ticket)); err != nil {
		return enrolled{}, err
	}
	if err := tx.UseTicket(ticket, records.TicketMaker(tx, ticket)); err != nil {
		return enrolled{}, err
	}
	if rotation.TicketRetired(tx.Cluster(), ticket) {
		return enrolled{}, fault.New(fault.BadTicket, "the ticket is from before the CA was rotated; ask for a new one from curatorctl ticket create")
	}
	on, err := node.ParseHardware("hardware", r.request.GetHardware())
	if err != nil {
		return enrolled{}, err
	}
	if id := ticket.ReplacesNodeId; id != "" {
		before := tx.Node(id)
		if before == nil {
			return enrolled{}, fault.New(fault.BadTicket, "the node that this ticket replaces is gone; enrol with an ordinary ticket")
		}
		if name := r.request.GetName(); r.request.GetExplicitName() && name != before.Name {
			return enrolled{}, fault.Field("name", "this ticket replaces %[1]s, not %.70[2]q; if this machine is to be %[1]s, "+
				"give that name or none, and otherwise use another ticket", before.Name, name)
		}
		n := tx.Edit(before)
		return enrolled{node: n}, n.TakeOver(ticket.Id, r.key, on)
	}

	own, err := node.ParseLabels(r.request.GetLabels())
	if err := cmp.Or(node.ValidateName(r.request.GetName()), err); err != nil {
		return enrolled{}, err
	}
	used := proto.CloneOf(ticket)
	used.Uses++
	if err := records.Tickets.Put(tx, used); err != nil {
		return enrolled{}, err
	}
	_, n := tx.EditNamed(r.request.GetName())
	overridden, err := n.Register(node.Enrolment{Key: r.key, Ticket: ticket, Labels: own, Hardware: on, Member: r.member})
	return enrolled{n, overridden}, err
}

// checkKind refuses a member's ticket to an agent, and an agent's to a member.
func (r registration) checkKind(ticket *storagev1.Ticket) error {
	switch forMember := node.ForMember(ticket); {
	case forMember && r.member == nil:
		return fault.New(fault.BadTicket, "this ticket is for a member: give it to curatord, and give the agent one without the consensus-member role")
	case !forMember && r.member != nil:
		return fault.New(fault.BadTicket, "this ticket is for agents; make one for a member with curatorctl ticket create --auto-approve --role consensus-member")
	}
	return nil
}

func checkTicket(t *storagev1.Ticket, presented *identity.Ticket, now time.Time) error {
	const wayOut = "; ask for a new one from curatorctl ticket create"
	switch {
	case t == nil || subtle.ConstantTimeCompare(records.Resumed(t).SecretHash, presented.SecretHash()) != 1:
		return fault.New(fault.BadTicket, "this cluster does not know the ticket: it was revoked, used or is long expired"+wayOut)
	case now.UnixNano() >= t.ExpireTime:
		return fault.New(fault.BadTicket, "the ticket expired at %s"+wayOut, time.Unix(0, t.ExpireTime).UTC().Format(time.RFC3339))
	case records.Suspended(t):
		return fault.New(fault.BadTicket, "the ticket is suspended: the cluster was restored, and it may have been used up since the backup"+
			wayOut+", or for curatorctl ticket resume %s", t.Id)
	case t.MaxUses != 0 && t.Uses >= t.MaxUses:
		return fault.New(fault.BadTicket, "the ticket is used up: it has enrolled %d of %d machines"+wayOut, t.Uses, t.MaxUses)
	}
	return nil
}

func (s *nodeService) Commit(ctx context.Context, req *curatorv1.CommitRequest) (*curatorv1.CommitResponse, error) {
	caller := auth.From(ctx)
	commit := func(_ *store.Tx, n *node.Node) error { return n.Commit() }
	if self := caller.Node; self.HasRole(node.ConsensusMember) && !self.Active() {
		// Another member may have taken its addresses while it waited for approval.
		n, err := nodeProto(membership.Add(ctx, s.members, self.Id, self.Member, caller.Request(), editSelf(caller, commit)))
		return &curatorv1.CommitResponse{Node: n}, err
	}
	n, err := s.updateSelf(ctx, req, admission.Update, commit)
	return &curatorv1.CommitResponse{Node: n}, err
}
