package curator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	reconcileInterval = 250 * time.Millisecond
	tidyInterval      = time.Second
)

// campaign leads whenever this member is elected, until ctx ends.
func (m *member) campaign(ctx context.Context) {
	for ctx.Err() == nil {
		term, err := m.etcd.Campaign(ctx, consensus.Candidate{ID: m.id, Endpoint: m.at.Endpoint})
		if err != nil {
			return // ctx or etcd has ended, which supervise reports
		}
		termCtx, endTerm := context.WithCancelCause(ctx)
		err = m.lead(termCtx, term, endTerm)
		endTerm(nil)
		if errors.Is(context.Cause(termCtx), errUnreachable) && m.etcd.Members == nil {
			wait.Sleep(ctx, successorsHeadStart)
		} else if err != nil && ctx.Err() == nil {
			m.log.Warn("this member's term as leader has ended", "reason", err)
			wait.Sleep(ctx, checkInterval)
		}
	}
}

func (m *member) lead(ctx context.Context, term *consensus.Term, endTerm context.CancelCauseFunc) error {
	var duties sync.WaitGroup
	defer duties.Wait()
	defer term.Resign()
	termCtx, end := context.WithCancelCause(context.WithoutCancel(ctx))
	defer end(store.ErrNotLeader)

	return m.store.Lead(ctx, term, func() {
		if len(m.store.Members()) > 1 {
			m.log.Info("this member is now the leader")
		}
		m.health.Reset(m.store.Cluster().BusyHeartbeatInterval())
		m.health.Recall(m.store.Mirror)
		m.contacts.Reset()
		m.health.Beat(m.id, 0, 0)
		m.mu.Lock()
		m.term = termCtx
		m.mu.Unlock()

		every := func(interval time.Duration, what string, duty func(context.Context) error) {
			duties.Go(func() {
				for wait.Sleep(termCtx, interval) {
					if err := duty(termCtx); err != nil {
						m.log.Debug("the leader will try again to "+what, "error", err)
					}
				}
			})
		}
		duties.Go(func() { m.handOverIfUnreachable(termCtx, endTerm) })
		duties.Go(func() { m.scheduler.Run(termCtx, m.log) })
		every(time.Hour, "drop old wipes", m.scheduler.DropOldWipes)
		every(health.SweepInterval, "flag clones", m.flagClones)
		every(health.SweepInterval, "store health", func(ctx context.Context) error { return m.health.Save(ctx, m.store) })
		every(reconcileInterval, "reconcile etcd's members", m.members.Reconcile)
		every(reconcileInterval, "advance the rotation of the CA", m.leadRotations())
		every(tidyInterval, "trim history", func(ctx context.Context) error { return history.Trim(ctx, m.store) })
		silent := map[string]bool{}
		every(tidyInterval, "watch the members", func(context.Context) error { m.logMembers(silent); return nil })
		every(time.Minute, "issue the receipts that an older leader left out", func(ctx context.Context) error { return records.Reconcile(ctx, m.store) })
		every(time.Hour, "drop old tickets", func(ctx context.Context) error { return records.DropOldTickets(ctx, m.store) })
	})
}

// currentTerm returns a context that ends with the term in which the store was last seen to lead.
func (m *member) currentTerm() context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.term
}

// logMembers says once when a member falls silent, and once when it is back.
func (m *member) logMembers(silent map[string]bool) {
	for _, e := range m.store.Members() {
		switch now, _ := m.health.Of(e.Id); {
		case now == health.TimedOut && !silent[e.Id]:
			silent[e.Id] = true
			m.log.Warn("a member sends no heartbeats; see curatorctl cluster status", "name", e.Name, "endpoint", e.Member.GetEndpoint())
		case now == health.Healthy && silent[e.Id]:
			delete(silent, e.Id)
			m.log.Info("a member is back", "name", e.Name)
		}
	}
}

func (m *member) flagClones(ctx context.Context) error {
	var changes []store.Change
	for id, cloned := range m.health.Sweep() {
		changes = append(changes, func(tx *store.Tx) error {
			if n := tx.Node(id); n != nil {
				tx.Edit(n).FlagClone(cloned, tx.Now())
			}
			return nil
		})
	}
	return m.store.WriteAll(ctx, store.TheCluster, changes)
}
