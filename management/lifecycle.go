package management

import (
	"context"
	"slices"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) ApproveNode(ctx context.Context, req *curatorv1.ApproveNodeRequest) (*curatorv1.ApproveNodeResponse, error) {
	n, err := s.update(ctx, req, admission.Approve, func(_ *store.Tx, n *node.Node) error { return n.Approve() })
	return &curatorv1.ApproveNodeResponse{Node: n}, err
}

func (s *service) RejectNode(ctx context.Context, req *curatorv1.RejectNodeRequest) (*curatorv1.RejectNodeResponse, error) {
	kept, err := writeNode(ctx, s, req, admission.Update, func(tx *store.Tx, n *node.Node) (*node.Node, error) {
		stays, err := n.Reject()
		if err != nil || stays {
			return n, err
		}
		tx.Delete(n)
		return nil, nil
	})
	if kept == nil {
		return &curatorv1.RejectNodeResponse{}, err
	}
	return &curatorv1.RejectNodeResponse{Node: kept.Proto()}, nil
}

func (s *service) UpdateNodeRoles(ctx context.Context, req *curatorv1.UpdateNodeRolesRequest) (*curatorv1.UpdateNodeRolesResponse, error) {
	add, err := node.ParseRoles("add", req.GetAdd())
	if err != nil {
		return nil, err
	}
	remove, err := node.ParseRoles("remove", req.GetRemove())
	if err != nil {
		return nil, err
	}
	for _, r := range add {
		if slices.Contains(remove, r) {
			return nil, fault.Field("remove", "the role %s is both added and removed; choose one", node.RoleName(r))
		}
	}
	action := admission.Update
	if slices.Contains(add, node.ConsensusMember) {
		action = admission.AddMember
	}
	n, err := s.update(ctx, req, action, func(_ *store.Tx, n *node.Node) error {
		for _, r := range remove {
			n.RemoveRole(r)
		}
		for _, r := range add {
			if err := n.AddRole(r); err != nil {
				return err
			}
		}
		return nil
	})
	return &curatorv1.UpdateNodeRolesResponse{Node: n}, err
}

func (s *service) HoldNode(ctx context.Context, req *curatorv1.HoldNodeRequest) (*curatorv1.HoldNodeResponse, error) {
	n, err := s.update(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error {
		return n.Hold(req.GetHold().GetName(), req.GetHold().GetReason(), req.GetHold().GetOwner(), tx.Caller().Name)
	})
	return &curatorv1.HoldNodeResponse{Node: n}, err
}

func (s *service) ReleaseNode(ctx context.Context, req *curatorv1.ReleaseNodeRequest) (*curatorv1.ReleaseNodeResponse, error) {
	n, err := s.updateRequest(ctx, req, func(_ *store.Tx, n *node.Node) error {
		return n.Release(req.GetHold(), auth.From(ctx).Name(), req.GetOwner())
	})
	return &curatorv1.ReleaseNodeResponse{Node: n}, err
}

func (s *service) DecommissionNode(ctx context.Context, req *curatorv1.DecommissionNodeRequest) (*curatorv1.DecommissionNodeResponse, error) {
	n, err := s.updateRequest(ctx, req, func(tx *store.Tx, n *node.Node) error {
		request := n.RequestDecommission
		if req.GetForce() {
			request = n.ForceDecommission
		}
		if err := request(auth.From(ctx).Name(), tx.Now()); err != nil {
			return err
		}
		tx.Policy().Enqueue(n)
		return nil
	})
	return &curatorv1.DecommissionNodeResponse{Node: n}, err
}

func (s *service) CancelDecommission(ctx context.Context, req *curatorv1.CancelDecommissionRequest) (*curatorv1.CancelDecommissionResponse, error) {
	n, err := s.update(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error {
		forced := n.State == node.Decommissioned
		err := n.CancelDecommission()
		// Saving the machine matters more than its place in the mesh, which its agent publishes again.
		if forced && !tx.ClusternetFits(n) {
			n.Clusternet = nil
		}
		return err
	})
	return &curatorv1.CancelDecommissionResponse{Node: n}, err
}

func (s *service) DeleteNode(ctx context.Context, req *curatorv1.DeleteNodeRequest) (*curatorv1.DeleteNodeResponse, error) {
	return writeNode(ctx, s, req, admission.Update, func(tx *store.Tx, n *node.Node) (*curatorv1.DeleteNodeResponse, error) {
		tx.Delete(n)
		return &curatorv1.DeleteNodeResponse{}, n.CheckDelete(req.GetForce())
	})
}

func (s *service) ReplaceNode(ctx context.Context, req *curatorv1.ReplaceNodeRequest) (*curatorv1.ReplaceNodeResponse, error) {
	ticket, encoded, err := s.newTicket(ctx, req.GetTtl())
	if err != nil {
		return nil, err
	}
	ticket.MaxUses, ticket.AutoApprove = 1, true
	n, err := s.update(ctx, req, admission.Replace, func(tx *store.Tx, n *node.Node) error {
		if err := n.Replace(ticket.Id); err != nil {
			return err
		}
		ticket.ReplacesNodeId = n.Id
		return records.AddTicket(tx, ticket)
	})
	return &curatorv1.ReplaceNodeResponse{Node: n, Ticket: encoded}, err
}

func (s *service) RequestKeyRotation(ctx context.Context, req *curatorv1.RequestKeyRotationRequest) (*curatorv1.RequestKeyRotationResponse, error) {
	n, err := s.update(ctx, req, admission.Update, func(_ *store.Tx, n *node.Node) error { return n.RequestRotation() })
	return &curatorv1.RequestKeyRotationResponse{Node: n}, err
}

func (s *service) AcceptHardware(ctx context.Context, req *curatorv1.AcceptHardwareRequest) (*curatorv1.AcceptHardwareResponse, error) {
	n, err := s.update(ctx, req, admission.Update, func(_ *store.Tx, n *node.Node) error {
		n.AcceptHardware()
		return nil
	})
	return &curatorv1.AcceptHardwareResponse{Node: n}, err
}
