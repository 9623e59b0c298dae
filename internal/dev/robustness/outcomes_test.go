package robustness

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// effect is how much of a bulk call's change one node has.
type effect int

const (
	none effect = iota
	part
	whole
)

// effectOf takes whether the node has each half of the change.
func effectOf(first, second bool) effect {
	switch {
	case first && second:
		return whole
	case first || second:
		return part
	}
	return none
}

// bulkResult is what the caller of a bulk call knows. A void call changed no more nodes than it had confirmed.
type bulkResult struct {
	outcome   outcome
	confirmed []string
}

// check takes the effect on each node that the call was for, by name.
func (b bulkResult) check(effects map[string]effect) error {
	for name, e := range effects {
		switch promised := b.outcome == answered || slices.Contains(b.confirmed, name); {
		case e == part:
			return fmt.Errorf("%w: %s", errTornNode, name)
		case e == none && promised:
			return fmt.Errorf("%w: %s is unchanged", errLostWrite, name)
		case e == whole && !promised && b.outcome == void:
			return fmt.Errorf("%w: %s is changed", errVoidWriteLanded, name)
		}
	}
	return nil
}

// checkEnrolments takes the names of some machines by the id that each was told, and their records.
func checkEnrolments(told map[string]string, records []*curatorv1.Node) error {
	missing := maps.Clone(told)
	for _, n := range records {
		if told[n.GetId()] != n.GetName() {
			return fmt.Errorf("%w: %s is %s", errEnrolledTwice, n.GetName(), n.GetId())
		}
		delete(missing, n.GetId())
	}
	for id, name := range missing {
		return fmt.Errorf("%w: %s enrolled as %s", errLostWrite, name, id)
	}
	return nil
}

// departure is what is seen of a member after its removal was acknowledged.
type departure struct {
	id      string
	members []*curatorv1.Member
	running bool
	// lastWords is the log of its latest start.
	lastWords string
}

func (d departure) check() error {
	switch {
	case slices.ContainsFunc(d.members, func(m *curatorv1.Member) bool { return m.GetNodeId() == d.id }):
		return fmt.Errorf("%w: the cluster still lists it", errNotRemoved)
	case d.running:
		return fmt.Errorf("%w: it still runs", errNotRemoved)
	case !strings.Contains(d.lastWords, "has been removed from the cluster; to join again"):
		return fmt.Errorf("%w: it exited for another reason", errNotRemoved)
	}
	return nil
}

func checkReadiness(health healthpb.HealthCheckResponse_ServingStatus, write func() operation) error {
	if health != healthpb.HealthCheckResponse_SERVING {
		return nil
	}
	if o := write(); o.outcome != answered {
		return fmt.Errorf("%w: %v", errFalseReadiness, o)
	}
	return nil
}
