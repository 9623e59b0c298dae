package robustness

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// at returns the record of an UP node.
func at(version uint64, value string) record {
	return record{moment: moment{"first", version}, state: up, value: value}
}

func (r record) in(state curatorv1.NodeState) record {
	r.state = state
	return r
}

func got(req request, r record) operation {
	return operation{request: req, reply: reply{record: r}, outcome: answered}
}

func refused(req request, why fault.Reason) operation {
	return operation{request: req, reply: reply{refusal: why}, outcome: answered}
}

func failed(req request, o outcome) operation { return operation{request: req, outcome: o} }

func write(value string) request { return request{verb: label, value: value} }

var look = request{verb: read}

// inTurn returns a history in which a node enrols, which takes it to version 2, and then one call follows another.
func inTurn(calls ...operation) nodeHistory {
	all := append([]operation{got(request{verb: register, value: "first"}, at(1, "").in(standby)), got(request{verb: commit}, at(2, ""))}, calls...)
	for i := range all {
		all[i].called, all[i].returned = time.Duration(2*i), time.Duration(2*i+1)
	}
	return nodeHistory{operations: all}
}

// together makes the last two calls overlap.
func (n nodeHistory) together() nodeHistory {
	last := len(n.operations) - 1
	n.operations[last-1].returned = n.operations[last].returned
	return n
}

func (n nodeHistory) watching(r record) nodeHistory {
	n.watched = map[record]struct{}{r: {}}
	return n
}

