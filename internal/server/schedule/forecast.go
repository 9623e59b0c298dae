package schedule

import (
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Budgets describes each budget and its use.
func (s *Scheduler) Budgets() []*curatorv1.BudgetStatus {
	disrupted := s.Store.Disrupted()
	l := s.ledger(s.recentCensus(false), disrupted, nil)
	return l.Statuses(l.Plan(slices.Values(disrupted)))
}

// Forecast says what waits.
func (s *Scheduler) Forecast(req *curatorv1.ForecastRequest) *curatorv1.ForecastResponse {
	policy, now := s.Store.Cluster().Policy, time.Now()
	wanted, assumed := map[string]bool{}, map[string]*node.Node{}
	for _, ref := range req.GetIds() {
		e := s.Store.Node(ref)
		if e == nil {
			continue
		}
		wanted[e.Id] = true
		if n := e.Clone(); req.GetAssume() != curatorv1.ForecastRequest_ASSUME_UNSPECIFIED && assume(n, req.GetAssume(), now) == nil {
			policy.Enqueue(n)
			assumed[n.Id] = n
		}
	}
	disrupted := slices.DeleteFunc(s.Store.Disrupted(), func(n *node.Node) bool { return assumed[n.Id] != nil })
	for _, n := range assumed {
		disrupted = append(disrupted, n)
	}
	if !slices.ContainsFunc(disrupted, func(n *node.Node) bool { return n.Queued() && policy.Governs(n) }) {
		// The fleet page asks every few seconds, so this case must not count the fleet.
		return &curatorv1.ForecastResponse{BudgetCount: uint32(len(policy.Budgets)), Freeze: policy.FreezeProto(), EarliestFinish: node.Timestamp(now.UnixNano())}
	}
	l := s.ledger(s.recentCensus(false), disrupted, nil)
	return l.Forecast(l.Plan(slices.Values(disrupted)), func(n *node.Node) bool { return len(req.GetIds()) == 0 || wanted[n.Id] })
}

func assume(n *node.Node, request curatorv1.ForecastRequest_Assume, now time.Time) error {
	switch request {
	case curatorv1.ForecastRequest_ASSUME_DECOMMISSION:
		return n.RequestDecommission("", now)
	case curatorv1.ForecastRequest_ASSUME_FORCED_DECOMMISSION:
		return n.ForceDecommission("", now)
	}
	return n.StartMaintenance(node.MaintenanceRequest{Reboot: request == curatorv1.ForecastRequest_ASSUME_REBOOT}, now)
}
