package consensus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
)

var (
	// ErrNotReady says that a learner is behind or does not answer, and cannot be given a vote yet.
	ErrNotReady = errors.New("the member has not caught up yet")
	// ErrNoPeer says that no member has the given peer address.
	ErrNoPeer = errors.New("no etcd member has that peer address")
	// ErrAddressInUse refuses a first start at the address of a member that has run before.
	ErrAddressInUse = errors.New("a member whose data is not in this folder has this peer address; remove that member first")

	errExternal = errors.New("the members of an external etcd are not curator's to manage")
)

// Peer is a member of an embedded etcd.
type Peer struct {
	// Address is where the others dial it. For this member it differs from the configured one until a Move.
	Address       string
	Learner, Self bool
	// Leader is raft's leader.
	Leader bool
	// Started says that it has run. From then on only its own folder can take its place.
	Started bool
}

// Peers returns the members, linearizably. Like the calls that change them, it waits for a quorum until ctx ends.
func (e *Etcd) Peers(ctx context.Context) ([]Peer, error) {
	var peers []Peer
	err := e.withMembers(ctx, func(_ context.Context, members memberList) error {
		server := e.member.server
		for _, m := range members {
			peers = append(peers, Peer{
				Address: addressOf(m), Learner: m.IsLearner, Self: m.ID == server.MemberID(),
				Leader: m.ID == server.Leader(), Started: m.IsStarted(),
			})
		}
		return nil
	})
	return peers, err
}

// AddLearner adds a member without a vote, unless the address is already a member's.
func (e *Etcd) AddLearner(ctx context.Context, address string) error {
	if err := checkAddress(address); err != nil {
		return err
	}
	return e.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		if members.at(address) != nil {
			return nil
		}
		if e.member.server.ClusterVersion() == nil {
			return errors.New("the cluster has not settled its version, which a joiner asks for")
		}
		// etcd's own ids come from the address and the second, so a quick return would get a removed member's.
		learner := membership.Member{ID: types.ID(1 + rand.Uint64N(math.MaxUint64))} //nolint:gosec // no secret
		learner.PeerURLs, learner.IsLearner = peerURLs(address), true
		_, err := e.member.server.AddMember(ctx, learner)
		return err
	})
}

// Promote gives a learner a vote, or returns [ErrNotReady].
func (e *Etcd) Promote(ctx context.Context, address string) error {
	return e.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		learner := members.at(address)
		if learner == nil {
			return refusal{fmt.Errorf("%w: %s", ErrNoPeer, address)}
		}
		if !learner.IsLearner {
			return nil
		}
		// etcd alone would promote a learner that caught up and then died, which can cost the quorum.
		if _, ok := e.member.fittest(ctx, memberList{learner}); !ok {
			return refusal{ErrNotReady}
		}
		_, err := e.member.server.PromoteMember(ctx, uint64(learner.ID))
		if errors.Is(err, etcderrors.ErrLearnerNotReady) {
			return refusal{ErrNotReady}
		}
		return err
	})
}

// Remove takes the member at an address out, if there is one. Whether the rest make a healthy quorum is for the
// caller to judge. A raft leader is relieved first, so removing this member ends its term before the call returns.
func (e *Etcd) Remove(ctx context.Context, address string) error {
	self := false
	err := e.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		leaver := members.at(address)
		if leaver == nil {
			return nil
		}
		if !slices.ContainsFunc(members, func(m *membership.Member) bool { return m != leaver && !m.IsLearner }) {
			return refusal{fmt.Errorf("%s is the last member with a vote, and cannot be removed", address)}
		}
		server := e.member.server
		self = leaver.ID == server.MemberID()
		// A removed leader would hold on for a second, dropping every write. A move ends this attempt.
		if leaver.ID == server.Leader() {
			rest := slices.DeleteFunc(members, func(m *membership.Member) bool { return m == leaver || m.IsLearner })
			if err := e.member.moveLeader(ctx, rest); err != nil {
				return err
			}
		}
		_, err := server.RemoveMember(ctx, uint64(leaver.ID))
		return err
	})
	if self && errors.Is(err, ErrRemoved) {
		return nil
	}
	return err
}

// Move changes a member's peer address. It does nothing if that has been done.
func (e *Etcd) Move(ctx context.Context, from, to string) error {
	if err := checkAddress(to); err != nil {
		return err
	}
	return e.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		mover, holder := members.at(from), members.at(to)
		switch {
		case mover == nil && holder == nil:
			return refusal{fmt.Errorf("%w: %s", ErrNoPeer, from)}
		case mover == nil || mover == holder:
			return nil
		case holder != nil:
			return refusal{fmt.Errorf("another member has the peer address %s", to)}
		}
		mover.PeerURLs = peerURLs(to)
		_, err := e.member.server.UpdateMember(ctx, *mover)
		return err
	})
}

// StepDown hands raft's leadership, and with it the term, to the fittest other voter. It does nothing if this member
// does not lead, is the only voter, or uses an external etcd. It takes two seconds at most.
func (e *Etcd) StepDown(ctx context.Context) error {
	if !e.Embedded() || !e.member.isLeader() {
		return nil
	}
	voters := e.member.otherVoters()
	if len(voters) == 0 {
		return nil
	}
	ctx, cancel := e.attemptContext(ctx)
	defer cancel()
	if err := e.member.moveLeader(ctx, voters); err != nil && e.member.isLeader() {
		return err
	}
	return nil
}

func (m *member) moveLeader(ctx context.Context, candidates memberList) error {
	successor, ok := m.fittest(ctx, candidates)
	if !ok {
		return errors.New("no other voter is fit to lead")
	}
	return m.server.MoveLeader(ctx, m.server.Lead(), successor)
}

// fittest returns the id of the first of members to show that it is alive, caught up and staying.
func (m *member) fittest(ctx context.Context, members memberList) (uint64, bool) {
	for c := range m.ask(ctx, members) {
		if c.fit() {
			return c.ID, true
		}
	}
	return 0, false
}

// withMembers retries attempt, each time on a current list.
func (e *Etcd) withMembers(ctx context.Context, attempt func(context.Context, memberList) error) error {
	if !e.Embedded() {
		return errExternal
	}
	return e.retry(ctx, func(ctx context.Context) error {
		members, err := e.member.server.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		if err != nil {
			return err
		}
		return attempt(ctx, members)
	})
}

// reconfigure is withMembers for one caller at a time. Raft drops a change while another is under way.
func (e *Etcd) reconfigure(ctx context.Context, attempt func(context.Context, memberList) error) error {
	if !e.Embedded() {
		return errExternal
	}
	if err := e.member.reconfiguring.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.member.reconfiguring.Release(1)
	return e.withMembers(ctx, attempt)
}

type memberList []*membership.Member

func (l memberList) at(address string) *membership.Member {
	for _, m := range l {
		if addressOf(m) == address {
			return m
		}
	}
	return nil
}

func addressOf(m *membership.Member) string {
	u, err := url.Parse(m.PeerURLs[0])
	if err != nil {
		return m.PeerURLs[0]
	}
	return u.Host
}

func peerURLs(address string) []string { return types.URLs{peerURL(address)}.StringSlice() }
