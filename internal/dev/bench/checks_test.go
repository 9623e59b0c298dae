package bench

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func node(name, value string, version uint64) record {
	return record{name: namePrefix + "00000" + name, value: value, version: version, labels: usualLabels}
}

// written returns three nodes, of which the first two were written to.
func written(t *testing.T) *fleet {
	t.Helper()
	f := newFleet(3, false)
	if err := errors.Join(f.acknowledge(0, "a", 0, node("0", "a", 5)), f.acknowledge(1, "b", 0, node("1", "b", 6))); err != nil {
		t.Fatal(err)
	}
	return f
}

type verdicts map[string]struct {
	got []record
	// want is part of the error, or empty if all is well.
	want string
}

func (cases verdicts) run(t *testing.T, check func(*fleet, []record) error) {
	t.Helper()
	for name, c := range cases {
		switch err := check(written(t), c.got); {
		case c.want == "" && err != nil:
			t.Errorf("%s: %v", name, err)
		case c.want != "" && (!errors.Is(err, errWrong) || !strings.Contains(err.Error(), c.want)):
			t.Errorf("%s: got %v, want a wrong result with %q", name, err, c.want)
		}
	}
}

func feed(see func(record) error, records []record) (err error) {
	for _, r := range records {
		err = cmp.Or(err, see(r))
	}
	return err
}

func TestAnswerToWrite(t *testing.T) {
	verdicts{
		"right":             {[]record{node("0", "c", 7)}, ""},
		"old value":         {[]record{node("0", "a", 7)}, "was answered with"},
		"other node":        {[]record{node("1", "c", 7)}, "was answered with"},
		"labels lost":       {[]record{{name: "node-000000", value: "c", version: 7, labels: 1}}, "was answered with"},
		"old version":       {[]record{node("0", "c", 4)}, "not new"},
		"one version twice": {[]record{node("0", "c", 7), node("0", "c", 7)}, "not new"},
	}.run(t, func(f *fleet, got []record) error {
		return feed(func(r record) error { return f.acknowledge(0, "c", 5, r) }, got)
	})
}

func TestLateAnswerDoesNotWin(t *testing.T) {
	f := written(t)
	if err := errors.Join(f.acknowledge(0, "d", 5, node("0", "d", 8)), f.acknowledge(0, "c", 5, node("0", "c", 7)), f.check(0, node("0", "d", 8))); err != nil {
		t.Fatal(err)
	}
}

func TestListing(t *testing.T) {
	first, last := node("0", "a", 5), node("2", "0", 1)
	verdicts{
		"right":         {[]record{last, first}, ""},
		"one missing":   {[]record{first}, "1 nodes came instead of 2"},
		"one twice":     {[]record{first, first}, "twice"},
		"no match":      {[]record{first, node("1", "b", 6), last}, "does not match"},
		"a stranger":    {[]record{first, node("4", "0", 1)}, "not of the fleet"},
		"a lost write":  {[]record{node("0", "0", 5), last}, "has the value a"},
		"other version": {[]record{node("0", "a", 9), last}, "the version 5"},
	}.run(t, func(f *fleet, got []record) error {
		c := f.census(2)
		return cmp.Or(feed(c.see, got), c.complete())
	})
}

func TestRound(t *testing.T) {
	first, second := node("0", "a", 5), node("1", "b", 6)
	verdicts{
		"right":         {[]record{second, first}, ""},
		"one missing":   {[]record{first}, "version 0 of node-000001"},
		"one twice":     {[]record{first, first}, "twice"},
		"old value":     {[]record{node("0", "0", 5), second}, "not just written"},
		"other node":    {[]record{first, node("2", "b", 6)}, "not just written"},
		"other version": {[]record{first, node("1", "b", 7)}, "instead of 6"},
	}.run(t, func(f *fleet, got []record) error {
		r := newBatch(f, 0, 2, 2)
		r.values = []string{"a", "b"}
		if err := errors.Join(r.see(0, first), r.see(0, second)); err != nil || !r.ended.IsZero() {
			t.Fatalf("with one of two watchers done, the error is %v and the end %v", err, r.ended)
		}
		err := cmp.Or(feed(func(got record) error { return r.see(1, got) }, got), r.complete())
		if err == nil && r.ended.IsZero() {
			t.Error("the batch did not end")
		}
		return err
	})
}

