package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/internal/atomicfile"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const nodeFile = "node.json"

// reconcile is one pass: it reads the node's record, and carries out what [decide.Next] makes of it.
func (s *session) reconcile(ctx context.Context) {
	s.try(ctx, &s.retries.save, "the state folder is out of date", func(context.Context) error { return s.folder.Save() })
	n, local := s.seen, decide.Local{Key: s.key, Synced: s.self.Synced(), HasHooks: s.cfg.HooksDir != "", BootID: s.bootID}
	if local.Synced {
		resynced := s.resynced.Swap(false)
		n, _ = s.self.Get(s.nodeID)
		if decide.HasKey(n, s.key) {
			s.observe(ctx, n, resynced)
		}
	}
	for ctx.Err() == nil {
		local.Saved, local.Progress, local.Hardware = s.folder.State(), s.progress, s.hardware
		d := decide.Next(n, &local)
		if d.Action == decide.Wait {
			return
		}
		s.log.Debug("acting on the record", "reason", d.Reason)
		local.Tried[d.Action] = true
		n = s.perform(ctx, d.Action, n)
	}
}

// observe takes in a current record that is this agent's.
func (s *session) observe(ctx context.Context, n *curatorv1.Node, resynced bool) {
	if resynced || n.GetState() != s.seen.GetState() || n.GetCloned() != s.seen.GetCloned() || len(n.GetHolds()) < len(s.seen.GetHolds()) {
		// What was refused or lost before may work now.
		s.retries.commit.reset()
		s.retries.begin.reset()
		s.retries.report.reset()
		s.retries.reboot.reset()
		s.retries.hardware.reset()
		s.retries.rollback.reset()
		s.published.recheck()
	}
	if len(n.GetDecommission().GetAttestations()) > len(s.seen.GetDecommission().GetAttestations()) {
		s.slot.retries[hooks.Decommission].reset()
		s.retries.report.reset()
	}
	if !decide.NeedsApproval(n) {
		s.retries.begin.reset()
	}
	s.logChanges(n)
	s.remember(n)
	s.seen = n
	s.progress.Observe(n)
	if !s.justEnrolled(n) {
		s.try(ctx, &s.retries.nodeFile, "cannot write "+nodeFile, func(context.Context) error { return s.writeNodeFile(n) })
	}
	saved := s.folder.State()
	s.forced.Store(nodeview.Unconfirmed(n))
	s.setBeating((s.announced || s.forced.Load()) && decide.SendsHeartbeats(n, &decide.Local{Saved: saved, Hardware: s.hardware}))
	if saved.Cleaned() {
		s.mesh.stopWatch()
	}
}

