package management

import (
	"context"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/rotation"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) StartCARotation(ctx context.Context, req *curatorv1.StartCARotationRequest) (*curatorv1.StartCARotationResponse, error) {
	_, err := apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (struct{}, error) { return struct{}{}, rotation.Start(tx) })
	if err != nil {
		return nil, err
	}
	return &curatorv1.StartCARotationResponse{Rotation: s.describeRotation()}, nil
}

func (s *service) GetCARotation(ctx context.Context, _ *curatorv1.GetCARotationRequest) (*curatorv1.GetCARotationResponse, error) {
	return scan(ctx, s, func() (*curatorv1.GetCARotationResponse, error) {
		return &curatorv1.GetCARotationResponse{Rotation: s.describeRotation()}, nil
	})
}

func (s *service) describeRotation() *curatorv1.CARotation {
	cluster := s.store.Cluster()
	entries, _ := s.store.Select(labels.Selector{})
	nodes := func(yield func(*node.Node) bool) {
		for _, e := range entries {
			if !yield(e.Node) {
				return
			}
		}
	}
	return rotation.Describe(cluster, s.store, nodes, time.Now(), s.health.IsHealthy)
}

func (s *service) FinishCARotation(ctx context.Context, req *curatorv1.FinishCARotationRequest) (*curatorv1.FinishCARotationResponse, error) {
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.FinishCARotationResponse, error) {
		before, err := rotation.Finish(tx, req.GetForce())
		return &curatorv1.FinishCARotationResponse{Rotation: before}, err
	})
}

func (s *service) AbortCARotation(ctx context.Context, req *curatorv1.AbortCARotationRequest) (*curatorv1.AbortCARotationResponse, error) {
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.AbortCARotationResponse, error) {
		return &curatorv1.AbortCARotationResponse{Step: curatorv1.RotationStep(tx.Cluster().Rotation.GetStep())}, rotation.Abort(tx)
	})
}
