package curator

import (
	"context"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// withDossier makes a rule for [nodeService.updateSelf] of one that needs the node's dossier.
func withDossier(rule func(*node.Node, node.Dossier) error) func(*store.Tx, *node.Node) error {
	return func(tx *store.Tx, n *node.Node) error {
		return records.WithDossier(tx, n, func(d node.Dossier) error { return rule(n, d) })
	}
}

func (s *nodeService) BeginDecommission(ctx context.Context, req *curatorv1.BeginDecommissionRequest) (*curatorv1.BeginDecommissionResponse, error) {
	var expected []*curatorv1.Disk
	n, err := s.updateSelf(ctx, req, admission.BeginCleanup, withDossier(func(n *node.Node, d node.Dossier) error {
		expected = d.ExpectedDisks()
		return n.BeginDecommission()
	}))
	return &curatorv1.BeginDecommissionResponse{Node: n, ExpectedDisks: expected}, err
}

func (s *nodeService) ReportEraseProgress(ctx context.Context, req *curatorv1.ReportEraseProgressRequest) (*curatorv1.ReportEraseProgressResponse, error) {
	sum, err := node.ParseProgress(req)
	if err != nil {
		return nil, err
	}
	_, err = s.updateSelf(ctx, req, admission.Update, func(tx *store.Tx, n *node.Node) error { return records.SetProgress(tx, n, sum, req.GetDisks()) })
	return &curatorv1.ReportEraseProgressResponse{}, err
}

func (s *nodeService) ReportCleanup(ctx context.Context, req *curatorv1.ReportCleanupRequest) (*curatorv1.ReportCleanupResponse, error) {
	success := storagev1.Cleanup(req.GetSuccess())
	if success != node.CleanupDone && success != node.CleanupNoHook && req.GetError() == "" {
		return nil, fault.Field("result", "set success to CLEANUP_DONE or CLEANUP_NO_HOOK, or say in error why the clean-up failed")
	}
	report, err := node.ParseReport(req.GetReport(), auth.From(ctx).Key, s.store.Cluster().Known...)
	if err != nil {
		return nil, err
	}
	fail := func(message string) (*curatorv1.Node, error) {
		return s.updateSelf(ctx, req, admission.Update, withDossier(func(n *node.Node, d node.Dossier) error { return n.ReportFailure(message, report, d) }))
	}
	if req.GetError() != "" {
		n, err := fail(req.GetError())
		return &curatorv1.ReportCleanupResponse{Node: n}, err
	}
	n, err := s.updateSelf(ctx, req, admission.Update, withDossier(func(n *node.Node, d node.Dossier) error { return n.ReportSuccess(success, report, d) }))
	if reason := fault.ReasonOf(err); reason == fault.Policy || reason == fault.DisksOutstanding {
		// An agent may only repeat its report, and the operator must still learn why the node is stuck.
		_, _ = fail(err.Error())
	}
	return &curatorv1.ReportCleanupResponse{Node: n}, err
}
