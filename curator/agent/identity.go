package agent

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/decide"
	"github.com/nodecurator/nodecurator/curator/agent/internal/facts"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/hardware"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func newRollbackID() string { return strings.ToLower(rand.Text()[:16]) }

// justEnrolled reports whether this pass is about to commit the enrolment, or to write the node's first status. That makes
// its next version, so saving this one would be in vain.
func (s *session) justEnrolled(n *curatorv1.Node) bool {
	saved := s.folder.State()
	approved := n.GetState() == curatorv1.NodeState_NODE_STATE_STANDBY || n.GetState() == curatorv1.NodeState_NODE_STATE_UP
	untried := !s.announced && !s.retries.commit.hasFailed()
	bound := n.GetHardware() != nil && saved.Hardware != nil && hardware.Allows(saved.Hardware.Proto(), s.hardware) && hardware.Allows(n.GetHardware(), s.hardware)
	return approved && untried && bound && n.GetStatus() == nil && saved.Version == 0
}

// remember saves what a current record says of this machine's claim to be the node, and logs a new doubt about it.
func (s *session) remember(n *curatorv1.Node) {
	before := s.folder.State()
	// Unless something rests on it, a look at each change of the record would only cost time.
	matters := n.GetDecommission() != nil || n.GetKeyRotationRequested() || !hardware.Allows(n.GetHardware(), s.hardware) || s.onOtherHardware
	if matters {
		s.detectHardware(hardware.Host.Detect)
	} else if time.Since(s.detected) >= recheckInterval {
		s.detectHardware(facts.DetectShared)
	}
	if s.justEnrolled(n) {
		return
	}
	// If this fails, the state is right in memory, and reconcile saves it again.
	_ = s.folder.Update(func(st *statefile.State) {
		st.Name = n.GetName()
		decide.Remember(st, n, s.hardware, newRollbackID)
	})
	saved := s.folder.State()
	if saved.Name != before.Name {
		s.log.Info("the node has a new name, which this log uses from the agent's next start", "name", saved.Name)
	}

	bound := saved.Hardware.Proto()
	if other := !hardware.Allows(bound, s.hardware); other != s.onOtherHardware {
		s.onOtherHardware = other
		s.published.recheck()
		if other {
			s.log.Warn("this is not the hardware that the node is bound to, as after copying a disk or swapping a mainboard, so the agent starts no clean-up. "+
				"If this machine is the node now, run curatorctl node accept-hardware "+n.GetName()+". If it is a copy, stop the agent, empty its state folder and enrol it again",
				"bound_to", hardware.Describe(bound), "this_machine", hardware.Describe(s.hardware))
		}
	}
	if saved.RollbackID != "" && (saved.RollbackID != before.RollbackID || s.seen == nil) {
		s.log.Warn("the cluster has gone back in time, so the agent starts no clean-up until an operator confirms that this machine is the node, "+
			"with curatorctl node release "+n.GetName()+" rolled-back", "once_refused", saved.Refused)
	}
}

func (s *session) reportHardware(ctx context.Context) {
	s.progress.ReportedHardware = s.try(ctx, &s.retries.hardware, "cannot report the hardware", func(ctx context.Context) error {
		_, err := s.api(s.conn).ReportHardware(ctx, &curatorv1.ReportHardwareRequest{
			Hardware: s.hardware, Remembered: s.folder.State().Hardware.Proto(), RunId: s.runID,
		})
		return err
	})
}

func (s *session) reportRollback(ctx context.Context) {
	s.try(ctx, &s.retries.rollback, "cannot ask for an operator's confirmation", func(ctx context.Context) error {
		saved := s.folder.State()
		_, err := s.api(s.conn).ReportRollback(ctx, &curatorv1.ReportRollbackRequest{
			RollbackId: saved.RollbackID, Sign: decide.RollbackSign(saved), Hardware: s.hardware,
		})
		return err
	})
}

// detectHardware looks again if only network cards identify the machine, since one can appear late in a boot.
func (a *agent) detectHardware(detect func(hardware.Host) *curatorv1.Hardware) {
	if h := a.hardware; h.GetSystemUuid()+h.GetSystemSerial()+h.GetDeviceTreeSerial() == "" {
		a.hardware, a.detected = detect(a.host()), time.Now()
	}
}
