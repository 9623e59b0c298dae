package management

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// setPolicy edits the cluster's record, and gives the scheduler a moment to hold or release the requests that it affects.
func (s *service) setPolicy(ctx context.Context, request store.Request, change func(*store.Tx, *storagev1.Cluster) error) (*budget.Policy, error) {
	defer s.scheduler.Settle(ctx)
	return apply(ctx, s, request, func(tx *store.Tx) (*budget.Policy, error) {
		return tx.SetPolicy(func(c *storagev1.Cluster) error { return change(tx, c) })
	})
}

func (s *service) SetBudget(ctx context.Context, req *curatorv1.SetBudgetRequest) (*curatorv1.SetBudgetResponse, error) {
	name, fields := req.GetBudget().GetName(), req.GetUpdateMask().GetPaths()
	if err := budget.ValidateName(name); err != nil {
		return nil, err
	}
	if len(fields) == 0 {
		fields = budget.Fields
	}
	policy, err := s.setPolicy(ctx, requestFor(ctx, req), func(_ *store.Tx, c *storagev1.Cluster) error {
		b := budget.Find(c, name)
		if err := budget.Update(b, req.GetBudget(), fields); err != nil {
			return err
		}
		return budget.Put(c, b)
	})
	if err != nil {
		return nil, err
	}
	return &curatorv1.SetBudgetResponse{Budget: policy.BudgetProto(name)}, nil
}

func (s *service) DeleteBudget(ctx context.Context, req *curatorv1.DeleteBudgetRequest) (*curatorv1.DeleteBudgetResponse, error) {
	_, err := s.setPolicy(ctx, requestFor(ctx, req), func(_ *store.Tx, c *storagev1.Cluster) error { return budget.Delete(c, req.GetName()) })
	return &curatorv1.DeleteBudgetResponse{}, err
}

func (s *service) ListBudgets(ctx context.Context, _ *curatorv1.ListBudgetsRequest) (*curatorv1.ListBudgetsResponse, error) {
	return scan(ctx, s, func() (*curatorv1.ListBudgetsResponse, error) {
		return &curatorv1.ListBudgetsResponse{Budgets: s.scheduler.Budgets()}, nil
	})
}

func (s *service) Forecast(ctx context.Context, req *curatorv1.ForecastRequest) (*curatorv1.ForecastResponse, error) {
	if _, known := curatorv1.ForecastRequest_Assume_name[int32(req.GetAssume())]; !known {
		return nil, fault.Field("assume", "%d is no kind of request that this server knows", req.GetAssume())
	}
	return scan(ctx, s, func() (*curatorv1.ForecastResponse, error) { return s.scheduler.Forecast(req), nil })
}

func (s *service) FreezeCluster(ctx context.Context, req *curatorv1.FreezeClusterRequest) (*curatorv1.FreezeClusterResponse, error) {
	policy, err := s.setPolicy(ctx, requestFor(ctx, req), func(tx *store.Tx, c *storagev1.Cluster) error {
		return budget.Freeze(c, req.GetReason(), tx.Caller().Name, tx.Now())
	})
	if err != nil {
		return nil, err
	}
	return &curatorv1.FreezeClusterResponse{Freeze: policy.FreezeProto()}, nil
}

func (s *service) UnfreezeCluster(ctx context.Context, req *curatorv1.UnfreezeClusterRequest) (*curatorv1.UnfreezeClusterResponse, error) {
	defer s.scheduler.Settle(ctx)
	return apply(ctx, s, requestFor(ctx, req), func(tx *store.Tx) (*curatorv1.UnfreezeClusterResponse, error) {
		_, err := tx.SetPolicy(func(c *storagev1.Cluster) error {
			c.Freeze = nil
			return nil
		})
		return &curatorv1.UnfreezeClusterResponse{Previous: tx.Policy().FreezeProto()}, err
	})
}

func (s *service) ProtectCluster(ctx context.Context, req *curatorv1.ProtectClusterRequest) (*curatorv1.ProtectClusterResponse, error) {
	standard := budget.Standard()
	_, err := s.setPolicy(ctx, requestFor(ctx, req), func(_ *store.Tx, c *storagev1.Cluster) error {
		c.Config.ProtectMembers, c.Config.RequireCleanup = true, true
		return budget.Put(c, standard)
	})
	config := configProto(s.store.Cluster().Config)
	config.ProtectMembers, config.RequireCleanup = true, true // which a dry run has not stored
	return &curatorv1.ProtectClusterResponse{Budget: budget.Proto(standard), Config: config}, err
}
