package agent

import (
	"context"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/curator/agent/internal/wireguard"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// begin returns the node if the cluster approves the clean-up, and nil otherwise.
func (s *session) begin(ctx context.Context) *curatorv1.Node {
	var resp *curatorv1.BeginDecommissionResponse
	s.try(ctx, &s.retries.begin, "cannot begin the decommission", func(ctx context.Context) (err error) {
		resp, err = s.api(s.conn).BeginDecommission(ctx, &curatorv1.BeginDecommissionRequest{RunId: s.runID, Hardware: s.hardware})
		return err
	})
	return resp.GetNode()
}

// startCleanup is the only way to the clean-up. It calls BeginDecommission before every run of the hook.
func (s *session) startCleanup(ctx context.Context) {
	runs := s.slot.retries[hooks.Decommission]
	if !s.due(runs) {
		return
	}
	n := s.begin(ctx)
	if !decide.Approved(n, s.folder.State()) {
		return
	}
	if runs.logged == "" {
		s.log.Info("cleaning up", "requested_by", n.GetDecommission().GetRequestedBy(), "forced", n.GetDecommission().GetForced())
	}
	s.launch(decide.CleanUp, n, s.cfg.DecommissionTimeout, s.cleanUp)
}

// cleanUp runs in the hook's goroutine, so that nothing can come between a success and saving it.
func (a *agent) cleanUp(ctx context.Context, n *curatorv1.Node) error {
	ended := a.runCleanup(ctx, n)
	result, err := decide.CleanupResult(ended, a.folder.State())
	if err != nil {
		return err
	}
	if err := a.folder.Update(func(st *statefile.State) { st.Cleanup = result.String() }); err != nil {
		// The hook may have wiped this very disk. Holding back the report would help nobody.
		a.log.Warn("the clean-up succeeded, but would run again after a crash before it is reported", "error", err)
	}
	return nil
}

// findCleanup returns nil if there is a clean-up that can run.
func (a *agent) findCleanup() error {
	if a.cfg.Decommission != nil {
		return nil
	}
	if _, err := a.hookRunner().Find(hooks.Decommission); err != nil {
		return fmt.Errorf("hook %s: %w", hooks.Decommission, err)
	}
	return nil
}

func (a *agent) runCleanup(ctx context.Context, n *curatorv1.Node) error {
	if err := a.findCleanup(); err != nil {
		return err
	}
	// A disk that takes no more writes is no reason to keep its data. This run at least remembers.
	_ = a.folder.Update(func(st *statefile.State) { st.CleanupStarted = true })
	if a.cfg.Decommission != nil {
		return a.cfg.Decommission(ctx, n)
	}
	return a.runHook(ctx, hooks.Decommission, n)
}

func (s *session) reportFailure(ctx context.Context) {
	if s.report(ctx, &curatorv1.ReportCleanupRequest{Result: &curatorv1.ReportCleanupRequest_Error{Error: s.progress.Failure}}) != nil {
		s.progress.Failure = ""
	}
}

// reportSuccess returns the node as the report left it, or nil.
func (s *session) reportSuccess(ctx context.Context) *curatorv1.Node {
	return s.report(ctx, &curatorv1.ReportCleanupRequest{Result: &curatorv1.ReportCleanupRequest_Success{Success: s.folder.State().Result()}})
}

// report returns the node as the report left it, or nil.
func (s *session) report(ctx context.Context, req *curatorv1.ReportCleanupRequest) *curatorv1.Node {
	var resp *curatorv1.ReportCleanupResponse
	req.Hardware = s.hardware
	s.try(ctx, &s.retries.report, "cannot report on the clean-up", func(ctx context.Context) (err error) {
		resp, err = s.api(s.conn).ReportCleanup(ctx, req)
		if client.Reason(err) == fault.Policy && req.GetSuccess() == curatorv1.Cleanup_CLEANUP_NO_HOOK {
			// Nothing has run, so the clean-up is owed again, and a hook that is added later gets its run.
			_ = s.folder.Update(func(st *statefile.State) { st.Cleanup = "" })
			s.slot.retries[hooks.Decommission].putOff()
			signal(s.wake)
		}
		return err
	})
	return resp.GetNode()
}

// destroyKeys rewrites the state last, because until then it says where the other copies are.
func (a *agent) destroyKeys() error {
	st := a.folder.State()
	err := wireguard.RemoveFiles(st.WireGuardFiles, st.WireGuardKey)
	if err == nil {
		err = a.folder.DropKeys()
	}
	if err != nil {
		return fmt.Errorf("the node is decommissioned, but its keys may still be on disk: %w", err)
	}
	a.log.Info("decommissioned, and the keys are destroyed")
	return nil
}
