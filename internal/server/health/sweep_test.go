package health

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// twins are two trackers that hear the same. One of them looks at every node in each sweep.
type twins struct {
	ordered, scanning *Tracker
	entries           map[string]*store.Entry
	timeout           time.Duration
}

func (w *twins) both(f func(*Tracker)) {
	f(w.ordered)
	f(w.scanning)
}

// change deletes the node if f is nil.
func (w *twins) change(id string, f func(*node.Node)) {
	c := store.NodeChange{Old: w.entries[id]}
	if f != nil {
		n := &node.Node{Node: storagev1.Node{Id: id, State: node.Up, Key: []byte{1}}}
		if c.Old != nil {
			n = c.Old.Clone()
		}
		f(n)
		c.New = &store.Entry{Node: n}
	}
	w.entries[id] = c.New
	cluster := &store.Cluster{Cluster: &storagev1.Cluster{Config: &storagev1.Cluster_Config{HeartbeatTimeout: int64(w.timeout)}}}
	w.both(func(t *Tracker) { t.Update(store.Update{Cluster: cluster, Nodes: []store.NodeChange{c}}) })
}

func (w *twins) disturb(random *rand.Rand, id string) {
	pause := time.Duration(random.IntN(3)) * w.timeout / 3
	switch random.IntN(400) {
	case 0:
		w.both(func(t *Tracker) { t.Reset(pause) })
	case 1:
		time.Sleep(2 * stallThreshold)
	case 2:
		w.timeout = time.Duration(1+random.IntN(3)) * time.Second
		w.change(id, func(*node.Node) {})
	case 3, 4:
		w.both(func(t *Tracker) { t.NoteBusy(pause) })
	case 5:
		w.change(id, nil)
	case 6, 7, 8:
		w.change(id, func(n *node.Node) { n.State, n.Decommission = node.Up, nil })
	case 9, 10:
		w.change(id, func(n *node.Node) {
			n.State, n.Decommission = node.Decommissioned, &storagev1.Node_Decommission{Forced: true, Cleanup: storagev1.Cleanup_CLEANUP_UNCONFIRMED}
		})
	case 11:
		key := [][]byte{nil, {1}, {2}}[random.IntN(3)]
		w.change(id, func(n *node.Node) { n.Key = key })
	case 12:
		w.change(id, func(n *node.Node) { n.Cloned = !n.Cloned })
	case 13, 14:
		w.both(func(t *Tracker) { t.NoteRun(id, 3) })
	}
}

func TestDeadlinesFindAllThatAScanDoes(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 19))
			w := &twins{ordered: NewDetached(), scanning: NewDetached(), entries: map[string]*store.Entry{}, timeout: 2 * time.Second}
			w.both(func(t *Tracker) { t.Reset(0) })
			agents := map[string]uint64{"a": 1, "b": 1, "c": 1}
			for step := range 2000 {
				for _, id := range []string{"a", "b", "c"} {
					time.Sleep(time.Duration(random.IntN(3)) * SweepInterval / 4)
					w.disturb(random, id)
					if random.IntN(40) == 0 {
						agents[id] = random.Uint64N(3)
					}
					if agents[id] > 0 && random.IntN(3) == 0 {
						run, age := 1+random.Uint64N(agents[id]), time.Duration(random.IntN(3))*SweepInterval
						w.both(func(t *Tracker) { t.Beat(id, run, age) })
					}
				}
				time.Sleep(time.Microsecond)
				w.scanning.allDue = true
				cloned, want := w.ordered.Sweep(), w.scanning.Sweep()
				if !maps.Equal(cloned, want) {
					t.Fatalf("seed %d, step %d: the wrong flags are %v, want %v", seed, step, cloned, want)
				}
				for id, p := range w.scanning.nodes {
					state := func(p *nodeState) string {
						return fmt.Sprint(p.announced, p.outage.GetDownTime(), p.silent, p.clone.flagged)
					}
					if got := state(w.ordered.nodes[id]); got != state(p) {
						t.Fatalf("seed %d, step %d: %s is %s, want %s", seed, step, id, got, state(p))
					}
					seen[fmt.Sprint(p.announced, p.silent, p.clone.flagged)]++
				}
				for _, id := range []string{"a", "b", "c"} {
					if is, wrong := cloned[id]; wrong && random.IntN(2) == 0 { // the write may fail
						w.change(id, func(n *node.Node) { n.Cloned = is })
					}
				}
			}
		})
	}
	if len(seen) < 8 {
		t.Errorf("the nodes were only in these states: %v", seen)
	}
}

func TestASweepLooksOnlyAtNodesThatAreDue(t *testing.T) {
	asLeader(t, func(l *leader) {
		l.pass(SweepInterval)
		l.Beat(id, 1, 0)
		l.pass(SweepInterval)
		l.nodes[id].announced = Unknown // which any look would put right
		l.pass(timeout - time.Second)
		if l.nodes[id].announced != Unknown {
			t.Error("a sweep looked at a node before its deadline")
		}
		l.pass(time.Second)
		if got := l.nodes[id].announced; got != TimedOut {
			t.Errorf("after its deadline the node is %v", got)
		}
	})
}

func TestALabelWriteDoesNotWaitForTheTracker(t *testing.T) {
	l := &leader{Tracker: NewDetached(), t: t, timeout: timeout}
	l.change(func(n *node.Node) { n.Id, n.State, n.Key = id, node.Up, []byte{1} })
	l.mu.Lock()
	defer l.mu.Unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.change(func(n *node.Node) { n.Labels = []*node.Pair{{Key: "rack", Value: "r4"}} })
	}()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Error("the write waits")
	}
}
