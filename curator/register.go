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
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const maxPending = 20_000

func (s *nodeService) Register(ctx context.Context, req *curatorv1.RegisterRequest) (*curatorv1.RegisterResponse, error) {
	caller := auth.From(ctx)
	if caller.User != nil {
		return nil, fault.New(fault.Denied, "a user's key cannot enrol as a node; make a key for the machine")
	}
	word, err := identity.ParseTicket(req.GetTicket())
	if err != nil {
		return nil, cmp.Or(s.failures.Fail(caller.Address), fault.Field("ticket", "%v", err))
	}
	// A try that looks bound to fail is counted first, so that past the limit it costs the writer nothing. A good
	// one is never held up by a neighbour's mistakes.
	doomed := caller.Node == nil && checkTicket(s.store.Ticket(word.ID()), word, time.Now()) != nil
	if doomed {
		if err := s.failures.Fail(caller.Address); err != nil {
			return nil, err
		}
	}

	r := &registration{request: req, word: word, key: caller.Key}
	write := func() error { return s.store.Write(ctx, s.actorFor(r), r.decide) }
	if m := req.GetMember(); m != nil {
		r.member = &storagev1.Node_Member{Endpoint: m.GetEndpoint(), PeerAddress: m.GetPeerAddress(), FeatureLevel: m.GetFeatureLevel()}
	}
	if r.member != nil && caller.Node == nil && !doomed && node.ForMember(s.store.Ticket(word.ID())) {
		err = s.members.Admit(ctx, "", r.member, write)
	} else {
		err = write()
	}
	switch reason := fault.ReasonOf(err); {
	case err == nil:
		return &curatorv1.RegisterResponse{Node: r.result.Proto(), OverriddenLabels: r.overridden}, nil
	case !doomed && (reason == fault.Invalid || reason == fault.Taken || reason == fault.Limit || reason == fault.BadTicket):
		return nil, cmp.Or(s.failures.Fail(caller.Address), err)
	}
	return nil, err
}

// actorFor names the node that is enrolling, for history. It has no key on record yet.
func (s *nodeService) actorFor(r *registration) store.Actor {
	if replaced := s.store.Node(s.store.Ticket(r.word.ID()).GetReplacesNodeId()); replaced != nil {
		return store.Actor{Name: "node:" + replaced.Name}
	}
	return store.Actor{Name: "node:" + r.request.GetName()}
}

type registration struct {
	request *curatorv1.RegisterRequest
	word    *identity.Ticket
	key     identity.Fingerprint
	member  *storagev1.Node_Member

	result     *node.Node
	overridden []string
}

func (r *registration) decide(tx *store.Tx) (err error) {
	if r.result = tx.NodeByKey(r.key); r.result != nil {
		return nil // the reply to an earlier try was lost
	}
	ticket := tx.Ticket(r.word.ID())
	if err := checkTicket(ticket, r.word, tx.Now()); err != nil {
		return err
	}
	if node.ForMember(ticket) && r.member == nil {
		return fault.New(fault.BadTicket, "this ticket is for a member: give it to curatord, and give the agent one without the consensus-member role")
	} else if !node.ForMember(ticket) && r.member != nil {
		return fault.New(fault.BadTicket, "this ticket is for agents; make one for a member with curatorctl ticket create --auto-approve --role consensus-member")
	}
	if r.member != nil && node.AnnouncedLevel(r.member.FeatureLevel) < tx.Cluster().FeatureLevel() {
		return fault.New(fault.MemberTooOld, "the cluster uses feature level %d, and this curatord is too old for that; run a newer curatord", tx.Cluster().Format)
	}
	if id := ticket.ReplacesNodeId; id != "" {
		if r.result = tx.Node(id); r.result == nil {
			return fault.New(fault.BadTicket, "the node that this ticket replaces is gone; enrol with an ordinary ticket")
		}
		r.result = tx.Edit(r.result)
		return r.result.TakeOver(ticket.Id, r.key)
	}

	own, err := node.ParseLabels(r.request.GetLabels())
	if err := cmp.Or(node.ValidateName(r.request.GetName()), err); err != nil {
		return err
	}
	if !ticket.AutoApprove && tx.Count(node.Pending) >= maxPending {
		return fault.New(fault.EnrolmentThrottled, "%d nodes are waiting for approval, which is the limit; approve or reject some first", maxPending)
	}
	used := proto.CloneOf(ticket)
	used.Uses++
	tx.PutTicket(used)
	_, r.result = tx.EditNamed(r.request.GetName())
	r.overridden, err = r.result.Register(node.Enrolment{Key: r.key, Ticket: ticket, Labels: own, Member: r.member})
	return err
}

func checkTicket(t *storagev1.Ticket, word *identity.Ticket, now time.Time) error {
	const wayOut = "; ask for a new one from curatorctl ticket create"
	switch {
	case t == nil || subtle.ConstantTimeCompare(t.SecretHash, word.SecretHash()) != 1:
		return fault.New(fault.BadTicket, "this cluster does not know the ticket: it was revoked, used or is long expired"+wayOut)
	case now.UnixNano() >= t.ExpireTime:
		return fault.New(fault.BadTicket, "the ticket expired at %s"+wayOut, time.Unix(0, t.ExpireTime).UTC().Format(time.RFC3339))
	case t.MaxUses != 0 && t.Uses >= t.MaxUses:
		return fault.New(fault.BadTicket, "the ticket is used up: it has enrolled %d of %d machines"+wayOut, t.Uses, t.MaxUses)
	}
	return nil
}

func (s *nodeService) Commit(ctx context.Context, _ *curatorv1.CommitRequest) (*curatorv1.CommitResponse, error) {
	reply := &curatorv1.CommitResponse{}
	commit := func() (err error) {
		reply.Node, err = s.updateSelf(ctx, func(_ *store.Tx, n *node.Node) error { return n.Commit() })
		return err
	}
	// Another member may have taken its addresses while it waited for approval.
	if self := auth.From(ctx).Node; self.HasRole(node.ConsensusMember) && !self.Active() {
		return reply, s.members.Admit(ctx, self.Id, self.Member, commit)
	}
	return reply, commit()
}
