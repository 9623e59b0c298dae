package management

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) FinalizeUpgrade(ctx context.Context, req *curatorv1.FinalizeUpgradeRequest) (*curatorv1.FinalizeUpgradeResponse, error) {
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.FinalizeUpgradeResponse, error) {
		reply := &curatorv1.FinalizeUpgradeResponse{PreviousFeatureLevel: uint32(tx.FeatureLevel()), FeatureLevel: uint32(node.SupportedLevel)}
		return reply, tx.UseFeature(node.SupportedLevel)
	})
}
