package membership

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/version"
	"github.com/nodecurator/nodecurator/internal/wait"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A probe says how to ask a member. One that is silent gets patience. One that keeps calling this leader is merely far
// away or busy, and gets up to limit: a new connection takes four round trips, and a check of its quorum four more.
type probe struct {
	quick           bool
	patience, limit time.Duration
}

var (
	statusProbe = probe{quick: true, patience: time.Second, limit: 5 * time.Second}
	// A removal waits longer, since silence gets it refused.
	removalProbe = probe{patience: 3 * time.Second, limit: 8 * time.Second}
)

// recentContact is more than the time between a follower's calls, with a slow round trip.
const recentContact = 2500 * time.Millisecond

// fullAlarm is listed with etcd's alarms.
const fullAlarm = "DATABASE_FULL"

// Describe fills in all that info says of members and of etcd.
func (m *Manager) Describe(ctx context.Context, info *curatorv1.GetClusterInfoResponse) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	var peers []consensus.Peer
	var err error
	if m.etcd.Members != nil {
		peers, err = m.etcd.Members.Peers(ctx)
	}
	if err == nil {
		info.Alarms, err = m.etcd.Alarms(ctx)
	}
	if err != nil {
		return fault.New(fault.NotServing, "etcd does not answer (%v); try again", err)
	}
	if m.store.Fullness() >= 1 {
		info.Alarms = append(info.Alarms, fullAlarm)
	}
	info.ExternalEtcd = m.etcd.Members == nil
	info.Members = m.probeAll(ctx, peers, statusProbe)

	info.FeatureLevel, info.SupportedFeatureLevel = uint32(m.store.Cluster().FeatureLevel()), uint32(node.SupportedLevel)
	var voters, healthy int
	for _, member := range info.Members {
		info.SupportedFeatureLevel = min(info.SupportedFeatureLevel, member.FeatureLevel)
		if member.NodeId == m.self {
			info.Leader = member.Name
		}
		if member.Voter {
			voters++
			if member.Healthy {
				healthy++
			}
		}
	}
	needed := quorum(voters)
	if info.ExternalEtcd {
		needed = 1
	}
	info.FailuresTolerated = uint32(max(healthy-needed, 0))
	return nil
}

// Silent asks every member, and returns the ids of those that cannot be counted on for a quorum.
func (m *Manager) Silent(ctx context.Context) (map[string]bool, error) {
	info, silent := &curatorv1.GetClusterInfoResponse{}, map[string]bool{}
	err := m.Describe(ctx, info)
	for _, member := range info.Members {
		silent[member.NodeId] = !member.Healthy || !member.Voter
	}
	return silent, err
}

// probeAll asks every member now, since a heartbeat can be many seconds old.
func (m *Manager) probeAll(ctx context.Context, peers []consensus.Peer, how probe) []*curatorv1.Member {
	var wg sync.WaitGroup
	var members []*curatorv1.Member
	revision := m.store.Revision()
	for _, e := range m.store.Members() {
		p, inEtcd := peerOf(e, peers)
		member := &curatorv1.Member{
			NodeId: e.Id, Name: e.Name, Endpoint: e.Member.GetEndpoint(), Version: e.Status.GetVersion(), FeatureLevel: uint32(e.FeatureLevel()),
			Voter: m.etcd.Members == nil || inEtcd && !p.Learner,
		}
		members = append(members, member)
		wg.Go(func() {
			reply, err := m.probe(ctx, e, how)
			switch {
			case err != nil && !member.Voter:
				member.Problem = "it has not finished joining"
			case fault.ReasonOf(err) != fault.None:
				member.Problem = status.Convert(err).Message()
			case err != nil && m.stillCalls(ctx, e.Id):
				member.Problem = "it reaches the leader, but its API does not answer; check the firewall and its --advertise"
			case err != nil:
				member.Problem = "it does not answer"
			case reply.NodeId != e.Id:
				member.Problem = "another member answers at its address"
			default:
				member.Healthy, member.Lag = true, max(revision-reply.Revision, 0)
				member.DatabaseBytes, member.Version = reply.DatabaseBytes, reply.Version
			}
		})
	}
	wg.Wait()
	return members
}

func (m *Manager) probe(ctx context.Context, e *store.Entry, how probe) (*peerv1.ProbeResponse, error) {
	request := &peerv1.ProbeRequest{Quick: how.quick}
	if e.Id == m.self {
		return m.ProbeSelf(ctx, request)
	}
	var waiting sync.WaitGroup
	defer waiting.Wait()
	ctx, cancel := context.WithTimeout(ctx, how.limit)
	defer cancel()
	waiting.Go(func() {
		defer cancel()
		for pause := how.patience; wait.Sleep(ctx, pause); pause = recentContact - m.contacts.Silence(e.Id) {
			if m.contacts.Silence(e.Id) >= recentContact {
				return
			}
		}
	})
	return m.links.Probe(ctx, e.Member.GetEndpoint(), request)
}

// stillCalls waits for the next call of a member that is due to make one, and reports whether it came.
func (m *Manager) stillCalls(ctx context.Context, id string) bool {
	for since := time.Now(); m.contacts.Silence(id) < recentContact/2 && wait.Sleep(ctx, 20*time.Millisecond); {
		if m.contacts.Called(id, since) {
			return true
		}
	}
	return false
}

// ProbeSelf describes this member, leader or not, if it has a quorum.
func (m *Manager) ProbeSelf(ctx context.Context, request *peerv1.ProbeRequest) (*peerv1.ProbeResponse, error) {
	reply := &peerv1.ProbeResponse{NodeId: m.self, Revision: m.store.Revision(), Version: version.String(), FeatureLevel: uint32(node.SupportedLevel)}
	if !request.GetQuick() {
		if _, err := m.store.Sync(ctx); err != nil {
			return nil, err
		}
	}
	// An external etcd may keep its size from this client, which is no fault of the member's.
	reply.DatabaseBytes, _ = m.etcd.DatabaseBytes(ctx)
	return reply, nil
}
