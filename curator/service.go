package curator

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/schedule"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/server/watch"
	"github.com/nodecurator/nodecurator/internal/wire"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// nodeService is the CuratorService, which nodes and watchers call.
type nodeService struct {
	curatorv1.UnimplementedCuratorServiceServer
	keyring   *keyring
	store     *store.Store
	hub       *watch.Hub
	health    *health.Tracker
	relay     *peer.Relay
	members   *membership.Manager
	scheduler *schedule.Scheduler

	failures auth.Throttle
}

func (s *nodeService) Watch(req *curatorv1.WatchRequest, stream grpc.ServerStreamingServer[curatorv1.WatchEvent]) error {
	send := func(event *wire.Message) error { return stream.SendMsg(event) }
	switch kind := req.GetKind().(type) {
	case *curatorv1.WatchRequest_NodeInCluster_:
		ref, validate := kind.NodeInCluster.GetNodeId(), node.ValidateName // or it would wait for a node that cannot exist
		if node.IsID(ref) {
			validate = node.ValidateRef
		}
		if err := validate(ref); err != nil {
			return err
		}
		return s.hub.Node(stream.Context(), ref, req.GetCursor(), send)
	case *curatorv1.WatchRequest_NodesInCluster_:
		selector, err := node.ParseSelector(kind.NodesInCluster.GetSelector())
		if err != nil {
			return err
		}
		return s.hub.Fleet(stream.Context(), selector, req.GetCursor(), send)
	}
	return fault.Field("kind", "say what to watch: set node_in_cluster or nodes_in_cluster")
}

func (s *nodeService) WhoAmI(ctx context.Context, _ *curatorv1.WhoAmIRequest) (*curatorv1.WhoAmIResponse, error) {
	caller := auth.From(ctx)
	reply := &curatorv1.WhoAmIResponse{
		ClusterName: s.store.Cluster().Name, Endpoints: s.store.Endpoints(), Name: caller.Name(),
		UserRole: curatorv1.UserRole(caller.User.GetRole()), ExpireTime: node.Timestamp(caller.User.GetExpireTime()),
		Trust: s.keyring.trust(s.store, caller.Key),
		Scope: node.ScopeProto(caller.User.GetScope()),
	}
	if caller.Node != nil {
		reply.NodeId = caller.Node.Id
	}
	return reply, nil
}

func (s *nodeService) Heartbeat(ctx context.Context, req *curatorv1.HeartbeatRequest) (*curatorv1.HeartbeatResponse, error) {
	caller := auth.From(ctx)
	s.relay.Beat(caller.Node.Id, req.GetRunId())
	return &curatorv1.HeartbeatResponse{
		Interval: durationpb.New(s.store.Cluster().HeartbeatInterval()), Endpoints: s.store.Endpoints(), TrustVersion: s.keyring.trustVersion(s.store.Mirror, caller.Key),
	}, nil
}
