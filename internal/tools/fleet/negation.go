package fleet

import (
	"maps"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// UnknownKey is the key of a selector's negative term, which no node has. The term excludes nothing.
type UnknownKey struct {
	Key string
	// Close is a key that a node has and that Key may be a misspelling of, if there is one.
	Close string
	// Suspect says that the term is probably a mistake: Close is set, or no positive term narrows the selector.
	Suspect bool
}

// UnknownKeys checks the negative terms of a selector against all the nodes that there are.
func UnknownKeys(selector labels.Selector, all []*curatorv1.Node) (unknown []UnknownKey) {
	inUse := map[string]bool{}
	for _, n := range all {
		for _, label := range n.GetLabels().GetPairs() {
			inUse[label.GetKey()] = true
		}
	}
	keys, narrowed := slices.Sorted(maps.Keys(inUse)), false
	for range selector.Required() {
		narrowed = true
	}
	for key := range selector.Negated() {
		if !inUse[key] {
			near := closest(key, keys)
			unknown = append(unknown, UnknownKey{Key: key, Close: near, Suspect: near != "" || !narrowed})
		}
	}
	return unknown
}

// closest returns the first of the keys that are fewest slips from key, or nothing if none is close. Case aside, a key
// of 2 to 5 characters may have one slip, and a longer one two.
func closest(key string, keys []string) (best string) {
	limit := min(len(key)/2, 1)
	if len(key) > 5 {
		limit = 2
	}
	for _, candidate := range keys {
		if max(len(key)-len(candidate), len(candidate)-len(key)) > limit {
			continue
		}
		if n := slips(strings.ToLower(key), strings.ToLower(candidate)); n <= limit {
			best, limit = candidate, n-1
		}
	}
	return best
}

// slips is the optimal string alignment distance of two ASCII strings. Unlike Levenshtein's, it counts a swap of two
// neighbours as one edit.
func slips(a, b string) int {
	// Rows i-2, i-1 and i of the table whose cell i, j is the distance of a[:i] and b[:j].
	older, above, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, above, row = above, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = 1 + min(above[j], row[j-1], above[j-1])
			switch {
			case a[i-1] == b[j-1]:
				row[j] = min(row[j], above[j-1])
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
