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
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const statusProbeTimeout = time.Second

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
	info.ExternalEtcd = m.etcd.Members == nil
	info.Members = m.probeAll(ctx, peers, statusProbeTimeout)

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

// probeAll asks every member now, since a heartbeat can be many seconds old.
func (m *Manager) probeAll(ctx context.Context, peers []consensus.Peer, timeout time.Duration) []*curatorv1.Member {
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
			reply, err := m.probe(ctx, e, timeout)
			switch {
			case err != nil && !member.Voter:
				member.Problem = "it has not finished joining"
			case fault.ReasonOf(err) != fault.None:
				member.Problem = status.Convert(err).Message()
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

func (m *Manager) probe(ctx context.Context, e *store.Entry, timeout time.Duration) (*peerv1.ProbeResponse, error) {
	if e.Id == m.self {
		return m.ProbeSelf(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return m.links.Probe(ctx, e.Member.GetEndpoint())
}

// ProbeSelf describes this member, leader or not, if it has a quorum.
func (m *Manager) ProbeSelf(ctx context.Context) (*peerv1.ProbeResponse, error) {
	reply := &peerv1.ProbeResponse{NodeId: m.self, Revision: m.store.Revision(), Version: version.String(), FeatureLevel: uint32(node.SupportedLevel)}
	if _, err := m.store.Sync(ctx); err != nil {
		return nil, err
	}
	// An external etcd may keep its size from this client, which is no fault of the member's.
	reply.DatabaseBytes, _ = m.etcd.DatabaseBytes(ctx)
	return reply, nil
}
