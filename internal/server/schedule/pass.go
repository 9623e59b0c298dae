package schedule

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// tick is for what no write announces: health, and the ends of delays and windows.
	tick = 200 * time.Millisecond
	// A caller waits for a pass only if the rest before it is at most quickRest, and never for longer than maxSettle.
	quickRest = 50 * time.Millisecond
	maxSettle = 500 * time.Millisecond
	// Admission makes a ledger for each turn, so stepsAtOnce bounds how long other writes wait.
	stepsAtOnce = 50
	// maxWaits bounds the reasons that one pass rewrites, so that the next turn is not held up by them.
	maxWaits = 1000
)

// Run makes passes until ctx ends, which must be with the leader's term.
func (s *Scheduler) Run(ctx context.Context, log *slog.Logger) {
	defer func() { s.beginPass(false)() }()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for rest := time.Duration(0); wait.Sleep(ctx, rest); {
		select {
		case <-s.wake:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		end := s.beginPass(rest <= quickRest)
		planning, err := s.pass(ctx)
		end()
		if err != nil {
			log.Debug("the leader will try again to give requests their turn", "error", err)
		}
		rest = restAfter(planning)
	}
}

// beginPass returns what tells those who have waited for this pass that it is over.
func (s *Scheduler) beginPass(quick bool) (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	this := s.nextPass
	if s.nextPass = nil; quick {
		s.nextPass = make(chan struct{})
	}
	return func() {
		if this != nil {
			close(this)
		}
	}
}

// Settle waits a moment for the scheduler to act on a write that has just been made, so that a request within its
// budgets has its turn by the time that it is answered. In a large fleet it returns at once.
func (s *Scheduler) Settle(ctx context.Context) {
	s.mu.Lock()
	next := s.nextPass
	s.mu.Unlock()
	s.notify()
	if next == nil {
		return
	}
	select {
	case <-next:
	case <-time.After(maxSettle):
	case <-ctx.Done():
	}
}

// pass returns how long it spent on planning.
func (s *Scheduler) pass(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	policy, disrupted := s.Store.Cluster().Policy, s.Store.Disrupted()
	var overdue []store.Change
	for _, n := range disrupted {
		if n.Overdue(began) != n.Maintenance.GetOverdue() {
			overdue = append(overdue, edit(n, (*node.Node).MarkOverdue))
		}
	}
	request := store.TheCluster
	var steps []budget.Step
	var l *budget.Ledger
	if slices.ContainsFunc(disrupted, func(n *node.Node) bool { return n.Queued() && policy.Governs(n) }) {
		request.Census = s.recentCensus(true)
		l = s.ledger(request.Census, disrupted, nil)
		steps = l.Plan(slices.Values(disrupted))
	}
	planning := time.Since(began)

	// A member's last heartbeat can be from before its machine's reboot.
	if slices.ContainsFunc(steps, func(step budget.Step) bool { return l.StopsMember(step) }) {
		silent, err := s.SilentMembers(ctx)
		if err != nil {
			return planning, err
		}
		request.Census, disrupted = s.recentCensus(true), s.Store.Disrupted()
		steps = s.ledger(request.Census, disrupted, silent).Plan(slices.Values(disrupted))
	}
	return planning, errors.Join(s.write(ctx, request, steps), s.Store.WriteAll(ctx, store.TheCluster, overdue))
}

// write makes the steps that are news. The turns go first, oldest first, since machines wait for those.
func (s *Scheduler) write(ctx context.Context, request store.Request, steps []budget.Step) error {
	var turns, waits []store.Change
	for _, step := range steps {
		switch {
		case !step.Changes():
		case step.Wait == nil:
			turns = append(turns, edit(step.Node, step.Apply))
		case len(waits) < maxWaits:
			waits = append(waits, edit(step.Node, step.Apply))
		}
	}
	var errs []error
	// The census ages meanwhile, so the rest is left to the next pass.
	for began := time.Now(); len(turns) > 0 && time.Since(began) < maxRest; turns = turns[min(len(turns), stepsAtOnce):] {
		errs = append(errs, s.Store.WriteEach(ctx, request, turns[:min(len(turns), stepsAtOnce)])...)
	}
	return errors.Join(append(errs, s.Store.WriteAll(ctx, request, waits))...)
}

func edit(planned *node.Node, rule func(*node.Node, time.Time)) store.Change {
	return func(tx *store.Tx) error {
		if n := tx.Node(planned.Id); n != nil {
			rule(tx.Edit(n), tx.Now())
		}
		return nil
	}
}