func TestHistoryChecker(t *testing.T) {
	conditional := func(value string) request { return request{verb: label, value: value, expect: 2} }
	asked := got(request{verb: decommission}, at(3, "").in(requested))
	held := at(4, "").in(requested)
	held.held = true
	for name, c := range map[string]struct {
		history nodeHistory
		want    error
	}{
		"a read during a write sees either": {inTurn(got(write("a"), at(3, "a")), got(look, at(2, ""))).together(), nil},
		"a failed write never happens":      {inTurn(failed(write("a"), unknown), got(look, at(2, ""))), nil},
		"a failed write happens late":       {inTurn(failed(write("a"), unknown), got(write("b"), at(3, "b")), got(look, at(4, "a"))), nil},
		"a failed write is overwritten":     {inTurn(failed(write("a"), unknown), got(write("b"), at(4, "b"))), nil},
		"a failed delete happens":           {inTurn(failed(request{verb: remove}, unknown), refused(look, fault.NotFound)), nil},

		"a lost write":                       {inTurn(got(write("a"), at(3, "a")), got(look, at(2, ""))), errLostWrite},
		"a lost write whose version is used": {inTurn(got(write("a"), at(3, "a")), got(write("b"), at(3, "b"))), errLostWrite},
		"a lost write that a watcher saw":    {inTurn(failed(write("a"), unknown), got(write("b"), at(3, "b"))).watching(at(3, "a")), errLostWrite},
		"two conditional writes win":         {inTurn(got(conditional("a"), at(3, "a")), got(conditional("b"), at(3, "b"))).together(), errLostWrite},
		"a stale read":                       {inTurn(got(write("a"), at(3, "a")), got(look, at(2, "")), got(look, at(3, "a"))), errStaleRead},
		"NOT_SERVING is a lie":               {inTurn(failed(write("a"), void), got(look, at(3, "a"))), errVoidWriteLanded},
		"only a watcher sees the lie":        {inTurn(failed(write("a"), void)).watching(at(3, "a")), errVoidWriteLanded},
		"a refused write lands":              {inTurn(refused(conditional("a"), fault.StaleVersion), got(look, at(3, "a"))), errVoidWriteLanded},
		"a void write is hidden by the next": {inTurn(failed(write("a"), void), got(write("b"), at(4, "b"))), errNotLinearizable},
		"a failed write happens twice":       {inTurn(failed(write("a"), unknown), got(write("b"), at(4, "b")), got(look, at(5, "a"))), errNotLinearizable},
		"a write is seen before its call":    {inTurn(got(look, at(3, "a")), failed(write("a"), unknown)), errNotLinearizable},
		"a stale condition passes":           {inTurn(got(write("a"), at(3, "a")), got(conditional("b"), at(4, "b"))), errNotLinearizable},
		"a deleted node comes back":          {inTurn(got(request{verb: remove}, record{}), got(look, at(2, ""))), errNotLinearizable},
		"lag looks like deletion":            {inTurn(refused(look, fault.NotFound), got(look, at(2, ""))), errNotLinearizable},
		"cancel and begin both win": {
			inTurn(asked, got(request{verb: cancel}, at(4, "")), got(request{verb: begin}, at(5, "").in(decommissioning))).together(), errNotLinearizable,
		},
		"a clean-up begins despite a hold": {
			inTurn(asked, got(request{verb: hold}, held), got(request{verb: begin}, record{moment{"first", 5}, decommissioning, "", "", true})), errNotLinearizable,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if err := c.history.check(time.Minute); !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestRunningOutOfTimeIsAFailure(t *testing.T) {
	// Every subset of these reads must be tried before the last can be called impossible.
	h := inTurn(append(slices.Repeat([]operation{got(look, at(2, ""))}, 60), got(look, at(3, "")))...)
	for i := range h.operations {
		h.operations[i].returned = time.Hour
	}
	if err := h.check(10 * time.Millisecond); !errors.Is(err, errUndecided) {
		t.Errorf("got %v, want %v", err, errUndecided)
	}
}

// A member that wakes up commits many writes in one batch, so nobody sees the versions in between.
func TestManyUnknownWritesAreDecided(t *testing.T) {
	var calls []operation
	for i := range 60 {
		calls = append(calls, failed(write(fmt.Sprint(i)), unknown))
	}
	for version, want := range map[uint64]error{32: nil, 62: nil, 63: errNotLinearizable} {
		if err := inTurn(append(calls, got(look, at(version, "0")))...).check(time.Minute); !errors.Is(err, want) {
			t.Errorf("version %d: got %v, want %v", version, err, want)
		}
	}
}

// On a busy machine many calls overlap, and every subset of them might come before a given write.
func TestManyOverlappingAbsencesAreDecided(t *testing.T) {
	absences := slices.Repeat([]operation{refused(look, fault.NotFound)}, 60)
	h := inTurn(slices.Concat([]operation{got(request{verb: remove}, record{})}, absences, []operation{got(look, at(2, ""))})...)
	for i := range absences {
		h.operations[3+i].returned += time.Hour
	}
	if err := h.check(time.Minute); !errors.Is(err, errNotLinearizable) {
		t.Errorf("got %v, want %v", err, errNotLinearizable)
	}
}

// The checker's short cuts must not change any verdict of a model that has none.
func TestShortCutsChangeNoVerdict(t *testing.T) {
	naive := porcupine.Model{
		Init: func() any { return record{} },
		Step: func(before, input, _ any) (bool, any) {
			o := input.(operation)
			next, want := before.(record).apply(o.request)
			return o.outcome == unknown || o.reply == want, next
		},
	}
	random, verdicts := rand.New(rand.NewPCG(1, 1)), map[bool]int{}
	for range 2000 {
		h := faultyHistory(random)
		want := porcupine.CheckOperations(naive, h.forPorcupine()[1:])
		if err := h.check(time.Minute); want != (err == nil) {
			t.Fatalf("got %v, but the naive model says %t, of %v", err, want, h.operations)
		}
		verdicts[want]++
	}
	if verdicts[true] < 200 || verdicts[false] < 200 {
		t.Errorf("the histories are too much of one kind: %v", verdicts)
	}
}

// faultyHistory comes from a server that loses replies, and now and then a write.
func faultyHistory(random *rand.Rand) nodeHistory {
	verbs := []verb{read, read, label, label, hold, release, decommission, cancel, begin, finish, remove, register, commit}
	var calls []operation
	stored := at(2, "")
	for i := range 12 {
		req := request{verb: verbs[random.IntN(len(verbs))], value: fmt.Sprint(i)}
		next, answer := stored.apply(req)
		if random.IntN(5) > 0 {
			stored = next
		}
		if random.IntN(3) == 0 {
			calls = append(calls, failed(req, unknown))
		} else {
			calls = append(calls, operation{request: req, reply: answer, outcome: answered})
		}
		if req.verb != label && req.verb != register {
			calls[i].value = ""
		}
	}
	h := inTurn(calls...)
	for i := range h.operations {
		h.operations[i].returned += time.Duration(random.IntN(7))
	}
	return h
}

func TestWatchChecker(t *testing.T) {
	type (
		events = []*curatorv1.WatchEvent
		nodes  = []*curatorv1.Node
	)
	node := func(id, name string, version uint64, group string) *curatorv1.Node {
		labels := &curatorv1.NodeLabels{Pairs: []*curatorv1.NodeLabels_Pair{{Key: groupKey, Value: group}}}
		return &curatorv1.Node{Id: id, Name: name, Version: version, Labels: labels}
	}
	sent := func(list ...*curatorv1.Node) *curatorv1.WatchEvent { return &curatorv1.WatchEvent{Nodes: list} }
	over := func(list ...*curatorv1.Node) *curatorv1.WatchEvent {
		return &curatorv1.WatchEvent{Nodes: list, StartOver: true, Progress: curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED}
	}
	deleted := &curatorv1.WatchEvent{NodeTombstones: []*curatorv1.WatchEvent_NodeTombstone{{NodeId: "1"}}}
	left := &curatorv1.WatchEvent{NodeTombstones: []*curatorv1.WatchEvent_NodeTombstone{{NodeId: "1", LeftSelector: true}}}
	v1, v2, moved, heir := node("1", "web", 1, "a"), node("1", "web", 2, "a"), node("1", "web", 3, "b"), node("2", "web", 1, "a")

	for name, c := range map[string]struct {
		events events
		fleet  nodes
		want   error
	}{
		"a resume repeats a version":     {events{sent(v2), sent(v2)}, nodes{v2}, nil},
		"a name passes on":               {events{sent(v1), deleted, sent(heir)}, nodes{heir}, nil},
		"a node leaves and returns":      {events{sent(v1), left, sent(v2)}, nodes{v2}, nil},
		"a node leaves":                  {events{sent(v1), left}, nodes{moved}, nil},
		"starting over drops the unsent": {events{sent(v1), over(heir)}, nodes{heir}, nil},

		"a version goes back":               {events{sent(v2), sent(v1), sent(v2)}, nodes{v2}, errWentBack},
		"it goes back on starting over":     {events{sent(v2), over(v1)}, nodes{v1}, errWentBack},
		"it goes back after leaving":        {events{sent(v2), left, sent(v1)}, nodes{v1}, errWentBack},
		"a deleted node is sent again":      {events{sent(v1), deleted, sent(v1)}, nil, errWentBack},
		"a missed deletion":                 {events{sent(v1)}, nil, errMissedRemoval},
		"a missed exit from the selector":   {events{sent(v1)}, nodes{moved}, errMissedRemoval},
		"a missed deletion that is covered": {events{sent(v1), sent(heir), over(heir)}, nodes{heir}, errMissedRemoval},
		"an exit is called a deletion":      {events{sent(v1), deleted}, nodes{moved}, errFalseRemoval},
		"a node outside the selector":       {events{sent(moved)}, nodes{moved}, errNotSelected},
		"a missed change":                   {events{sent(v1)}, nodes{v2}, errDiverged},
		"a missed node":                     {nil, nodes{v1}, errDiverged},
	} {
		t.Run(name, func(t *testing.T) {
			v := newView(scope{group: "a"})
			var err error
			for _, event := range c.events {
				if err == nil {
					err = v.apply(event)
				}
			}
			if err == nil {
				err = v.compare(c.fleet)
			}
			if !errors.Is(err, c.want) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}
