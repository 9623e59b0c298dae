package agent

import (
	"context"
	"errors"
	"fmt"
	"strings"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The steps of a decommission, and what the next start does after a crash that follows each:
//
//	acknowledge     the record is DECOMMISSIONING                 asks for leave
//	startCleanup    the cluster gives leave, and the hook runs    ends what is left of the hook, and asks again
//	cleanUp         its success is saved                          reports it, and runs no hook
//	reportSuccess   the record is DECOMMISSIONED                  sees that, and destroys the keys
//	destroyKeys     only a note is left                           returns at once
//
// Leave to clean up is never saved, and is good for one run of the hook.

type cleanupProgress struct {
	// retry spaces out the runs.
	retry retry
	// failure is why the last run failed, until that is reported.
	failure string
}

// cleanupOwed reports whether the cluster waits for this machine to clean up.
func cleanupOwed(n *curatorv1.Node) bool {
	return n.GetState() == stateDecommissioning ||
		n.GetState() == stateDecommissioned && n.GetDecommission().GetCleanup() == curatorv1.Cleanup_CLEANUP_UNCONFIRMED
}

func confirmed(n *curatorv1.Node) bool { return n.GetState() == stateDecommissioned && !cleanupOwed(n) }

// acknowledge takes up a request. It races a cancel, so it starts nothing: the watch shows who won.
func (s *session) acknowledge(ctx context.Context, n *curatorv1.Node) {
	if n.GetState() == stateRequested && len(n.GetHolds()) == 0 && !n.GetCloned() {
		s.begin(ctx)
	} else if !cleanupOwed(n) {
		s.retries.begin.reset()
	}
}

// begin returns the node if the cluster gives leave to clean up, and nil otherwise.
func (s *session) begin(ctx context.Context) *curatorv1.Node {
	var resp *curatorv1.BeginDecommissionResponse
	s.try(ctx, &s.retries.begin, "cannot begin the decommission", func(ctx context.Context) (err error) {
		resp, err = s.api(s.conn).BeginDecommission(ctx, &curatorv1.BeginDecommissionRequest{RunId: s.runID})
		return err
	})
	return resp.GetNode()
}

// startCleanup is the only way to the clean-up. No hook may be running.
func (s *session) startCleanup(ctx context.Context) {
	if !s.due(&s.cleanup.retry) {
		return
	}
	n := s.begin(ctx)
	if !cleanupOwed(n) {
		return
	}
	if s.cleanup.retry.logged == "" {
		s.log.Info("cleaning up", "requested_by", n.GetDecommission().GetRequestedBy(), "forced", n.GetDecommission().GetForced())
	}
	s.hooks.launch(hookDecommission, s.cfg.DecommissionTimeout, func(ctx context.Context) error { return s.cleanUp(ctx, n) })
}

// cleanUp runs in the hook's goroutine, so that nothing can come between a success and saving it.
func (a *agent) cleanUp(ctx context.Context, n *curatorv1.Node) error {
	var err error
	if a.cfg.Decommission != nil {
		err = a.cfg.Decommission(ctx, n)
	} else {
		err = a.runHook(ctx, hookDecommission, n)
	}
	result := curatorv1.Cleanup_CLEANUP_DONE
	if errors.Is(err, errNoHook) {
		result = curatorv1.Cleanup_CLEANUP_NO_HOOK
	} else if err != nil {
		return err
	}
	if err := a.folder.update(func(st *state) { st.Cleanup = result.String() }); err != nil {
		// The hook may have wiped this very disk. Holding back the report would help nobody.
		a.log.Warn("the clean-up succeeded, but would run again after a crash before it is reported", "error", err)
	}
	return nil
}

func (a *agent) cleanupFailed(err error) {
	a.cleanup.retry.failed(a.log, "the clean-up failed", err)
	const kept = 1 << 10 // by the cluster
	text := "the clean-up failed without saying why"
	if err.Error() != "" {
		text = err.Error()
	}
	a.cleanup.failure = strings.ToValidUTF8(text[:min(len(text), kept)], "?")
}

func (s *session) reportFailure(ctx context.Context, n *curatorv1.Node) {
	if s.cleanup.failure == "" {
		return
	}
	req := &curatorv1.ReportCleanupRequest{Result: &curatorv1.ReportCleanupRequest_Error{Error: s.cleanup.failure}}
	if !cleanupOwed(n) || s.report(ctx, req) != nil {
		s.cleanup.failure = ""
	}
}

// reportSuccess is all that is left to do for a machine that is cleaned up. If a restore has taken the record back,
// it waits for the decommission to be asked for or released again, so that the record ends up telling the truth.
func (s *session) reportSuccess(ctx context.Context, n *curatorv1.Node) {
	s.acknowledge(ctx, n)
	if cleanupOwed(n) {
		n = s.report(ctx, &curatorv1.ReportCleanupRequest{Result: &curatorv1.ReportCleanupRequest_Success{Success: s.folder.state().cleanup()}})
	}
	if confirmed(n) {
		_ = s.writeNodeFile(n) // a courtesy, on a disk that may be wiped
		s.end(errFinished)
	}
}

// report returns the node as the report left it, or nil.
func (s *session) report(ctx context.Context, req *curatorv1.ReportCleanupRequest) *curatorv1.Node {
	var resp *curatorv1.ReportCleanupResponse
	s.try(ctx, &s.retries.report, "cannot report on the clean-up", func(ctx context.Context) (err error) {
		resp, err = s.api(s.conn).ReportCleanup(ctx, req)
		return err
	})
	return resp.GetNode()
}

// destroyKeys rewrites the state last, because until then it says where the other copies are.
func (a *agent) destroyKeys() error {
	err := removeMeshFiles(a.folder.state())
	if err == nil {
		err = a.folder.update(func(st *state) {
			*st = state{Format: stateFormat, NodeID: st.NodeID, Name: st.Name, Cleanup: st.Cleanup, Decommissioned: true}
		})
	}
	if err != nil {
		return fmt.Errorf("the node is decommissioned, but its keys may still be on disk: %w", err)
	}
	a.log.Info("decommissioned, and the keys are destroyed")
	return nil
}
