package curator

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/server/watch"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// nodeService is the CuratorService, which nodes and watchers call.
type nodeService struct {
	curatorv1.UnimplementedCuratorServiceServer
	ca      *identity.CA
	store   *store.Store
	hub     *watch.Hub
	health  *health.Tracker
	relay   *peer.Relay
	members *membership.Manager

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

func (s *nodeService) GetCACertificate(context.Context, *curatorv1.GetCACertificateRequest) (*curatorv1.GetCACertificateResponse, error) {
	return &curatorv1.GetCACertificateResponse{CertificatePem: string(s.ca.CertificatePEM())}, nil
}

func (s *nodeService) WhoAmI(ctx context.Context, _ *curatorv1.WhoAmIRequest) (*curatorv1.WhoAmIResponse, error) {
	caller := auth.From(ctx)
	reply := &curatorv1.WhoAmIResponse{
		ClusterName: s.store.Cluster().Name, Endpoints: s.store.Endpoints(), Name: caller.Name(),
		UserRole: curatorv1.UserRole(caller.User.GetRole()), ExpireTime: node.Timestamp(caller.User.GetExpireTime()),
	}
	if caller.Node != nil {
		reply.NodeId = caller.Node.Id
	}
	return reply, nil
}

func (s *nodeService) Heartbeat(ctx context.Context, req *curatorv1.HeartbeatRequest) (*curatorv1.HeartbeatResponse, error) {
	if err := s.relay.Beat(auth.From(ctx).Node.Id, req.GetRunId()); err != nil {
		return nil, err
	}
	return &curatorv1.HeartbeatResponse{Interval: durationpb.New(s.store.Cluster().HeartbeatInterval()), Endpoints: s.store.Endpoints()}, nil
}

// editSelf returns the change that applies rule to the caller's own record, which is the only one that a node can reach.
func editSelf(caller *auth.Caller, rule func(*store.Tx, *node.Node) error) func(*store.Tx) (*node.Node, error) {
	return func(tx *store.Tx) (*node.Node, error) {
		before := tx.NodeByKey(caller.Key)
		if before == nil || before.Id != caller.Node.Id {
			return nil, fault.New(fault.UnknownIdentity, "this key no longer belongs to %s", caller.Name())
		}
		n := tx.Edit(before)
		return n, rule(tx, n)
	}
}

// updateSelf applies rule to the caller's own record, and returns that as it then is.
func (s *nodeService) updateSelf(ctx context.Context, rule func(*store.Tx, *node.Node) error) (*curatorv1.Node, error) {
	caller := auth.From(ctx)
	return nodeProto(store.Apply(ctx, s.store, caller.Request(), editSelf(caller, rule)))
}

func nodeProto(n *node.Node, err error) (*curatorv1.Node, error) {
	if err != nil {
		return nil, err
	}
	return n.Proto(), nil
}

func (s *nodeService) UpdateStatus(ctx context.Context, req *curatorv1.UpdateStatusRequest) (*curatorv1.UpdateStatusResponse, error) {
	status, err := node.ParseStatus(req.GetStatus())
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, func(tx *store.Tx, n *node.Node) error { return n.SetStatus(status, req.GetRunId(), tx.Now()) })
	return &curatorv1.UpdateStatusResponse{}, err
}

func (s *nodeService) UpdateClusternet(ctx context.Context, req *curatorv1.UpdateClusternetRequest) (*curatorv1.UpdateClusternetResponse, error) {
	clusternet, err := node.ParseClusternet(req.GetClusternet())
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, func(tx *store.Tx, n *node.Node) error { return n.SetClusternet(clusternet, tx.Cluster().Networks) })
	return &curatorv1.UpdateClusternetResponse{}, err
}

func (s *nodeService) RotateKey(ctx context.Context, req *curatorv1.RotateKeyRequest) (*curatorv1.RotateKeyResponse, error) {
	key, err := identity.PublicFingerprint(req.GetPublicKey())
	if err != nil {
		return nil, fault.Field("public_key", "the new key: %v", err)
	}
	_, err = s.updateSelf(ctx, func(_ *store.Tx, n *node.Node) error { return n.Rotate(key) })
	return &curatorv1.RotateKeyResponse{}, err
}

func (s *nodeService) BeginDecommission(ctx context.Context, req *curatorv1.BeginDecommissionRequest) (*curatorv1.BeginDecommissionResponse, error) {
	caller := auth.From(ctx)
	request := caller.Request()
	request.Action, request.Caller.RunID, request.Heartbeats = admission.BeginCleanup, req.GetRunId(), s.health
	n, err := nodeProto(store.Apply(ctx, s.store, request, editSelf(caller, func(_ *store.Tx, n *node.Node) error { return n.BeginDecommission() })))
	return &curatorv1.BeginDecommissionResponse{Node: n}, err
}

func (s *nodeService) ReportCleanup(ctx context.Context, req *curatorv1.ReportCleanupRequest) (*curatorv1.ReportCleanupResponse, error) {
	success := storagev1.Cleanup(req.GetSuccess())
	if success != node.CleanupDone && success != node.CleanupNoHook && req.GetError() == "" {
		return nil, fault.Field("result", "set success to CLEANUP_DONE or CLEANUP_NO_HOOK, or say in error why the clean-up failed")
	}
	n, err := s.updateSelf(ctx, func(_ *store.Tx, n *node.Node) error {
		if req.GetError() != "" {
			return n.FailCleanup(req.GetError())
		}
		return n.FinishCleanup(success)
	})
	return &curatorv1.ReportCleanupResponse{Node: n}, err
}
