package curator

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *nodeService) BeginReboot(ctx context.Context, req *curatorv1.BeginRebootRequest) (*curatorv1.BeginRebootResponse, error) {
	n, err := s.updateSelf(ctx, req, admission.BeginReboot, func(_ *store.Tx, n *node.Node) error {
		return n.BeginReboot(req.GetRequestTime().AsTime(), req.GetBootId())
	})
	return &curatorv1.BeginRebootResponse{Node: n}, err
}

func (s *nodeService) ReportReboot(ctx context.Context, req *curatorv1.ReportRebootRequest) (*curatorv1.ReportRebootResponse, error) {
	n, err := s.updateSelf(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error {
		if req.GetError() != "" {
			n.FailReboot(req.GetRequestTime().AsTime(), req.GetError())
			return nil
		}
		return n.FinishReboot(req.GetRequestTime().AsTime(), req.GetBootId(), tx.Now())
	})
	return &curatorv1.ReportRebootResponse{Node: n}, err
}
