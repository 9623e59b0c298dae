package store_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// stored returns a store that has just read all from etcd.
func stored(t *testing.T, etcd *consensus.Etcd) *store.Store {
	s := st.New(etcd)
	st.Run(t, s)
	return s
}

func refused(t *testing.T, err error, want fault.Reason) {
	t.Helper()
	if got := fault.ReasonOf(err); got != want {
		t.Fatalf("got %v (%v), want %v", got, err, want)
	}
}

func TestOneBatchIsOneCommitAndEachChangeSeesThoseBeforeIt(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		before, refusal := s.Revision(), errors.New("no")
		errs := s.WriteEach(t.Context(), store.TheCluster, []store.Change{
			st.Put("a", "k", "1"),
			st.Put("a", "k", "2"),
			func(tx *store.Tx) error { return errors.Join(st.Put("a", "k", "3")(tx), refusal) },
			st.Put("b"), st.Delete("b"), st.Put("b", "k", "new"),
		})
		if !errors.Is(errors.Join(errs...), refusal) || errs[2] == nil {
			t.Fatalf("got %v", errs)
		}
		for _, s := range []*store.Store{s, stored(t, etcd)} {
			a, b := s.Node("a"), s.Node("b")
			if value, _ := a.Label("k"); value != "2" || a.Version != 2 || b.Version != 1 || a.Revision != b.Revision || a.Revision <= before {
				t.Errorf("got %v at %d and %v at %d", a.Node, a.Revision, b.Node, b.Revision)
			}
		}
	})
}

func TestAChangeOfNothingAndADryRunStoreNothing(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		st.Write(t, s, st.Put("a", "k", "1"))
		before := s.Revision()
		st.Write(t, s, st.Put("a", "k", "1"))
		dryRun := store.TheCluster
		dryRun.DryRun = true
		st.Must(t, s.Write(t.Context(), dryRun, st.Put("a", "k", "2")))
		if again := stored(t, etcd); s.Revision() != before || again.Node("a").Version != 1 || again.Node("a").Revision != before {
			t.Errorf("something was written: %v", again.Node("a").Node)
		}
	})
}

func TestBatchesStayWithinEtcdsLimitsOnCountAndSize(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, etcd *consensus.Etcd) {
		var full []string
		for i := range 128 {
			full = append(full, fmt.Sprintf("%063d", i), strings.Repeat("v", 63))
		}
		var changes []store.Change
		for i := range 2500 {
			changes = append(changes, st.Put(fmt.Sprint("small-", i)))
		}
		for i := range 200 {
			changes = append(changes, st.Put(fmt.Sprint("large-", i), full...))
		}
		st.Write(t, s, changes...)
		if got := len(all(stored(t, etcd))); got != len(changes) {
			t.Errorf("etcd has %d of %d nodes", got, len(changes))
		}
	})
}

// interceptor lets a test stand between a store and etcd's transactions that write.
type interceptor struct {
	clientv3.KV
	next atomic.Pointer[interception]
}

type (
	committer    func() (*clientv3.TxnResponse, error)
	interception func(committer) (*clientv3.TxnResponse, error)
)

type interceptedTxn struct {
	*interceptor
	ctx       context.Context
	ifs       []clientv3.Cmp
	then, els []clientv3.Op
}

func (i *interceptor) Txn(ctx context.Context) clientv3.Txn {
	return &interceptedTxn{interceptor: i, ctx: ctx}
}
func (t *interceptedTxn) If(c ...clientv3.Cmp) clientv3.Txn  { t.ifs = c; return t }
func (t *interceptedTxn) Then(o ...clientv3.Op) clientv3.Txn { t.then = o; return t }
func (t *interceptedTxn) Else(o ...clientv3.Op) clientv3.Txn { t.els = o; return t }

