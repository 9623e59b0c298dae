package embedded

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

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/wait"
)

// Peers returns the members, linearizably. Like the calls that change them, it waits for a quorum until ctx ends.
func (m *Member) Peers(ctx context.Context) ([]consensus.Peer, error) {
	var peers []consensus.Peer
	err := m.withMembers(ctx, func(_ context.Context, members memberList) error {
		server := m.server
		for _, p := range members {
			peers = append(peers, consensus.Peer{
				Address: addressOf(p), Learner: p.IsLearner, Self: p.ID == server.MemberID(),
				Leader: p.ID == server.Leader(), Started: p.IsStarted(),
			})
		}
		return nil
	})
	return peers, err
}

// AddLearner adds a member without a vote, unless the address is already a member's.
func (m *Member) AddLearner(ctx context.Context, address string) error {
	if err := consensus.CheckAddress(address); err != nil {
		return err
	}
	return m.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		if members.at(address) != nil {
			return nil
		}
		if m.server.ClusterVersion() == nil {
			return errors.New("the cluster has not settled its version, which a joiner asks for")
		}
		// etcd's own ids come from the address and the second, so a quick return would get a removed member's.
		learner := membership.Member{ID: types.ID(1 + rand.Uint64N(math.MaxUint64))} //nolint:gosec // no secret
		learner.PeerURLs, learner.IsLearner = peerURLs(address), true
		_, err := m.server.AddMember(ctx, learner)
		return err
	})
}

// Promote gives a learner a vote, or returns [consensus.ErrNotReady].
func (m *Member) Promote(ctx context.Context, address string) error {
	return m.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		learner := members.at(address)
		if learner == nil {
			return wait.Permanent(fmt.Errorf("%w: %s", consensus.ErrNoPeer, address))
		}
		if !learner.IsLearner {
			return nil
		}
		// etcd alone would promote a learner that caught up and then died, which can cost the quorum.
		if _, ok := m.fittest(ctx, memberList{learner}); !ok {
			return wait.Permanent(consensus.ErrNotReady)
		}
		_, err := m.server.PromoteMember(ctx, uint64(learner.ID))
		if errors.Is(err, etcderrors.ErrLearnerNotReady) {
			return wait.Permanent(consensus.ErrNotReady)
		}
		return err
	})
}

// Remove takes the member at an address out, if there is one. Whether the rest make a healthy quorum is for the
// caller to judge. A raft leader hands over first, so removing this member ends its term before the call returns.
func (m *Member) Remove(ctx context.Context, address string) error {
	self := false
	err := m.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		target := members.at(address)
		if target == nil {
			return nil
		}
		if !slices.ContainsFunc(members, func(p *membership.Member) bool { return p != target && !p.IsLearner }) {
			return wait.Permanent(fmt.Errorf("%s is the last member with a vote, and cannot be removed", address))
		}
		server := m.server
		self = target.ID == server.MemberID()
		// A removed leader would hold on for a second, dropping every write. A move ends this attempt.
		if target.ID == server.Leader() {
			rest := slices.DeleteFunc(members, func(p *membership.Member) bool { return p == target || p.IsLearner })
			if err := m.moveLeader(ctx, rest); err != nil {
				return err
			}
		}
		_, err := server.RemoveMember(ctx, uint64(target.ID))
		return err
	})
	if self && errors.Is(err, consensus.ErrRemoved) {
		return nil
	}
	return err
}

// Move changes a member's peer address. It does nothing if that has been done.
func (m *Member) Move(ctx context.Context, from, to string) error {
	if err := consensus.CheckAddress(to); err != nil {
		return err
	}
	return m.reconfigure(ctx, func(ctx context.Context, members memberList) error {
		mover, holder := members.at(from), members.at(to)
		switch {
		case mover == nil && holder == nil:
			return wait.Permanent(fmt.Errorf("%w: %s", consensus.ErrNoPeer, from))
		case mover == nil || mover == holder:
			return nil
		case holder != nil:
			return wait.Permanent(fmt.Errorf("another member has the peer address %s", to))
		}
		mover.PeerURLs = peerURLs(to)
		_, err := m.server.UpdateMember(ctx, *mover)
		return err
	})
}

func (m *Member) moveLeader(ctx context.Context, candidates memberList) error {
	successor, ok := m.fittest(ctx, candidates)
	if !ok {
		return errors.New("no other voter is fit to lead")
	}
	return m.server.MoveLeader(ctx, m.server.Lead(), successor)
}

// fittest returns the id of the first of members to show that it is alive, caught up and staying.
func (m *Member) fittest(ctx context.Context, members memberList) (uint64, bool) {
	for c := range m.ask(ctx, members) {
		if c.fit() {
			return c.ID, true
		}
	}
	return 0, false
}

// withMembers retries attempt, each time on a current list.
func (m *Member) withMembers(ctx context.Context, attempt func(context.Context, memberList) error) error {
	return consensus.Retry(ctx, m.life, m, func(ctx context.Context) error {
		members, err := m.server.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		if err != nil {
			return err
		}
		return attempt(ctx, members)
	})
}

// reconfigure is withMembers for one caller at a time. Raft drops a change while another is under way.
func (m *Member) reconfigure(ctx context.Context, attempt func(context.Context, memberList) error) error {
	if err := m.reconfiguring.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.reconfiguring.Release(1)
	return m.withMembers(ctx, attempt)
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
