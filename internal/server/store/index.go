package store

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/google/btree"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
)

// slot holds the current version of a node. Indexes point at slots, so a write touches only those that it changes.
type slot struct{ *Entry }

func (s *slot) entry() *Entry {
	if s == nil {
		return nil
	}
	return s.Entry
}

type claim struct {
	prefix netip.Prefix
	owner  *slot
}

// numbered has an entry's serial beside it, so that a search follows no pointers.
type numbered struct {
	serial uint32
	entry  *Entry
}

// nodeIndex finds nodes by all that must be unique or is searched for.
type nodeIndex struct {
	byID, byName, byWireguard map[string]*slot
	byKey                     map[identity.Fingerprint]*slot
	byLabel                   labelIndex
	expectedByHost            hostIndex
	// all has every node. Readers take clones of it, which cost nothing until it changes. cloning keeps two of them apart.
	all     *btree.BTreeG[numbered]
	cloning sync.Mutex
	// claims never overlap, so their first addresses order them.
	claims  *btree.BTreeG[claim]
	inState map[node.State]int
	// disrupted has the nodes with a request, by id, and takenOut those that have been let through or forced out.
	disrupted, takenOut map[string]*slot
	serial              uint32
	// members and endpoints are replaced, never changed, so readers can keep them.
	members   []*Entry
	endpoints []string
}

func newNodeIndex() *nodeIndex {
	return &nodeIndex{
		byID: map[string]*slot{}, byName: map[string]*slot{}, byWireguard: map[string]*slot{},
		byKey:   map[identity.Fingerprint]*slot{},
		byLabel: labelIndex{}, expectedByHost: hostIndex{},
		all:     btree.NewG(16, func(a, b numbered) bool { return a.serial < b.serial }),
		claims:  btree.NewG(16, func(a, b claim) bool { return a.prefix.Addr().Less(b.prefix.Addr()) }),
		inState: map[node.State]int{}, disrupted: map[string]*slot{}, takenOut: map[string]*slot{},
	}
}

func (x *nodeIndex) find(ref string) *Entry {
	if node.IsID(ref) {
		return x.byID[ref].entry()
	}
	return x.byName[ref].entry()
}

// apply stores new versions, and deletes where one is nil. All that is given up goes before anything is taken,
// because one commit can pass a name, a key or a prefix from node to node.
func (x *nodeIndex) apply(next map[string]*Entry) []NodeChange {
	changes := make([]NodeChange, 0, len(next))
	for id, e := range next {
		if s := x.byID[id]; s != nil && (e == nil || !sameClaims(s.Node, e.Node)) {
			x.release(s)
		}
	}
	for id, e := range next {
		s := x.byID[id]
		old := s.entry()
		if old == nil && e == nil {
			continue
		}
		if s == nil {
			s = &slot{}
			x.byID[id] = s
		}
		s.Entry = e
		if old == nil {
			x.serial++
			e.Serial = x.serial
		} else if e != nil {
			e.Serial = old.Serial
		}
		x.byLabel.update(s, old, e)
		x.expectedByHost.update(old, e)
		x.updateMembers(old, e)
		x.updateDisrupted(s, old, e)
		if old != nil {
			x.inState[old.State]--
		}
		if e == nil {
			delete(x.byID, id)
			x.all.Delete(numbered{serial: old.Serial})
		} else {
			x.all.ReplaceOrInsert(numbered{e.Serial, e})
			x.inState[e.State]++
			if old == nil || !sameClaims(old.Node, e.Node) {
				x.take(s)
			}
		}
		changes = append(changes, NodeChange{Old: old, New: e})
	}
	return changes
}

func sameClaims(a, b *node.Node) bool {
	return a.Name == b.Name && a.Fingerprint() == b.Fingerprint() &&
		a.Clusternet.GetWireguardKey() == b.Clusternet.GetWireguardKey() &&
		slices.Equal(a.Clusternet.GetPrefixes(), b.Clusternet.GetPrefixes())
}

func (x *nodeIndex) release(s *slot) {
	delete(x.byName, s.Name)
	delete(x.byKey, s.Fingerprint())
	delete(x.byWireguard, s.Clusternet.GetWireguardKey())
	for _, p := range s.Prefixes() {
		x.claims.Delete(claim{prefix: p})
	}
}

func (x *nodeIndex) take(s *slot) {
	x.byName[s.Name] = s
	if key := s.Fingerprint(); !key.IsZero() {
		x.byKey[key] = s
	}
	if key := s.Clusternet.GetWireguardKey(); key != "" {
		x.byWireguard[key] = s
	}
	for _, p := range s.Prefixes() {
		x.claims.ReplaceOrInsert(claim{p, s})
	}
}

func (x *nodeIndex) updateDisrupted(s *slot, old, e *Entry) {
	if old != nil && (old.Disrupted() || old.ForcedOut()) {
		delete(x.disrupted, old.Id)
		delete(x.takenOut, old.Id)
	}
	if e != nil && e.Disrupted() {
		x.disrupted[e.Id] = s
	}
	if e != nil && (e.TakenOut() || e.ForcedOut()) {
		x.takenOut[e.Id] = s
	}
}

func (x *nodeIndex) updateMembers(old, e *Entry) {
	was, is := old != nil && old.IsMember(), e != nil && e.IsMember()
	if !was && !is {
		return
	}
	x.members = slices.DeleteFunc(slices.Clone(x.members), func(m *Entry) bool { return m == old })
	if is {
		x.members = append(x.members, e)
	}
	SortByName(x.members)
	x.endpoints = nil
	for _, m := range x.members {
		// A member made by a restore has none until it starts.
		if endpoint := m.Member.GetEndpoint(); endpoint != "" {
			x.endpoints = append(x.endpoints, endpoint)
		}
	}
	slices.Sort(x.endpoints)
}

// overlapping calls f with the owner of each claim that overlaps p, until f returns false.
func (x *nodeIndex) overlapping(p netip.Prefix, f func(*Entry) bool) {
	more := true
	x.claims.DescendLessOrEqual(claim{prefix: p}, func(c claim) bool {
		more = !c.prefix.Overlaps(p) || f(c.owner.Entry)
		return false
	})
	x.claims.AscendGreaterOrEqual(claim{prefix: p}, func(c claim) bool {
		return more && c.prefix.Overlaps(p) && f(c.owner.Entry)
	})
}

// maxNarrowed is how many nodes a reader copies while the mirror is locked, which holds up every commit.
const maxNarrowed = 4096

// candidates returns a function that gives a superset of the nodes that match now. That function needs no lock.
func (x *nodeIndex) candidates(selector labels.Selector) func() []*Entry {
	if narrowed, ok := x.byLabel.narrow(selector, min(len(x.byID), maxNarrowed)); ok {
		return func() []*Entry { return narrowed }
	}
	x.cloning.Lock()
	defer x.cloning.Unlock()
	frozen := x.all.Clone()
	return func() []*Entry {
		all := make([]*Entry, 0, frozen.Len())
		frozen.Ascend(func(n numbered) bool {
			all = append(all, n.entry)
			return true
		})
		return all
	}
}