func (t *interceptedTxn) Commit() (*clientv3.TxnResponse, error) {
	commit := func() (*clientv3.TxnResponse, error) {
		return t.KV.Txn(t.ctx).If(t.ifs...).Then(t.then...).Else(t.els...).Commit()
	}
	if len(t.then) > 1 {
		if f := t.next.Swap(nil); f != nil {
			t.ctx = context.WithoutCancel(t.ctx)
			return (*f)(commit)
		}
	}
	return commit()
}

// intercepted returns the same etcd as seen through an interceptor.
func intercepted(etcd *consensus.Etcd) (*consensus.Etcd, *interceptor) {
	i := &interceptor{KV: etcd.Client.KV}
	return &consensus.Etcd{
		Client: &clientv3.Client{KV: i, Watcher: etcd.Client.Watcher},
		Prefix: etcd.Prefix, MaxTxnOps: etcd.MaxTxnOps, MaxTxnBytes: etcd.MaxTxnBytes,
	}, i
}

func TestACommitOfUnknownOutcomeCannotLandOnceAnotherIsDecided(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		through, i := intercepted(etcd)
		s := st.Found(t, through)
		st.Run(t, s)
		for _, landsInTime := range []bool{false, true} {
			ended, name := st.Lead(t, s, etcd), fmt.Sprint("lands-", landsInTime)
			var late committer
			var lose interception = func(commit committer) (*clientv3.TxnResponse, error) {
				// It lands here or never, since the end of a term on an external etcd moves the fence too.
				late = commit
				if landsInTime {
					if reply, err := commit(); err != nil || !reply.Succeeded {
						t.Errorf("the commit did not land: %v", err)
					}
				}
				return nil, context.DeadlineExceeded
			}
			i.next.Store(&lose)
			errs := s.WriteEach(t.Context(), store.TheCluster, []store.Change{st.Put(name), st.Delete("absent")})
			refused(t, errs[0], fault.OutcomeUnknown)
			refused(t, errs[1], fault.NotServing)
			if <-ended == nil || s.Leading() {
				t.Fatal("the term went on")
			}

			ended = st.Lead(t, s, etcd)
			if reply, err := late(); err != nil || reply.Succeeded {
				t.Fatalf("the commit passed the next term's fence: %v", err)
			}
			if seen := s.Node(name) != nil; seen != landsInTime {
				t.Errorf("the next term sees %s: %v", name, seen)
			}
			i.next.Store(&lose)
			refused(t, s.Write(t.Context(), store.TheCluster, st.Put("ends-the-term")), fault.OutcomeUnknown)
			if <-ended == nil {
				t.Fatal("the term ended without a reason")
			}
		}
	})
}

func TestADeposedLeaderCommitsAndAnswersNothing(t *testing.T) {
	t.Parallel()
	consensustest.Each(t, func(t *testing.T, etcd *consensus.Etcd) {
		s := st.Found(t, etcd)
		st.Run(t, s)
		for name, change := range map[string]store.Change{
			"write": st.Put("a"), "no-op": st.Delete("absent"), "refusal": func(*store.Tx) error { return fault.New(fault.Held, "no") },
		} {
			ended := st.Lead(t, s, etcd)
			// The claim lands while the change is being decided, as if the leader had frozen there.
			err := s.Write(t.Context(), store.TheCluster, func(tx *store.Tx) error {
				_, err := etcd.Client.Put(t.Context(), etcd.Prefix+"leader", `{"id":"test"}`)
				return errors.Join(err, change(tx))
			})
			if end := <-ended; fault.ReasonOf(err) != fault.NotServing || stored(t, etcd).Node("a") != nil {
				t.Errorf("%s: got %v, and the term ended with %v", name, err, end)
			}
		}
	})
}

func TestAWriteBehindItsCallersRevocationIsRefused(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		var admin store.Request
		admin.Caller = admission.Caller{Kind: admission.User, Name: "admin", Key: identity.Fingerprint(records.Users.Get(s, "admin").Key)}
		errs := s.WriteEach(t.Context(), admin, []store.Change{
			func(tx *store.Tx) error { return records.Users.Delete(tx, "admin") },
			st.Put("a"),
		})
		st.Must(t, errs[0])
		refused(t, errs[1], fault.UnknownIdentity)
	})
}

