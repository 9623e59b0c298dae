package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAFailureThatWouldRepeatStopsABulkChange(t *testing.T) {
	outcomes := []error{nil, errors.New("refused"), Skip{errors.New("a member")}, nil, ErrTimedOut, nil, nil}
	var order []int
	tally := Each(t.Context(), len(outcomes), 1, func(_ context.Context, i int) error { return outcomes[i] }, func(i int, _ error) { order = append(order, i) })
	want := Tally{Done: 2, Skipped: 1, Failed: 2, NotTried: 2, LastFailure: ErrTimedOut, Stopped: ErrTimedOut}
	if tally != want || !slices.Equal(order, []int{0, 1, 2, 3, 4, 5, 6}) {
		t.Errorf("got %+v in the order %v", tally, order)
	}
}

func TestPreflightAcceptsAllOrNone(t *testing.T) {
	verdicts := map[string]error{"member": Skip{errors.New("a member")}, "held": errors.New("held")}
	for ids, want := range map[string]string{"a member b a": "a b", "a held b": "", "a absent": ""} {
		list := strings.Fields(ids)
		nodes, _ := Preflight(t.Context(), len(list), func(_ context.Context, i int) (*curatorv1.Node, error) {
			if list[i] == "absent" {
				return nil, errors.New("no such node")
			}
			return &curatorv1.Node{Id: list[i]}, nil
		}, func(_ context.Context, n *curatorv1.Node) error { return verdicts[n.Id] }, func(int, *curatorv1.Node, error) {})
		var got []string
		for _, n := range nodes {
			got = append(got, n.Id)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("of %s it accepts %v, want %q", ids, got, want)
		}
	}
}

func TestANodeKeepsItsHealthWhileItIsOutsideTheSelector(t *testing.T) {
	v, n := NewView(func([]string) {}), &curatorv1.Node{Id: "n_1", Name: "a"}
	v.ApplyNodes(client.Update{Changed: []*curatorv1.Node{n}, Synced: true})
	if v.Current() {
		t.Error("a view without health is current")
	}
	v.ApplyHealth(map[string]curatorv1.Health{"n_1": curatorv1.Health_HEALTH_HEALTHY}, true)
	v.ApplyNodes(client.Update{Removed: []client.Removal{{Node: n, LeftSelector: true}}})
	if _, found := v.Get("a"); found || !v.Current() {
		t.Errorf("found: %v, current: %v", found, v.Current())
	}
	v.ApplyNodes(client.Update{Changed: []*curatorv1.Node{n}})
	if got := v.WithHealth("n_1").GetHealth(); got != curatorv1.Health_HEALTH_HEALTHY {
		t.Errorf("it comes back as %v", got)
	}
}

func TestTheTypedCleanupDecides(t *testing.T) {
	says := func(text string) []*curatorv1.Change { return []*curatorv1.Change{{Kind: "cleanup", NewValue: text}} }
	for entry, want := range map[*curatorv1.HistoryEntry]bool{
		{Cleanup: curatorv1.Cleanup_CLEANUP_DONE, Changes: says("reworded")}:    true,
		{Cleanup: curatorv1.Cleanup_CLEANUP_UNCONFIRMED, Changes: says("done")}: false,
		{Changes: says("no-hook")}:                                        true,
		{Changes: says("unconfirmed")}:                                    false,
		{Changes: []*curatorv1.Change{{Kind: "label", NewValue: "done"}}}: false,
	} {
		if got := ConfirmsCleanup(entry); got != want {
			t.Errorf("%v: got %v", entry, got)
		}
	}
}
