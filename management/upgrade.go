package management

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) FinalizeUpgrade(ctx context.Context, req *curatorv1.FinalizeUpgradeRequest) (*curatorv1.FinalizeUpgradeResponse, error) {
	reply := &curatorv1.FinalizeUpgradeResponse{FeatureLevel: uint32(node.SupportedLevel)}
	return reply, s.store.Write(ctx, auth.From(ctx).Actor(), func(tx *store.Tx) error {
		tx.DryRun(req.GetDryRun())
		reply.PreviousFeatureLevel = tx.Cluster().Format
		return tx.UseFeature(node.SupportedLevel)
	})
}
