package agent

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/protobuf/proto"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// recheckInterval is how often the agent looks at the machine again, and the longest time between two passes.
const recheckInterval = time.Minute

// publishProgress tracks the parts of the record that the node writes.
type publishProgress struct {
	// checked is when they last fell due, and route what the local address was then.
	checked time.Time
	route   netip.Addr

	statusDue, clusternetDue bool
	status, clusternet       retry
	facts                    factsProgress
}

func (p *publishProgress) recheck() {
	p.checked = time.Time{}
	p.status.reset()
	p.clusternet.reset()
	p.facts.retry.reset()
}

// publish writes the status, the facts and the clusternet if the record differs. A change of the record alone does not make
// it look: that is the work of a clone that is not flagged yet, and answering it would make the two flap.
func (s *session) publish(ctx context.Context, n *curatorv1.Node) {
	p, route := &s.published, *s.route.Load()
	if p.checked.IsZero() || time.Since(p.checked) >= recheckInterval || route != p.route {
		p.checked, p.route, p.statusDue, p.clusternetDue = time.Now(), route, true, true
		p.facts.due = true
	}
	s.sleep = min(s.sleep, recheckInterval-time.Since(p.checked))
	if n.GetCloned() {
		return
	}
	cleaningUp := n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
	if !cleaningUp {
		s.checkFacts(ctx, n)
	}
	p.statusDue = p.statusDue && !s.try(ctx, &p.status, "cannot report the status", func(ctx context.Context) error {
		request := &curatorv1.UpdateStatusRequest{Status: s.detectStatus(route, p.facts.current), RunId: s.runID, Hardware: s.hardware}
		request.Status.Timestamp = n.GetStatus().GetTimestamp()
		if proto.Equal(request.Status, n.GetStatus()) {
			return nil
		}
		// Both change with each boot, and one write is cheaper than two. After a failure, each answers for itself.
		if !cleaningUp && !p.status.hasFailed() {
			request.Facts = p.facts.unsent()
		}
		reply, err := s.api(s.conn).UpdateStatus(ctx, request)
		if reply.GetTookFacts() {
			p.facts.noteSent(n)
		}
		return err
	})
	if cleaningUp {
		return
	}
	s.publishFacts(ctx, n)
	p.clusternetDue = p.clusternetDue && !s.try(ctx, &p.clusternet, "cannot publish the WireGuard key and prefixes", func(ctx context.Context) error {
		clusternet, err := s.clusternet()
		if err != nil || proto.Equal(clusternet, n.GetClusternet()) {
			return err
		}
		_, err = s.api(s.conn).UpdateClusternet(ctx, &curatorv1.UpdateClusternetRequest{Clusternet: clusternet, Hardware: s.hardware})
		return err
	})
}
