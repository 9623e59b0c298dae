package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// hasRebootHook is true also of a hook that cannot run, which then fails the reboot with its reason.
func (a *agent) hasRebootHook() bool {
	_, err := a.hookRunner().Find(hooks.Reboot)
	return !errors.Is(err, hooks.ErrNoHook)
}

// startReboot is the only way to the reboot hook. It calls BeginReboot before every run.
func (s *session) startReboot(ctx context.Context, n *curatorv1.Node) {
	if !s.due(s.slot.retries[hooks.Reboot]) {
		return
	}
	req := &curatorv1.BeginRebootRequest{RequestTime: n.GetMaintenance().GetRequestTime(), BootId: s.bootID, Hardware: s.hardware}
	started := decide.Started(n, s.folder.State())
	if started != nil {
		req.BootId = started.BootID
	}
	approved := s.try(ctx, &s.retries.reboot, "cannot begin the reboot", func(ctx context.Context) error {
		_, err := s.api(s.conn).BeginReboot(ctx, req)
		return err
	})
	if approved && started == nil {
		s.log.Info("rebooting", "requested_by", n.GetMaintenance().GetRequestedBy(), "reason", n.GetMaintenance().GetReason())
		s.launch(decide.Reboot, n, s.cfg.RebootTimeout, s.runRebootHook)
	}
}

func (a *agent) runRebootHook(ctx context.Context, n *curatorv1.Node) error {
	// On a disk that takes no more writes, the boot id in the record still keeps the next boot from running the hook.
	note := func(run *statefile.Reboot) { _ = a.folder.Update(func(st *statefile.State) { st.Reboot = run }) }
	note(&statefile.Reboot{Request: decide.RebootRequest(n), BootID: a.bootID})
	err := a.runHook(ctx, hooks.Reboot, n)
	switch {
	case err == nil || a.slot.ctx.Err() != nil: // the shutdown itself stops the agent, and with it the hook
		note(&statefile.Reboot{Request: decide.RebootRequest(n), BootID: a.bootID, Ended: err == nil})
	case errors.Is(err, hooks.ErrNoHook):
		note(nil)
		return fmt.Errorf("the hook %s is gone; put it back, or cancel the reboot", hooks.Reboot)
	default:
		note(nil)
	}
	return err
}

func (a *agent) runReadyHook(ctx context.Context, n *curatorv1.Node) error {
	return a.runHook(ctx, hooks.Ready, n)
}

func (s *session) reportRebootFailure(ctx context.Context, n *curatorv1.Node) {
	failure := cmp.Or(s.progress.RebootFailure, decide.Interrupted)
	if s.reportReboot(ctx, n, &curatorv1.ReportRebootRequest{Result: &curatorv1.ReportRebootRequest_Error{Error: failure}}) {
		s.progress.RebootFailure = ""
	}
}

func (s *session) finishReboot(ctx context.Context, n *curatorv1.Node) {
	if s.reportReboot(ctx, n, &curatorv1.ReportRebootRequest{Result: &curatorv1.ReportRebootRequest_BootId{BootId: s.bootID}}) {
		s.log.Info("the reboot is over")
	}
}

func (s *session) reportReboot(ctx context.Context, n *curatorv1.Node, req *curatorv1.ReportRebootRequest) bool {
	req.RequestTime, req.Hardware = n.GetMaintenance().GetRequestTime(), s.hardware
	return s.try(ctx, &s.retries.reboot, "cannot report on the reboot", func(ctx context.Context) error {
		_, err := s.api(s.conn).ReportReboot(ctx, req)
		return err
	})
}