func TestLaggard(t *testing.T) {
	first, second := node("0", "a", 5), node("1", "b", 6)
	verdicts{
		"right":        {[]record{node("0", "0", 1), node("2", "0", 1), first, second}, ""},
		"never caught": {[]record{first, first, node("1", "0", 1)}, "still behind"},
		"goes back":    {[]record{first, node("0", "0", 1)}, "after 5"},
		"other value":  {[]record{first, node("1", "c", 6)}, "has the value b"},
	}.run(t, func(f *fleet, got []record) error {
		err := feed(f.laggard().see, got)
		if errors.Is(err, errEnough) {
			return nil
		}
		return cmp.Or(err, wrongf("still behind"))
	})
}

func TestHealthLog(t *testing.T) {
	const healthy, timedOut = curatorv1.Health_HEALTH_HEALTHY, curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT
	h := newHealthLog([]*curatorv1.Member{{NodeId: "member"}})
	step := func(changes map[string]curatorv1.Health, whole, want bool) {
		t.Helper()
		h.update(changes, whole)
		if _, got := h.reached(2); got != want {
			t.Errorf("both healthy is %v, want %v", got, want)
		}
	}
	step(map[string]curatorv1.Health{"member": healthy, "a": healthy, "b": timedOut}, true, false)
	step(map[string]curatorv1.Health{"b": healthy}, false, true)
	if got := h.startOver(); got != 1 {
		t.Errorf("%d timed out, want the one that came back", got)
	}
	step(map[string]curatorv1.Health{"b": healthy}, false, false)
	step(map[string]curatorv1.Health{"a": healthy}, true, false)
	step(map[string]curatorv1.Health{"b": healthy}, false, true)
}

func TestWideFleetIsAtTheLimits(t *testing.T) {
	f := newFleet(1, true)
	set := f.firstLabels(0)
	set[f.key] = f.nextValue()
	if len(set) != labels.MaxPerNode {
		t.Errorf("a node has %d labels", len(set))
	}
	for key, value := range set {
		if len(key) != labels.MaxLength || len(value) != labels.MaxLength {
			t.Errorf("%s=%s is short", key, value)
		}
	}
}

func TestVerdicts(t *testing.T) {
	of := func(values ...float64) *result { return &result{values: values} }
	judge := func(r row, results map[cell]*result) string { return (&comparison{results: results}).judge(r) }
	streams := row{name: "streams", isRate: true, onStream: true, goals: []goal{{SystemCurator, 15, SystemKube}}}
	latency := row{name: "latency"}
	for _, c := range [][2]string{
		{judge(streams, map[cell]*result{{SystemCurator, "streams"}: of(1, 1500, 9999), {SystemKube, "writes"}: of(100)}), "curator at 15× kube: met at 15×"},
		{judge(streams, map[cell]*result{{SystemCurator, "streams"}: of(1400, 1500), {SystemKube, "writes"}: of(100)}), "curator at 15× kube: MISSED at 14.5×"},
		{judge(streams, map[cell]*result{{SystemCurator, "streams"}: of(1500)}), none},
		{judge(latency, map[cell]*result{{SystemCurator, "latency"}: of(10), {SystemBaseline, "latency"}: of(9.5)}), "curator at 0.9× baseline: met at 0.95×"},
		{judge(latency, map[cell]*result{{SystemCurator, "latency"}: of(10), {SystemBaseline, "latency"}: of(8)}), "curator at 0.9× baseline: MISSED at 0.8×"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
	for want, readings := range map[string][]float64{"| met |": {1, 9, 10, 9, 10, 9, 10}, "| MISSED |": {4, 5, 6, 7, 8, 9, 10}} {
		var p page
		level(&p, "Memory", readings)
		if !strings.Contains(p.String(), want) {
			t.Errorf("%v gave %s", readings, &p)
		}
	}
}
