// Package schedule is the leader's work on budgets: it counts the fleet, gives each request its turn or a reason to
// wait, and says what waits. It plans outside the writer, and admission checks each step again as it is written.
package schedule

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
)

// A census, like a pass, is followed by a rest of restFactor times what it took, and at most maxRest. So a small fleet is
// always seen as it is, and a large one spends little of its time on being counted.
const (
	restFactor = 20
	maxRest    = 600 * time.Millisecond
)

func restAfter(took time.Duration) time.Duration { return min(restFactor*took, maxRest) }

// Config is what a scheduler needs.
type Config struct {
	Store        *store.Store
	Health       *health.Tracker
	ExternalEtcd bool
	// SilentMembers asks every member, and returns the ids of those that cannot be counted on for a quorum.
	SilentMembers func(context.Context) (map[string]bool, error)
}

// Scheduler works on whichever member leads.
type Scheduler struct {
	Config
	wake chan struct{}

	// counting guards census and its expiry.
	counting sync.Mutex
	census   *budget.Census
	expiry   time.Time

	mu sync.Mutex
	// nextPass is closed at the end of the next pass to begin. It is nil unless the scheduler runs, and passes are quick.
	nextPass chan struct{}
}

// New returns a scheduler for a store that does not run yet.
func New(cfg Config) *Scheduler {
	s := &Scheduler{Config: cfg, wake: make(chan struct{}, 1)}
	cfg.Store.Observe(func(u store.Update) {
		for _, c := range u.Nodes {
			if c.Old != nil && c.Old.Disrupted() || c.New != nil && c.New.Disrupted() {
				s.notify()
				return
			}
		}
	})
	return s
}

func (s *Scheduler) notify() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// recentCensus returns one for the present policy.
func (s *Scheduler) recentCensus(fresh bool) *budget.Census {
	s.counting.Lock()
	defer s.counting.Unlock()
	policy, began := s.Store.Cluster().Policy, time.Now()
	if !fresh && began.Before(s.expiry) && s.census.Policy() == policy {
		return s.census
	}
	survey := budget.Survey{Policy: policy, Wipes: store.Wipes.All(s.Store), ExternalEtcd: s.ExternalEtcd, Now: began}
	var entries []*store.Entry
	if len(policy.Budgets) > 0 {
		entries, _ = s.Store.Select(labels.Selector{})
	}
	survey.Unwell = s.Health.Unwell()
	survey.Nodes = func(yield func(*node.Node) bool) {
		for _, e := range entries {
			if !yield(e.Node) {
				return
			}
		}
	}
	s.census = budget.Count(survey)
	s.expiry = time.Now().Add(restAfter(time.Since(began)))
	return s.census
}

// Apply is [store.Apply] for a change that the budgets may bear on. Counting the fleet takes too long for the writer,
// so it happens between two tries.
func Apply[Result any](ctx context.Context, s *Scheduler, request store.Request, change func(*store.Tx) (Result, error)) (Result, error) {
	const tries = 4 // the policy can change again meanwhile
	for try := 1; ; try++ {
		result, err := store.Apply(ctx, s.Store, request, change)
		switch {
		case !errors.Is(err, admission.ErrNoCensus):
			return result, err
		case try == tries:
			return result, fault.New(fault.Overloaded, "the budgets keep changing; try again")
		}
		request.Census = s.recentCensus(false)
	}
}

func (s *Scheduler) ledger(census *budget.Census, disrupted []*node.Node, silent map[string]bool) *budget.Ledger {
	records := budget.Records{Disrupted: slices.Values(disrupted), Wipes: store.Wipes.All(s.Store), Silent: silent, Now: time.Now()}
	for _, m := range s.Store.Members() {
		records.Members = append(records.Members, m.Node)
	}
	return census.Ledger(records)
}

// DropOldWipes deletes those that no window covers any more.
func (s *Scheduler) DropOldWipes(ctx context.Context) error {
	var changes []store.Change
	for _, w := range store.Wipes.All(s.Store) {
		if s.Store.Cluster().Policy.Expired(w, time.Now()) {
			changes = append(changes, func(tx *store.Tx) error {
				// A clean-up may have renewed it.
				if now := store.Wipes.Get(tx, w.Id); now == nil || !tx.Policy().Expired(now, tx.Now()) {
					return nil
				}
				return store.Wipes.Delete(tx, w.Id)
			})
		}
	}
	return s.Store.WriteAll(ctx, store.TheCluster, changes)
}
