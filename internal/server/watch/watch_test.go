package watch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	"github.com/nodecurator/nodecurator/internal/wire"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type member struct {
	*store.Store
	hub  *Hub
	etcd *consensus.Etcd
}

// newMembers returns a leader, and a way to start more members. Their hubs forget deletions almost at once.
func newMembers(t testing.TB) (leader member, another func() member) {
	etcd := consensustest.Embedded(t)
	start := func(s *store.Store) member {
		hub := New(s.Mirror)
		hub.maxTombstones = 3
		st.Run(t, s)
		return member{s, hub, etcd}
	}
	leader = start(st.Found(t, etcd))
	st.Lead(t, leader.Store, etcd)
	return leader, func() member { return start(st.New(etcd)) }
}

func decode(t testing.TB, m *wire.Message) *curatorv1.WatchEvent {
	var b []byte
	for _, p := range m.Parts {
		b = append(b, p.ReadOnlyData()...)
	}
	event := &curatorv1.WatchEvent{}
	st.Must(t, proto.Unmarshal(b, event))
	return event
}

func selector(t testing.TB, text string) labels.Selector {
	s, err := labels.ParseSelector(text)
	st.Must(t, err)
	return s
}

// reader is a client that the test steps by hand, so that it can be as slow as the test likes.
type reader struct {
	t        testing.TB
	selector labels.Selector
	watcher  *fleetWatcher
	cursor   *cursor
	has      map[string]uint64
	highest  map[string]uint64
	events   []*curatorv1.WatchEvent
}

func newReader(t testing.TB, text string) *reader {
	return &reader{t: t, selector: selector(t, text), has: map[string]uint64{}, highest: map[string]uint64{}}
}

func (r *reader) connect(m member) {
	st.Sync(r.t, m.Store)
	if w := r.watcher; w != nil {
		w.close()
	}
	r.watcher = m.hub.newFleetWatcher(r.selector)
	r.apply(messages(r.watcher.begin(r.cursor)))
}

func (r *reader) read() { r.apply(messages(r.watcher.next())) }

func messages(pending func(Send) error, _ <-chan struct{}) (all []*wire.Message) {
	_ = pending(func(m *wire.Message) error { all = append(all, m); return nil })
	return all
}

func (r *reader) apply(messages []*wire.Message) {
	r.events = nil
	for _, m := range messages {
		event := decode(r.t, m)
		r.events = append(r.events, event)
		if event.StartOver {
			clear(r.has)
		}
		for _, gone := range event.NodeTombstones {
			delete(r.has, gone.NodeId)
		}
		for _, n := range event.Nodes {
			if n.Version < r.highest[n.Id] {
				r.t.Fatalf("%s went back to version %d", n.Name, n.Version)
			}
			r.has[n.Id], r.highest[n.Id] = n.Version, n.Version
		}
		if c, _ := parseCursor(event.Cursor); c != nil {
			r.cursor = c
		}
	}
}

func (r *reader) summary() (lines []string) {
	for _, event := range r.events {
		if event.StartOver {
			lines = append(lines, "start over")
		}
		for _, gone := range event.NodeTombstones {
			lines = append(lines, fmt.Sprint("-", gone.Name, " left=", gone.LeftSelector))
		}
		for _, n := range event.Nodes {
			lines = append(lines, fmt.Sprint(n.Name, "@", n.Version))
		}
	}
	return lines
}

func (r *reader) expect(want ...string) {
	r.t.Helper()
	if diff := cmp.Diff(want, r.summary()); diff != "" {
		r.t.Fatal(diff)
	}
}

func TestEveryReaderEndsWithTheRightSetHoweverSlowOrRestless(t *testing.T) {
	leader, another := newMembers(t)
	members, random := []member{leader, another()}, rand.New(rand.NewPCG(7, 8))
	var readers []*reader
	for i := range 24 {
		readers = append(readers, newReader(t, []string{"", "", "k=1", "k!=1"}[i%4]))
		readers[i].connect(members[i%2])
	}
	for step := range 400 {
		var changes []store.Change
		for range 1 + random.IntN(4) {
			if name := fmt.Sprint("n", random.IntN(12)); random.IntN(3) == 0 {
				changes = append(changes, st.Delete(name))
			} else {
				changes = append(changes, st.Put(name, "k", fmt.Sprint(random.IntN(3))))
			}
		}
		st.Write(t, leader.Store, changes...)
		if step%100 == 50 {
			members = append(members, another())
		}
		for _, m := range members {
			st.Sync(t, m.Store)
		}
		for i, r := range readers {
			if random.IntN(1+i) != 0 {
				continue
			}
			switch before := r.cursor; random.IntN(4) {
			case 0:
				r.connect(members[random.IntN(len(members))])
			case 1: // cut off after the nodes of a batch but before its cursor
				r.read()
				r.cursor = before
				st.Write(t, leader.Store, st.Delete(fmt.Sprint("n", random.IntN(12))))
				for _, m := range members {
					st.Sync(t, m.Store)
				}
				r.connect(members[random.IntN(len(members))])
			default:
				r.read()
			}
			want := map[string]uint64{}
			matches, _ := leader.Select(r.selector)
			for _, e := range matches {
				want[e.Id] = e.Version
			}
			if !maps.Equal(want, r.has) {
				t.Fatalf("step %d, reader %d of %q: %s", step, i, r.selector, cmp.Diff(want, r.has))
			}
		}
	}
}

