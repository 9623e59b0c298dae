package management

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) GetClusterInfo(ctx context.Context, _ *curatorv1.GetClusterInfoRequest) (*curatorv1.GetClusterInfoResponse, error) {
	c := s.store.Cluster()
	info := &curatorv1.GetClusterInfoResponse{Name: c.Name, Id: c.Id, Config: configProto(c.Config), CaExpireTime: timestamppb.New(c.CA.Expiry())}
	info.BudgetCount, info.Freeze = uint32(len(c.Budgets)), c.Policy.FreezeProto()
	for _, count := range s.store.Count() {
		info.NodeCount += uint32(count)
	}
	return info, s.members.Describe(ctx, info)
}

func (s *service) UpdateClusterConfig(ctx context.Context, req *curatorv1.UpdateClusterConfigRequest) (*curatorv1.UpdateClusterConfigResponse, error) {
	paths := req.GetUpdateMask().GetPaths()
	if len(paths) == 0 {
		return nil, fault.Field("update_mask", "the mask is empty; name the settings to change")
	}
	defer s.scheduler.Settle(ctx)
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.UpdateClusterConfigResponse, error) {
		config := proto.CloneOf(tx.Cluster().Config)
		for _, path := range paths {
			if err := setConfig(config, req.GetConfig(), path); err != nil {
				return nil, err
			}
		}
		if err := records.CompleteConfig(config); err != nil {
			return nil, err
		}
		if !slices.Equal(config.Networks, tx.Cluster().Config.Networks) {
			if err := checkCovered(tx, config.Networks); err != nil {
				return nil, err
			}
		}
		return &curatorv1.UpdateClusterConfigResponse{Config: configProto(config)}, tx.Configure(config)
	})
}

func setConfig(config *storagev1.Cluster_Config, from *curatorv1.ClusterConfig, path string) error {
	switch path {
	case "networks":
		config.Networks = from.GetNetworks()
	case "heartbeat_interval":
		config.HeartbeatInterval = int64(from.GetHeartbeatInterval().AsDuration())
	case "heartbeat_timeout":
		config.HeartbeatTimeout = int64(from.GetHeartbeatTimeout().AsDuration())
	case "history_max_age":
		config.HistoryMaxAge = int64(from.GetHistoryMaxAge().AsDuration())
	case "history_max_bytes":
		config.HistoryMaxBytes = from.GetHistoryMaxBytes()
	case "protect_members":
		config.ProtectMembers = from.GetProtectMembers()
	case "require_cleanup":
		config.RequireCleanup = from.GetRequireCleanup()
	case "backup_recipients":
		config.BackupRecipients = from.GetBackupRecipients()
	default:
		return fault.Field("update_mask", "there is no setting %.70q; name fields of ClusterConfig", path)
	}
	return nil
}

func checkCovered(tx *store.Tx, texts []string) error {
	networks, err := node.ParsePrefixes("networks", texts)
	if err != nil {
		return err
	}
	for n := range tx.Nodes() {
		if p, outside := n.PrefixOutside(networks); outside {
			return fault.New(fault.WrongState, "%s has the prefix %s, which would lie outside the networks; keep a network that covers it", n.Name, p)
		}
	}
	return nil
}

func configProto(c *storagev1.Cluster_Config) *curatorv1.ClusterConfig {
	return &curatorv1.ClusterConfig{
		Networks:          c.Networks,
		HeartbeatInterval: durationpb.New(time.Duration(c.HeartbeatInterval)),
		HeartbeatTimeout:  durationpb.New(time.Duration(c.HeartbeatTimeout)),
		HistoryMaxAge:     durationpb.New(time.Duration(c.HistoryMaxAge)),
		HistoryMaxBytes:   c.HistoryMaxBytes,
		ProtectMembers:    c.ProtectMembers,
		RequireCleanup:    c.RequireCleanup,
		BackupRecipients:  c.BackupRecipients,
	}
}
