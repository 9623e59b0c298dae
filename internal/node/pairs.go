package node

import (
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Pair is a label, a capacity or a hold. Every list of them is sorted by key. A pair never changes, so that
// nodes, and the versions of one, can share it.
type Pair = storagev1.Pair

// Source is who set a pair.
type Source = storagev1.Source

// The sources.
const (
	ByOperator  = storagev1.Source_SOURCE_OPERATOR
	ByInventory = storagev1.Source_SOURCE_INVENTORY
	ByTicket    = storagev1.Source_SOURCE_TICKET
	ByNode      = storagev1.Source_SOURCE_NODE
	byCluster   = storagev1.Source_SOURCE_CLUSTER
)

const keyGrammar = "use 1 to 63 letters, digits, '-', '_' or '.', starting with a letter or a digit"

func find(pairs []*Pair, key string) (int, bool) {
	return slices.BinarySearchFunc(pairs, key, func(p *Pair, key string) int { return strings.Compare(p.Key, key) })
}

func put(pairs []*Pair, key, value string, source Source) []*Pair {
	return set(pairs, &Pair{Key: key, Value: value, Source: source})
}

// set adds p, or has it replace the pair with its key unless the two are alike.
func set(pairs []*Pair, p *Pair) []*Pair {
	i, found := find(pairs, p.Key)
	if !found {
		return slices.Insert(pairs, i, p)
	}
	if old := pairs[i]; old.Value != p.Value || old.Source != p.Source || old.Owner != p.Owner || old.PlacedBy != p.PlacedBy {
		keepUnknown(p, old)
		pairs[i] = p
	}
	return pairs
}

func drop(pairs []*Pair, key string) []*Pair {
	if i, found := find(pairs, key); found {
		return slices.Delete(pairs, i, i+1)
	}
	return pairs
}

// DiffPairs calls f for each key on which two lists differ, with nil for the side that lacks it.
func DiffPairs(before, after []*Pair, f func(before, after *Pair)) {
	for len(before) > 0 || len(after) > 0 {
		switch {
		case len(before) > 0 && len(after) > 0 && before[0] == after[0]:
			before, after = before[1:], after[1:]
		case len(after) == 0 || len(before) > 0 && before[0].Key < after[0].Key:
			f(before[0], nil)
			before = before[1:]
		case len(before) == 0 || after[0].Key < before[0].Key:
			f(nil, after[0])
			after = after[1:]
		default:
			if before[0].Value != after[0].Value || before[0].Source != after[0].Source || before[0].PlacedBy != after[0].PlacedBy {
				f(before[0], after[0])
			}
			before, after = before[1:], after[1:]
		}
	}
}

// Pairs returns a list in the form in which it is stored.
func Pairs(list []labels.Label, source Source) (pairs []*Pair) {
	for _, l := range list {
		pairs = put(pairs, l.Key, l.Value, source)
	}
	return pairs
}

// PairMap returns the values by key.
func PairMap(pairs []*Pair) map[string]string {
	m := make(map[string]string, len(pairs))
	for _, p := range pairs {
		m[p.Key] = p.Value
	}
	return m
}
