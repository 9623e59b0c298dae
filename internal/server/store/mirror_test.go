package store_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	"github.com/nodecurator/nodecurator/internal/wire"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

func all(s *store.Store) []*store.Entry {
	nodes, _ := s.Select(labels.Selector{})
	return nodes
}

func versions(nodes []*store.Entry) (list []string) {
	for _, e := range nodes {
		list = append(list, fmt.Sprint(e.Name, " ", e.Id, " ", e.Version, " ", e.Revision))
	}
	slices.Sort(list)
	return list
}

func TestTheLabelIndexAgreesWithAScanOnLeaderAndFollower(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		follower, random := stored(t, etcd), rand.New(rand.NewPCG(3, 4))
		for range 60 {
			var changes []store.Change
			for range 20 {
				name, pairs := fmt.Sprint("n", random.IntN(30)), []string{}
				for _, key := range []string{"a", "b", "serial"}[random.IntN(3):] {
					pairs = append(pairs, key, fmt.Sprint(random.IntN(len(key)*4)))
				}
				changes = append(changes, st.Put(name, pairs...))
				if random.IntN(4) == 0 {
					changes = append(changes, st.Delete(fmt.Sprint("n", random.IntN(30))))
				}
			}
			st.Write(t, s, changes...)
			st.Sync(t, follower)
			for _, text := range []string{"", "a=1", "a", "!a", "a!=1", "b in (1,2,2)", "a=1,b=2", "a=1,a=2", "serial>10", "serial=7", "absent", "b notin (0),a"} {
				selector, err := labels.ParseSelector(text)
				st.Must(t, err)
				want := versions(slices.DeleteFunc(all(s), func(e *store.Entry) bool { return !e.Matches(selector) }))
				for _, s := range []*store.Store{s, follower} {
					got, _ := s.Select(selector)
					if diff := cmp.Diff(want, versions(got)); diff != "" {
						t.Fatalf("%q: %s", text, diff)
					}
				}
			}
			for _, e := range all(s) {
				if follower.Node(e.Name).Id != e.Id {
					t.Fatalf("the name %s leads to another node", e.Name)
				}
			}
		}
	})
}

func TestThePrefixIndexAgreesWithAScan(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		random, model := rand.New(rand.NewPCG(5, 6)), map[string]netip.Prefix{}
		for range 100 {
			var changes []store.Change
			var want []bool
			for range 8 {
				name := fmt.Sprint("n", random.IntN(8))
				prefix := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(256))}), 25+random.IntN(6)).Masked()
				free := true
				for other, p := range model {
					free = free && (other == name || !p.Overlaps(prefix))
				}
				want = append(want, free)
				if free {
					model[name] = prefix
				}
				changes = append(changes, func(tx *store.Tx) error {
					_, n := tx.EditNamed(name)
					n.Clusternet = &storagev1.Node_Clusternet{Prefixes: []string{prefix.String()}}
					return nil
				})
			}
			for i, err := range s.WriteEach(t.Context(), store.TheCluster, changes) {
				if (err == nil) != want[i] {
					t.Fatalf("got %v, but the prefix being free is %v", err, want[i])
				}
			}
		}
	})
}

// gatedWatcher starts each watch only once gate is closed.
type gatedWatcher struct {
	clientv3.Watcher
	gate chan struct{}
}

func (w gatedWatcher) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	<-w.gate
	return w.Watcher.Watch(ctx, key, opts...)
}

func TestAFollowerThatMissesACompactionTellsOnlyTheDifference(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		st.Write(t, s, st.Put("kept"), st.Put("changed"), st.Put("deleted"))
		through, _ := intercepted(etcd)
		gate := make(chan struct{})
		through.Client.Watcher = gatedWatcher{etcd.Client.Watcher, gate}
		follower := st.New(through)
		var last store.Update
		follower.Observe(func(u store.Update) { last = u })
		st.Run(t, follower)

		st.Write(t, s, st.Put("changed", "k", "v"), st.Delete("deleted"), func(tx *store.Tx) error { return records.Users.Delete(tx, "admin") })
		deletion := s.Revision()
		st.Write(t, s, st.Put("added"))
		_, err := etcd.Client.Compact(t.Context(), s.Revision(), clientv3.WithCompactPhysical())
		close(gate)
		st.Must(t, err)
		st.Sync(t, follower)

		if diff := cmp.Diff(versions(all(s)), versions(all(follower))); diff != "" {
			t.Error(diff)
		}
		if len(last.Nodes) != 3 || last.Horizon != deletion || len(last.LostKeys) != 1 || len(records.Users.All(follower)) != 0 {
			t.Errorf("got %+v", last)
		}
	})
}

func TestUnknownFieldsAndRecordsSurviveARewrite(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		st.Write(t, s, st.Put("a", "k", "1"))
		future := protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "from the future")
		n := s.Node("a").Clone()
		n.ProtoReflect().SetUnknown(future)
		n.Labels[0] = proto.CloneOf(n.Labels[0])
		n.Labels[0].ProtoReflect().SetUnknown(future)
		key := etcd.Prefix + "data/nodes/" + n.Id
		reply, err := etcd.Client.Txn(t.Context()).Then(clientv3.OpPut(key, string(wire.Marshal(&n.Node))), clientv3.OpPut(etcd.Prefix+"data/gadgets/1", "x")).Commit()
		st.Must(t, err)
		for s.Revision() < reply.Header.Revision {
			st.Sync(t, s)
		}

		st.Write(t, s, st.Put("a", "k", "2"))
		got, err := etcd.Client.Get(t.Context(), key)
		st.Must(t, err)
		if count := strings.Count(string(got.Kvs[0].Value), "from the future"); count != 2 {
			t.Errorf("%d of 2 unknown fields are left", count)
		}
		dump, err := s.Dump(t.Context())
		if err != nil || !slices.ContainsFunc(dump, func(r *store.Record) bool { return r.Key == "data/gadgets/1" }) {
			t.Errorf("a backup lacks the unknown record (%v)", err)
		}
	})
}

func TestRecordsThatCannotBeTrustedStopTheStore(t *testing.T) {
	t.Parallel()
	newer := proto.CloneOf(st.Snapshot(t).Cluster)
	newer.Format = store.Format + 1
	etcd := consensustest.Embedded(t)
	for complaint, op := range map[string]clientv3.Op{
		"run a newer curatord": clientv3.OpPut(etcd.Prefix+"data/cluster", string(wire.Marshal(newer))),
		"n_1 is damaged":       clientv3.OpPut(etcd.Prefix+"data/nodes/n_1", "\xff"),
		"holds no cluster":     clientv3.OpDelete(etcd.Prefix + "data/cluster"),
	} {
		running := st.Found(t, etcd)
		failure := make(chan error)
		go func() { failure <- running.Run(t.Context()) }()
		st.Sync(t, running)
		_, err := etcd.Client.Do(t.Context(), op)
		st.Must(t, err)
		for _, err := range []error{<-failure, st.New(etcd).Run(t.Context())} {
			if !strings.Contains(fmt.Sprint(err), complaint) {
				t.Errorf("got %v, want %q", err, complaint)
			}
		}
		_, err = etcd.Client.Delete(t.Context(), etcd.Prefix, clientv3.WithPrefix())
		st.Must(t, err)
	}
}
