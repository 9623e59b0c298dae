package store_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
)

func TestAnInterruptedSeedStartsNothingAndOnlyItsOwnerFinishesIt(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		snapshot := func(nodes int) *store.Snapshot {
			snapshot := st.Snapshot(t)
			for i := range nodes {
				snapshot.Nodes = append(snapshot.Nodes, node.New(fmt.Sprint("n", i), time.Now()))
			}
			return snapshot
		}
		through, i := intercepted(etcd)
		crash := errors.New("power cut")
		var fail interception = func(commit committer) (*clientv3.TxnResponse, error) {
			_, err := commit()
			return nil, errors.Join(err, crash)
		}
		var pass interception = func(commit committer) (*clientv3.TxnResponse, error) {
			i.next.Store(&fail)
			return commit()
		}
		i.next.Store(&pass)
		if err := snapshot(1500).Seed(t.Context(), through, "first", history.ClusterEvent("test", "restored")); !errors.Is(err, crash) {
			t.Fatalf("got %v", err)
		}
		if err := st.New(etcd).Run(t.Context()); !errors.Is(err, store.ErrNoCluster) {
			t.Errorf("a store ran on part of a snapshot: %v", err)
		}
		for _, err := range []error{store.Vacant(t.Context(), etcd), snapshot(1).Seed(t.Context(), etcd, "second", history.ClusterEvent("test", "founded"))} {
			if !errors.Is(err, store.ErrOccupied) {
				t.Errorf("got %v", err)
			}
		}

		st.Must(t, snapshot(1200).Seed(t.Context(), etcd, "first", history.ClusterEvent("test", "restored")))
		st.Must(t, snapshot(2).Seed(t.Context(), etcd, "first", history.ClusterEvent("test", "restored")))
		s := stored(t, etcd)
		st.Lead(t, s, etcd)
		st.Write(t, s, st.Put("in-use"))
		if err := snapshot(1).Seed(t.Context(), etcd, "first", history.ClusterEvent("test", "restored")); !errors.Is(err, store.ErrOccupied) || len(all(stored(t, etcd))) != 3 {
			t.Errorf("seeding over a cluster in use: %v", err)
		}
	})
}

func TestSeedingLeavesOtherPeoplesKeysAlone(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		st.Must(t, store.Vacant(t.Context(), etcd))
		_, err := etcd.Client.Put(t.Context(), etcd.Prefix+"history/of-another-program", "x")
		st.Must(t, err)
		for _, err := range []error{store.Vacant(t.Context(), etcd), st.Snapshot(t).Seed(t.Context(), etcd, "first", history.ClusterEvent("test", "founded"))} {
			if !errors.Is(err, store.ErrOccupied) {
				t.Errorf("got %v", err)
			}
		}
	})
}
