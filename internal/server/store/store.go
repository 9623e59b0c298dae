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
	"github.com/nodecurator/nodecurator/internal/server/load"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Store is one member's view of the records.
type Store struct {
	*Mirror
	etcd     *consensus.Etcd
	log      *slog.Logger
	describe func(Effects) []*storagev1.HistoryPage_Entry
	onCommit func(requests int, took time.Duration)
	load     *load.Meter
	busy     func() bool
	barrier  *barrier

	// writer is set while this member leads.
	writer atomic.Pointer[writer]
	// inFlight is the commit that the writer has sent and not yet applied.
	inFlight atomic.Pointer[delta]
}

// Config is what a store needs.
type Config struct {
	Etcd *consensus.Etcd
	Log  *slog.Logger
	// Describe returns what to enter in the journal for a change.
	Describe func(Effects) []*storagev1.HistoryPage_Entry
	// Load, if set, keeps this process's own overload from counting as etcd's silence.
	Load *load.Meter
	// Busy, if set, says when the member is short of processor time. It then calls etcd at most once in each busyPause to
	// read and once to write, so that many callers share the cost.
	Busy func() bool
	// OnCommit, if set, hears of each transaction that wrote something.
	OnCommit func(requests int, took time.Duration)
}

// New returns a store that is empty until it runs.
func New(cfg Config) *Store {
	if cfg.OnCommit == nil {
		cfg.OnCommit = func(int, time.Duration) {}
	}
	if cfg.Busy == nil {
		cfg.Busy = func() bool { return false }
	}
	return &Store{
		Mirror: newMirror(), etcd: cfg.Etcd, log: cfg.Log, describe: cfg.Describe, onCommit: cfg.OnCommit, load: cfg.Load, busy: cfg.Busy,
		barrier: newBarrier(),
	}
}

// Run keeps the mirror current until ctx ends. It rides out outages, and fails only if the records cannot be trusted.
func (s *Store) Run(ctx context.Context) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.follow(ctx) })
	g.Go(func() error { return s.runBarrier(ctx) })
	return g.Wait()
}

func (s *Store) key(name string) string { return s.etcd.Prefix + name }

const (
	retryPause = 100 * time.Millisecond
	busyPause  = 20 * time.Millisecond
)
