package curator

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/schedule"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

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

// agentRequest returns the write that an agent's message asks for, with the run and the hardware that it names.
func (s *nodeService) agentRequest(caller *auth.Caller, message proto.Message, action admission.Action) (request store.Request, err error) {
	request = caller.Request()
	request.Action, request.Heartbeats = action, s.health
	if m, ok := message.(interface{ GetRunId() uint64 }); ok {
		request.Caller.RunID = m.GetRunId()
	}
	if m, ok := message.(interface{ GetHardware() *curatorv1.Hardware }); ok {
		request.Caller.Hardware, err = node.ParseHardware("hardware", m.GetHardware())
	}
	return request, err
}

// updateSelf applies rule to the caller's own record, and returns that as it then is.
func (s *nodeService) updateSelf(ctx context.Context, message proto.Message, action admission.Action, rule func(*store.Tx, *node.Node) error) (*curatorv1.Node, error) {
	caller := auth.From(ctx)
	request, err := s.agentRequest(caller, message, action)
	if err != nil {
		return nil, err
	}
	on, run := request.Caller.Hardware, request.Caller.RunID
	if action == admission.BeginCleanup || action == admission.RotateKey {
		// An agent that asks is alive, whether or not its heartbeats arrive.
		if caller.Node.RunsOn(on, run) {
			s.health.NoteRun(caller.Node.Id, run)
		}
	}
	n, err := nodeProto(schedule.Apply(ctx, s.scheduler, request, editSelf(caller, rule)))
	if fault.ReasonOf(err) == fault.OtherHardware {
		// An older agent reports no hardware, and the operator must still learn why it is stuck. Its next try comes here again.
		request.Action = admission.ReportHardware
		_, _ = store.Apply(ctx, s.store, request, editSelf(caller, func(_ *store.Tx, n *node.Node) error {
			n.ReportHardware(on, nil, run)
			return nil
		}))
	}
	return n, err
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
	var facts []byte
	hasFacts := req.GetFacts() != nil
	if hasFacts {
		if facts, err = node.EncodeFacts(req.GetFacts()); err != nil {
			return nil, err
		}
	}
	_, err = s.updateSelf(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error {
		n.NoteBoot(tx.Caller().Hardware, req.GetRunId())
		if err := n.SetStatus(status, req.GetRunId(), tx.Now()); err != nil || !hasFacts {
			return err
		}
		return records.SetFacts(tx, n, facts)
	})
	return &curatorv1.UpdateStatusResponse{TookFacts: hasFacts}, err
}

func (s *nodeService) UpdateFacts(ctx context.Context, req *curatorv1.UpdateFactsRequest) (*curatorv1.UpdateFactsResponse, error) {
	facts, err := node.EncodeFacts(req.GetFacts())
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error { return records.SetFacts(tx, n, facts) })
	return &curatorv1.UpdateFactsResponse{}, err
}

func (s *nodeService) UpdateClusternet(ctx context.Context, req *curatorv1.UpdateClusternetRequest) (*curatorv1.UpdateClusternetResponse, error) {
	clusternet, err := node.ParseClusternet(req.GetClusternet())
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error { return n.SetClusternet(clusternet, tx.Cluster().Networks) })
	return &curatorv1.UpdateClusternetResponse{}, err
}

func (s *nodeService) RotateKey(ctx context.Context, req *curatorv1.RotateKeyRequest) (*curatorv1.RotateKeyResponse, error) {
	key, err := identity.PublicFingerprint(req.GetPublicKey())
	if err != nil {
		return nil, fault.Field("public_key", "the new key: %v", err)
	}
	_, err = s.updateSelf(ctx, req, admission.RotateKey, func(_ *store.Tx, n *node.Node) error { return n.Rotate(key) })
	return &curatorv1.RotateKeyResponse{}, err
}

func (s *nodeService) ReportHardware(ctx context.Context, req *curatorv1.ReportHardwareRequest) (*curatorv1.ReportHardwareResponse, error) {
	if req.GetHardware() == nil {
		return nil, fault.Field("hardware", "the request has no hardware; send an empty one for a machine that has no identity")
	}
	remembered, err := node.ParseHardware("remembered", req.GetRemembered())
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, req, admission.ReportHardware, func(tx *store.Tx, n *node.Node) error {
		n.ReportHardware(tx.Caller().Hardware, remembered, req.GetRunId())
		return nil
	})
	return &curatorv1.ReportHardwareResponse{}, err
}

func (s *nodeService) ReportRollback(ctx context.Context, req *curatorv1.ReportRollbackRequest) (*curatorv1.ReportRollbackResponse, error) {
	_, err := s.updateSelf(ctx, req, admission.Update, func(_ *store.Tx, n *node.Node) error { return n.ReportRollback(req.GetRollbackId(), req.GetSign()) })
	return &curatorv1.ReportRollbackResponse{}, err
}
