// Package store keeps the cluster's records in etcd. Every member follows them into a [Mirror] through one watch,
// and the leader changes them through one writer, which commits many requests in each fenced transaction.
package store

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

// Store is one member's view of the records.
type Store struct {
	*Mirror

	etcd    *consensus.Etcd
	log     *slog.Logger
	barrier *barrier
	// onCommit hears of each transaction that wrote something.
	onCommit func(requests int, took time.Duration)

	// writer is set while this member leads.
	writer atomic.Pointer[writer]
	// inFlight is the commit that the writer has sent and not yet applied.
	inFlight atomic.Pointer[delta]
}

// New returns a store that is empty until it runs. onCommit may be nil.
func New(etcd *consensus.Etcd, log *slog.Logger, onCommit func(requests int, took time.Duration)) *Store {
	if onCommit == nil {
		onCommit = func(int, time.Duration) {}
	}
	return &Store{Mirror: newMirror(), etcd: etcd, log: log, barrier: newBarrier(), onCommit: onCommit}
}

// Run keeps the mirror current until ctx ends. It rides out outages, and fails only if the records cannot be trusted.
func (s *Store) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.follow(ctx) })
	g.Go(func() error { return s.runBarrier(ctx) })
	return g.Wait()
}

func (s *Store) key(name string) string { return s.etcd.Prefix + name }

const retryPause = 100 * time.Millisecond

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(retryPause):
	}
}