// perform makes one try at an action, if that is due, and returns the record to go on with.
func (s *session) perform(ctx context.Context, action decide.Action, n *curatorv1.Node) *curatorv1.Node {
	switch action {
	case decide.VerifyIdentity:
		s.verifyIdentity(ctx)
	case decide.ReportHardware:
		s.reportHardware(ctx)
	case decide.ReportRollback:
		s.reportRollback(ctx)
	case decide.Commit:
		s.try(ctx, &s.retries.commit, "cannot commit the enrolment", func(ctx context.Context) error {
			_, err := s.api(s.conn).Commit(ctx, &curatorv1.CommitRequest{})
			return err
		})
	case decide.Publish:
		if !s.inMemory() { // or it would describe an empty root folder
			s.publish(ctx, n)
		}
		s.announced = true
		s.setBeating(true)
	case decide.RotateKey:
		s.rotateKey(ctx)
	case decide.MaintainMesh:
		s.maintainMesh(ctx, n)
	case decide.Acknowledge:
		s.begin(ctx)
	case decide.CleanUp:
		s.startCleanup(ctx)
	case decide.ReportFailure:
		s.reportFailure(ctx, n)
	case decide.ReportSuccess:
		return cmp.Or(s.reportSuccess(ctx, n), n)
	case decide.RunChangedHook, decide.RunLastChangedHook:
		if action == decide.RunLastChangedHook || s.due(s.slot.retries[hooks.Changed]) {
			s.launch(action, n, s.cfg.HookTimeout, s.runChangedHook)
		}
	case decide.RunMeshHook:
		if s.due(s.slot.retries[hooks.Mesh]) {
			s.launch(action, n, s.cfg.HookTimeout, s.runMeshHook)
		}
	case decide.Reboot:
		s.startReboot(ctx, n)
	case decide.RunReadyHook:
		if s.due(s.slot.retries[hooks.Ready]) {
			s.launch(action, n, s.cfg.RebootTimeout, s.runReadyHook)
		}
	case decide.ReportRebootFailure:
		s.reportRebootFailure(ctx, n)
	case decide.FinishReboot:
		s.finishReboot(ctx, n)
	case decide.Finish:
		_ = s.writeNodeFile(n) // a courtesy, on a disk that may be wiped
		s.end(errFinished)
	case decide.StopAsCopy:
		if n.GetDecommission().GetCleanup() == curatorv1.Cleanup_CLEANUP_ATTESTED {
			s.end(fmt.Errorf("an operator has attested that node %s was destroyed, so the agent starts no clean-up, and this machine may still hold its data. "+
				"To erase it, empty %s, enrol it again and decommission it", n.GetName(), s.cfg.StateDir))
		}
		s.end(ErrDecommissionedElsewhere) // the first cause counts
	}
	return n
}

func (s *session) verifyIdentity(ctx context.Context) {
	s.try(ctx, &s.retries.identity, "cannot tell whether this node still exists", func(ctx context.Context) error {
		if _, err := s.api(s.conn).WhoAmI(ctx, &curatorv1.WhoAmIRequest{}); err != nil {
			return err
		}
		return errors.New("a member still knows its key, but its record does not have it")
	})
}

func (s *session) logChanges(n *curatorv1.Node) {
	if state := n.GetState(); state != s.seen.GetState() {
		switch {
		case state == curatorv1.NodeState_NODE_STATE_NEW:
			s.log.Info("waiting for approval: run curatorctl node approve " + n.GetName())
		case state == curatorv1.NodeState_NODE_STATE_UP && s.folder.State().Cleaned():
			s.log.Warn("this machine is cleaned up, but its record is UP again, as after a restore. It sends no heartbeats " +
				"and runs no hooks. To finish, run curatorctl node decommission " + n.GetName())
		case state == curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED && len(n.GetHolds()) > 0:
			s.log.Info("a decommission is requested", "waiting", nodeview.WaitingFor(n))
		default:
			s.log.Info("the node is " + nodeview.StateName(state))
		}
	}
	if phase := n.GetMaintenance().GetPhase(); phase != s.seen.GetMaintenance().GetPhase() {
		s.log.Info("the maintenance is " + cmp.Or(nodeview.PhaseName(phase), "over"))
	}
	if n.GetCloned() && !s.seen.GetCloned() {
		s.log.Warn("another live agent has this identity, as after cloning a disk. On the copy, stop the agent, empty its state folder and enrol it again")
	}
}

// nodeJSON returns one line, as "curatorctl node watch -o json" prints it.
func nodeJSON(n *curatorv1.Node) []byte {
	data, _ := json.Marshal(nodeview.From(n)) // plain data cannot fail
	return append(data, '\n')
}

// writeNodeFile costs no fsync, since every start writes the file again.
func (a *agent) writeNodeFile(n *curatorv1.Node) error {
	if proto.Equal(n, a.written) {
		return nil
	}
	if err := atomicfile.Write(a.folder.Path(nodeFile), nodeJSON(n), atomicfile.SoleWriter, atomicfile.NoSync); err != nil {
		return err
	}
	a.written = n
	return nil
}
