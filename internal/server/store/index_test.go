package store

import (
	"fmt"
	"testing"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
)

func TestCandidatesStayAsTheyWereWhenTheyWereAskedFor(t *testing.T) {
	const size = 2*maxNarrowed + 2
	fleet := func(version uint64) map[string]*Entry {
		nodes := map[string]*Entry{}
		for i := range size {
			n := &node.Node{}
			n.Id, n.Name, n.Version = fmt.Sprint("n_", i), fmt.Sprint("node-", i), version
			n.Labels = node.Pairs([]labels.Label{{Key: "half", Value: fmt.Sprint(i % 2)}, {Key: "own", Value: fmt.Sprint(i)}}, node.ByOperator)
			nodes[n.Id] = &Entry{Node: n}
		}
		return nodes
	}
	for text, want := range map[string]int{"": size, "half=0": size, "own=7": 1} {
		selector, err := labels.ParseSelector(text)
		if err != nil {
			t.Fatal(err)
		}
		x := newNodeIndex()
		x.apply(fleet(1))
		candidates, next := x.candidates(selector), fleet(2)
		next["n_7"] = nil
		x.apply(next)
		versions := map[uint64]int{}
		for _, e := range candidates() {
			versions[e.Version]++
		}
		if later := len(x.candidates(selector)()); len(versions) != 1 || versions[1] != want || later != want-1 {
			t.Errorf("%q gives the versions %v, and %d nodes after a deletion; want %d of the first", text, versions, later, want)
		}
	}
}
