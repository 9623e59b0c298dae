package management

import (
	"cmp"
	"context"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) StartMaintenance(ctx context.Context, req *curatorv1.StartMaintenanceRequest) (*curatorv1.StartMaintenanceResponse, error) {
	duration := req.GetDuration().AsDuration()
	if req.GetDuration() != nil && (duration <= 0 || duration > maxTTL) {
		return nil, fault.Field("duration", "the duration must be above zero and at most 100 years")
	}
	n, err := s.updateRequest(ctx, req, func(tx *store.Tx, n *node.Node) error {
		request := node.MaintenanceRequest{By: tx.Caller().Name, Reason: req.GetReason(), For: duration, Reboot: req.GetReboot()}
		return cmp.Or(n.StartMaintenance(request, tx.Now()), tx.UseFeature(node.Budgets))
	})
	return &curatorv1.StartMaintenanceResponse{Node: n}, err
}

func (s *service) EndMaintenance(ctx context.Context, req *curatorv1.EndMaintenanceRequest) (*curatorv1.EndMaintenanceResponse, error) {
	n, err := s.update(ctx, req, admission.Update, func(_ *store.Tx, n *node.Node) error {
		if n.Rebooting() || !req.GetOnlyReboot() {
			n.EndMaintenance()
		}
		return nil
	})
	return &curatorv1.EndMaintenanceResponse{Node: n}, err
}

func (s *service) ReportDrain(ctx context.Context, req *curatorv1.ReportDrainRequest) (*curatorv1.ReportDrainResponse, error) {
	n, err := s.updateRequest(ctx, req, func(_ *store.Tx, n *node.Node) error {
		return n.ReportDrain(req.GetHold(), req.GetDone(), req.GetProgress())
	})
	return &curatorv1.ReportDrainResponse{Node: n}, err
}

// updateRequest is [service.update] for a change that the scheduler may follow up at once. It returns the node as it is
// after that, if the request still stands.
func (s *service) updateRequest(ctx context.Context, t target, rule func(*store.Tx, *node.Node) error) (*curatorv1.Node, error) {
	n, err := writeNode(ctx, s, t, admission.Update, func(tx *store.Tx, n *node.Node) (*node.Node, error) { return n, rule(tx, n) })
	if err != nil {
		return nil, err
	}
	if n.Queued() && n.Turn() != nil && !requestFor(ctx, t).DryRun {
		s.scheduler.Settle(ctx)
		if now := s.store.Node(n.Id); now != nil && now.State == n.State && now.RequestTime().Equal(n.RequestTime()) {
			n = now.Node
		}
	}
	return n.Proto(), nil
}
