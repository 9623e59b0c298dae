package store

import (
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
)

// labelIndex finds nodes by a label's key and value.
type labelIndex map[string]map[string]posting

// posting is a set of nodes. Many labels, such as serial numbers, are on one node only, and so need no map.
type posting struct {
	// label is the one copy that they all point at, unless their source differs.
	label *node.Pair
	one   *slot
	many  map[*slot]struct{}
}

func (p posting) size() int {
	if p.one != nil {
		return 1
	}
	return len(p.many)
}

func (x labelIndex) update(s *slot, old, next *Entry) {
	var before, after []*node.Pair
	if old != nil {
		before = old.Labels
	}
	if next != nil {
		after = next.Labels
	}
	node.DiffPairs(before, after, func(was, is *node.Pair) {
		if was != nil {
			x.remove(was, s)
		}
		if is != nil {
			x.add(is, s)
		}
	})
	// Most labels are on many nodes. One copy of each is a fraction of the memory, and of the collector's work.
	for i, l := range after {
		if i < len(before) && before[i] == l {
			continue
		}
		if shared := x[l.Key][l.Value].label; shared != l && shared.Source == l.Source && plain(shared) && plain(l) {
			after[i] = shared
		}
	}
}

func plain(l *node.Pair) bool { return len(l.ProtoReflect().GetUnknown()) == 0 }

func (x labelIndex) add(l *node.Pair, s *slot) {
	values := x[l.Key]
	if values == nil {
		values = map[string]posting{}
		x[l.Key] = values
	}
	switch p := values[l.Value]; {
	case p.many != nil:
		p.many[s] = struct{}{}
	case p.one != nil:
		values[l.Value] = posting{label: p.label, many: map[*slot]struct{}{p.one: {}, s: {}}}
	default:
		values[l.Value] = posting{label: l, one: s}
	}
}

func (x labelIndex) remove(l *node.Pair, s *slot) {
	values := x[l.Key]
	p := values[l.Value]
	delete(p.many, s)
	if len(p.many) == 0 {
		delete(values, l.Value)
	}
	if len(values) == 0 {
		delete(x, l.Key)
	}
}

// narrow returns the nodes that meet the selector's rarest requirement, if they are fewer than limit.
func (x labelIndex) narrow(selector labels.Selector, limit int) ([]*Entry, bool) {
	var best []posting
	found := false
	for key, wanted := range selector.Required() {
		if postings, size := x.postings(key, wanted, limit); size < limit {
			best, limit, found = postings, size, true
		}
	}
	if !found {
		return nil, false
	}
	nodes := make([]*Entry, 0, limit)
	for _, p := range best {
		if p.one != nil {
			nodes = append(nodes, p.one.Entry)
		}
		for s := range p.many {
			nodes = append(nodes, s.Entry)
		}
	}
	return nodes, true
}

// postings returns the sets for the wanted values of a key, or for all if wanted is nil, and their total size.
func (x labelIndex) postings(key string, wanted []string, limit int) (postings []posting, size int) {
	values := x[key]
	if wanted == nil {
		if len(values) >= limit {
			return nil, limit
		}
		for _, p := range values {
			postings, size = append(postings, p), size+p.size()
		}
	}
	for _, value := range wanted {
		p := values[value]
		postings, size = append(postings, p), size+p.size()
	}
	return postings, size
}
