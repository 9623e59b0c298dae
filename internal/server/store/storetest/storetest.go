// Package storetest runs stores on a real etcd, for the tests of the store and of what follows its mirror.
package storetest

import (
	"context"
	"log/slog"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Snapshot returns a cluster with default settings, a user called admin, and no nodes.
func Snapshot(t testing.TB) *store.Snapshot {
	t.Helper()
	ca, key := identity.NewCA("test"), identity.NewKey().Fingerprint()
	cluster := &storagev1.Cluster{
		Name: "test", Ca: &storagev1.Authority{Certificate: ca.CertificatePEM(), Key: ca.KeyPEM()}, Config: &storagev1.Cluster_Config{},
	}
	Must(t, records.CompleteConfig(cluster.Config))
	snapshot := store.NewSnapshot(cluster)
	records.Users.Add(snapshot, &storagev1.User{Name: "admin", Key: key[:]})
	return snapshot
}

// Found seeds etcd with [Snapshot], and returns a store that does not run yet.
func Found(t testing.TB, etcd *consensus.Etcd) *store.Store {
	t.Helper()
	Must(t, Snapshot(t).Seed(t.Context(), etcd, "test", history.ClusterEvent("test", "founded")))
	return New(etcd)
}

// New returns a store that does not run yet.
func New(etcd *consensus.Etcd) *store.Store {
	return store.New(store.Config{Etcd: etcd, Log: slog.New(slog.DiscardHandler), Describe: history.Describe})
}

// Run runs s until the test ends or stop is called, and returns once it has caught up.
func Run(t testing.TB, s *store.Store) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := s.Run(ctx); err != nil {
			t.Errorf("the store failed: %v", err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	Sync(t, s)
	return stop
}

// Sync waits until s has caught up.
func Sync(t testing.TB, s *store.Store) {
	t.Helper()
	testenv.Eventually(t, "the store catches up", func() error {
		_, err := s.Sync(t.Context())
		return err
	})
}

// Lead has a running store win the election and take writes. The channel gets the result of that one term.
func Lead(t testing.TB, s *store.Store, etcd *consensus.Etcd) <-chan error {
	t.Helper()
	term, err := etcd.Campaign(t.Context(), consensus.Candidate{ID: "test"})
	Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended, done := make(chan error, 1), make(chan struct{})
	go func() {
		defer close(done)
		err := s.Lead(ctx, term, func() {})
		term.Resign()
		ended <- err
	}()
	t.Cleanup(func() { cancel(); <-done })
	testenv.Eventually(t, "the store leads", func() error {
		return s.Write(ctx, store.TheCluster, func(*store.Tx) error { return nil })
	})
	return ended
}

// Leading runs a parallel test on a store that leads, over an embedded etcd and over an external one.
func Leading(t *testing.T, test func(*testing.T, *store.Store, *consensus.Etcd)) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		s := Found(t, etcd)
		Run(t, s)
		Lead(t, s, etcd)
		test(t, s, etcd)
	})
}

// Put is a change that gives a node, which it makes if need be, just these labels: a key, its value, and so on.
func Put(name string, keysAndValues ...string) store.Change {
	patch := labels.Patch{Replace: true}
	for i := 0; i < len(keysAndValues); i += 2 {
		patch.Upsert = append(patch.Upsert, labels.Label{Key: keysAndValues[i], Value: keysAndValues[i+1]})
	}
	return func(tx *store.Tx) error {
		_, n := tx.EditNamed(name)
		n.State = node.Up
		_, err := n.Relabel(patch)
		return err
	}
}

// Delete is a change that deletes a node, if it exists.
func Delete(name string) store.Change {
	return func(tx *store.Tx) error {
		if n := tx.Node(name); n != nil {
			tx.Delete(tx.Edit(n))
		}
		return nil
	}
}

// Write makes the changes, in as few batches as they fit.
func Write(t testing.TB, s *store.Store, changes ...store.Change) {
	t.Helper()
	for _, err := range s.WriteEach(t.Context(), store.TheCluster, changes) {
		Must(t, err)
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