func TestACursorResumesWithOnlyWhatChangedOrSaysThatItCannot(t *testing.T) {
	leader, another := newMembers(t)
	follower := another()
	st.Write(t, leader.Store, st.Put("same", "k", "1"), st.Put("changes", "k", "1"), st.Put("leaves", "k", "1"), st.Put("dies", "k", "1"))
	r := newReader(t, "k=1")
	r.connect(leader)
	for _, change := range []store.Change{st.Put("leaves"), st.Delete("dies"), st.Put("changes", "k", "1", "x", "y")} {
		st.Write(t, leader.Store, change)
	}
	old := *r.cursor
	r.connect(follower)
	r.expect("-leaves left=true", "-dies left=false", "changes@2")

	st.Write(t, leader.Store, st.Delete("same"))
	r.read()
	r.connect(leader)
	_, err := leader.etcd.Client.Put(t.Context(), "not-a-record", "")
	st.Must(t, err)
	restarted := another()
	for _, m := range []member{restarted, follower} {
		r.connect(m)
		r.expect()
	}

	current := *r.cursor
	for _, bad := range []cursor{
		old,
		{current.epoch + 1, current.revision, current.scope},
		{current.epoch, current.revision + 1000, current.scope},
		{current.epoch, current.revision, current.scope + 1},
	} {
		r.cursor = &bad
		r.connect(restarted)
		r.expect("start over", "changes@2")
	}
	if err := leader.hub.Fleet(t.Context(), r.selector, []byte("junk"), nil); fault.ReasonOf(err) != fault.Invalid {
		t.Errorf("got %v", err)
	}
}

func TestAStalledReaderIsOwedOnlyTheNodesThatItKnew(t *testing.T) {
	leader, _ := newMembers(t)
	st.Write(t, leader.Store, st.Put("known"))
	r := newReader(t, "")
	r.connect(leader)
	st.Write(t, leader.Store, st.Delete("known"))
	for range 50 {
		st.Write(t, leader.Store, st.Put("passing"))
		st.Write(t, leader.Store, st.Delete("passing"))
	}
	if pendingTombstones, kept := len(r.watcher.pendingTombstones), leader.hub.log.tree.Len(); pendingTombstones != 1 || kept != 3 {
		t.Errorf("the reader is owed %d deletions, and the log keeps %d", pendingTombstones, kept)
	}
	r.read()
	r.expect("-known left=false")
}

func TestReadersInStepShareOneEncoding(t *testing.T) {
	leader, _ := newMembers(t)
	a, b := newReader(t, ""), newReader(t, "")
	a.connect(leader)
	b.connect(leader)
	st.Write(t, leader.Store, st.Put("n"))
	first, second := messages(a.watcher.next()), messages(b.watcher.next())
	if len(first) != 1 || len(second) != 1 || first[0] != second[0] {
		t.Errorf("got %v and %v", first, second)
	}
}

func TestOneNameIsFollowedFromRecordToRecord(t *testing.T) {
	leader, _ := newMembers(t)
	r, stop := newReader(t, ""), errors.New("stop")
	steps := []struct {
		want []string
		then []store.Change
	}{
		{nil, []store.Change{st.Put("other"), st.Put("web")}},
		{[]string{"web@1"}, []store.Change{st.Put("web", "k", "1"), st.Put("web", "k", "2")}},
		{[]string{"web@3"}, []store.Change{st.Delete("web"), st.Put("web")}},
		{[]string{"-web left=false", "web@1"}, []store.Change{st.Delete("web")}},
	}
	watch := func(send Send) {
		var raw []byte
		if r.cursor != nil {
			raw = r.cursor.encode()
		}
		if err := leader.hub.Node(context.Background(), "web", raw, send); !errors.Is(err, stop) {
			t.Fatal(err)
		}
	}
	watch(func(m *wire.Message) error {
		r.apply([]*wire.Message{m})
		r.expect(steps[0].want...)
		st.Write(t, leader.Store, steps[0].then...)
		steps = steps[1:]
		if len(steps) == 0 {
			return stop
		}
		return nil
	})
	watch(func(m *wire.Message) error { r.apply([]*wire.Message{m}); return stop })
	r.expect("-web left=false")
}