func TestWritersRacingForOneClaimGetItOnce(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		for kind, claim := range map[string]func(n *storagev1.Node, i int){
			"key":       func(n *storagev1.Node, _ int) { n.Key = []byte("one key") },
			"wireguard": func(n *storagev1.Node, _ int) { n.Clusternet = &storagev1.Node_Clusternet{WireguardKey: "one"} },
			"prefix": func(n *storagev1.Node, i int) {
				n.Clusternet = &storagev1.Node_Clusternet{Prefixes: []string{fmt.Sprintf("fd00::/%d", 16+i)}}
			},
		} {
			var wg sync.WaitGroup
			var won, lost atomic.Int32
			for i := range 32 {
				wg.Go(func() {
					err := s.Write(t.Context(), store.TheCluster, func(tx *store.Tx) error {
						_, n := tx.EditNamed(fmt.Sprint(kind, i))
						claim(&n.Node, i)
						return nil
					})
					if err == nil {
						won.Add(1)
					} else if fault.ReasonOf(err) == fault.Taken {
						lost.Add(1)
					}
				})
			}
			wg.Wait()
			if won.Load() != 1 || lost.Load() != 31 {
				t.Errorf("%s: %d won and %d lost", kind, won.Load(), lost.Load())
			}
		}
	})
}

func TestAFullQueueRefusesInsteadOfGrowing(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		started, release := make(chan struct{}), make(chan struct{})
		changes := make([]store.Change, 20_000)
		for i := range changes {
			changes[i] = func(*store.Tx) error { return nil }
		}
		changes[0] = func(*store.Tx) error { close(started); <-release; return nil }
		var wg sync.WaitGroup
		wg.Go(func() { s.WriteEach(t.Context(), store.TheCluster, changes) })
		<-started
		err := s.Write(t.Context(), store.TheCluster, st.Put("a"))
		close(release)
		wg.Wait()
		refused(t, err, fault.Overloaded)
		st.Write(t, s, st.Put("a"))
	})
}

func TestNoNodeWriteSkipsAdmission(t *testing.T) {
	st.Leading(t, func(t *testing.T, s *store.Store, _ *consensus.Etcd) {
		st.Write(t, s, st.Put("a"))
		// A request for nobody is denied, whether it makes, changes, keeps or deletes a node, and in a dry run too.
		for _, request := range []store.Request{{}, {DryRun: true}} {
			for _, err := range s.WriteEach(t.Context(), request, []store.Change{st.Put("b"), st.Put("a", "k", "v"), st.Put("a"), st.Delete("a")}) {
				refused(t, err, fault.Denied)
			}
		}
	})
}

func TestNodesThatWaitForApprovalAreCountedAcrossBatches(t *testing.T) {
	t.Parallel()
	etcd := consensustest.Embedded(t)
	s := st.Found(t, etcd)
	st.Run(t, s)
	st.Lead(t, s, etcd)
	put := func(name string, state node.State) store.Change {
		return func(tx *store.Tx) error {
			_, n := tx.EditNamed(name)
			n.State = state
			return nil
		}
	}
	var changes []store.Change
	for i := range 19_999 {
		changes = append(changes, put(fmt.Sprint("n", i), node.Pending))
	}
	st.Must(t, s.WriteAll(t.Context(), store.TheCluster, changes))
	errs := s.WriteEach(t.Context(), store.TheCluster, []store.Change{
		put("last", node.Pending), put("too-many", node.Pending), put("approved", node.Standby), put("n0", node.Standby), put("room-again", node.Pending),
	})
	refused(t, errs[1], fault.EnrolmentThrottled)
	st.Must(t, errors.Join(slices.Delete(errs, 1, 2)...))
}
