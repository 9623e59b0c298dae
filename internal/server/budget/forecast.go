package budget

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/node"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const maxWaits = 1000

// Forecast tells of the steps that [Ledger.Plan] has just returned, for the nodes that wanted accepts.
func (l *Ledger) Forecast(steps []Step, wanted func(*node.Node) bool) *curatorv1.ForecastResponse {
	out := &curatorv1.ForecastResponse{BudgetCount: uint32(len(l.policy.Budgets)), Freeze: l.policy.FreezeProto()}
	f := forecast{Ledger: l, begins: map[*Budget][]time.Time{}, queued: map[group]int{}}
	finish, possible := l.now, true
	for _, s := range steps {
		at, rounds := l.now, 1
		if s.Wait != nil {
			at, rounds = f.earliest(s.Node), f.rounds(s.Node)
		}
		if !wanted(s.Node) {
			continue
		}
		if at.After(finish) {
			finish = at
		}
		possible = possible && !at.IsZero() && rounds > 0
		out.Rounds = max(out.Rounds, uint32(rounds))
		if s.Wait == nil {
			continue
		}
		if out.Waiting++; len(out.Waits) < maxWaits {
			out.Waits = append(out.Waits, l.waitProto(s, at))
		}
	}
	if possible {
		out.EarliestFinish = timestamppb.New(finish)
	}
	return out
}

// forecast lets the requests that wait go in turn, each as early as it could.
type forecast struct {
	*Ledger
	// begins has the times at which a budget's wipes began or could begin, in order.
	begins map[*Budget][]time.Time
	// queued counts those that wait for a place. The zero group is that of the reboots that go one at a time.
	queued map[group]int
}

// earliest returns when the delays and the windows let n go, or the zero time for never.
func (f *forecast) earliest(n *node.Node) time.Time {
	at := f.now
	if !n.WipePending() {
		return at
	}
	if wait := f.delayed(n); wait != nil {
		at = wait.until
	}
	budgets := slices.DeleteFunc(f.policy.matching(n), func(b *Budget) bool {
		return b.MaxWipes == nil || f.counted[wipeKey{b, wipeID(n)}] || n.Turn().GetGranted()
	})
	for _, b := range budgets {
		begins, most := f.beginsOf(b), f.wipesAllowed(b)
		if most == 0 {
			return time.Time{}
		}
		if len(begins) >= most {
			at = slices.MaxFunc([]time.Time{at, begins[len(begins)-most].Add(time.Duration(b.Window))}, time.Time.Compare)
		}
	}
	for _, b := range budgets {
		i, _ := slices.BinarySearchFunc(f.begins[b], at.Add(1), time.Time.Compare)
		f.begins[b] = slices.Insert(f.begins[b], i, at)
	}
	return at
}

func (f *forecast) beginsOf(b *Budget) []time.Time {
	if f.begins[b] == nil {
		for _, w := range f.wipes[b] {
			f.begins[b] = append(f.begins[b], time.Unix(0, w.Time))
		}
		f.begins[b] = append(f.begins[b], slices.Repeat([]time.Time{f.now}, len(f.reserved[b]))...)
	}
	return f.begins[b]
}

// rounds returns how many nodes go one after another up to n, if all that are out come back. It is 0 for never.
func (f *forecast) rounds(n *node.Node) int {
	if f.outIDs[n.Id] != nil || f.IsDown(n) {
		return 1
	}
	rounds, groups := 1, f.policy.groups(n)
	if n.Rebooting() && len(groups) == 0 {
		f.queued[group{}]++
		return len(f.rebooting) + f.queued[group{}]
	}
	for _, g := range groups {
		_, most := f.outIn(g)
		if most == 0 {
			return 0
		}
		f.queued[g]++
		rounds = max(rounds, (len(f.out[g])+f.queued[g]+most-1)/most)
	}
	return rounds
}

func (l *Ledger) waitProto(s Step, earliest time.Time) *curatorv1.Wait {
	g := s.Wait.group
	wait := &curatorv1.Wait{NodeId: s.Node.Id, NodeName: s.Node.Name, Cause: s.Wait.Cause, Reason: s.Wait.Reason}
	if g.budget != nil {
		wait.Budget = g.budget.Name
	}
	if earliest.After(l.now) {
		wait.NextTime = timestamppb.New(earliest)
	}
	switch s.Wait.Cause {
	case curatorv1.Wait_CAUSE_MAX_WIPES:
		wait.Use = l.wipesUse(g.budget)
	case curatorv1.Wait_CAUSE_MAX_OUT:
		wait.Use = l.outUse(g)
	case curatorv1.Wait_CAUSE_ONE_AT_A_TIME:
		wait.Use = l.use(1, l.rebooting)
	case curatorv1.Wait_CAUSE_QUORUM:
		wait.Use = l.membersUse()
	}
	return wait
}
