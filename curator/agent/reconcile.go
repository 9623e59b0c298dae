package agent

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	stateNew             = curatorv1.NodeState_NODE_STATE_NEW
	stateStandby         = curatorv1.NodeState_NODE_STATE_STANDBY
	stateUp              = curatorv1.NodeState_NODE_STATE_UP
	stateRequested       = curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
	stateDecommissioning = curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	stateDecommissioned  = curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
)

// live reports whether the cluster takes the node's heartbeats and writes.
func live(n *curatorv1.Node) bool {
	return n.GetState() == stateUp || n.GetState() == stateRequested || n.GetState() == stateDecommissioning
}

// reconcile is one pass: it compares the node's record with what has been done, and does what is missing. It acts
// on where things stand and not on events, so a missed version, a lost reply and a restart need no code of their own.
func (s *session) reconcile(ctx context.Context) {
	s.try(ctx, &s.retries.save, "the state folder is out of date", func(context.Context) error { return s.folder.save() })
	if !s.self.Synced() {
		if s.seen != nil && !cleanupOwed(s.seen) && !s.folder.state().cleaned() {
			s.startHook(ctx, s.seen) // only the clean-up needs the cluster
		}
		return
	}
	resynced := s.resynced.Swap(false)
	n, _ := s.self.Get(s.nodeID)
	if !bytes.Equal(n.GetKeyFingerprint(), s.key[:]) {
		s.doubtIdentity(ctx)
		return
	}
	if resynced || n.GetState() != s.seen.GetState() || n.GetCloned() != s.seen.GetCloned() {
		// What was refused or lost before may work now.
		s.retries.commit.reset()
		s.retries.begin.reset()
		s.retries.report.reset()
		s.published.recheck()
	}
	s.logChanges(n)
	s.seen = n
	s.try(ctx, &s.retries.nodeFile, "cannot write "+nodeFile, func(context.Context) error { return s.writeNodeFile(n) })

	if n.GetState() == stateStandby {
		s.try(ctx, &s.retries.commit, "cannot commit the enrolment", func(ctx context.Context) error {
			_, err := s.api(s.conn).Commit(ctx, &curatorv1.CommitRequest{})
			return err
		})
	}
	if s.folder.state().cleaned() {
		s.setBeating(false)
		s.mesh.stopWatch()
		s.reportSuccess(ctx, n)
		return
	}
	if confirmed(n) {
		s.end(ErrDecommissionedElsewhere)
		return
	}

	s.setBeating(live(n) && s.announced)
	if live(n) {
		s.publish(ctx, n)
		s.announced = true
		s.setBeating(true)
		s.rotateKey(ctx, n)
	}
	s.maintainMesh(ctx, n)
	s.acknowledge(ctx, n)
	s.reportFailure(ctx, n)
	s.startHook(ctx, n)
}

// doubtIdentity is for a record that is gone or has another key. Only the cluster's own word ends the agent.
func (s *session) doubtIdentity(ctx context.Context) {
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
		case state == stateNew:
			s.log.Info("waiting for approval: run curatorctl node approve " + n.GetName())
		case state == stateUp && s.folder.state().cleaned():
			s.log.Warn("this machine is cleaned up, but its record is UP again, as after a restore. It sends no heartbeats " +
				"and runs no hooks. To finish, run curatorctl node decommission " + n.GetName())
		case state == stateRequested && len(n.GetHolds()) > 0:
			s.log.Info("a decommission is requested", "waiting", nodeview.WaitingFor(n))
		default:
			s.log.Info("the node is " + nodeview.StateName(state))
		}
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
	data := nodeJSON(n)
	if bytes.Equal(data, a.nodeJSON) {
		return nil
	}
	if err := replaceFile(a.folder.path(nodeFile), data, volatile); err != nil {
		return err
	}
	a.nodeJSON = data
	return nil
}
