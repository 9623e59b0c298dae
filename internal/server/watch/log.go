package watch

import (
	"math"

	"github.com/google/btree"

	"github.com/nodecurator/nodecurator/internal/server/store"
)

// maxCopied is how many items a reader copies while the hub is locked, which holds up every commit.
const maxCopied = 1024

// item is a version of a node, or its deletion. It never changes.
type item struct {
	// entry is nil for a deletion.
	entry    *store.Entry
	id, name string
	serial   uint32
	revision int64
	// firstSeen is the revision at which this member first saw the node.
	firstSeen int64
}

// place has the item's key beside it, so that a search follows no pointers.
type place struct {
	revision int64
	serial   uint32
	item     *item
}

// changeLog holds an item for every node and every recent deletion, in the order of their revisions.
type changeLog struct{ tree *btree.BTreeG[place] }

func newChangeLog() changeLog {
	return changeLog{btree.NewG(16, func(a, b place) bool {
		return a.revision < b.revision || a.revision == b.revision && a.serial < b.serial
	})}
}

func (l changeLog) add(it *item) { l.tree.ReplaceOrInsert(place{it.revision, it.serial, it}) }

func (l changeLog) take(revision int64, serial uint32) *item {
	p, _ := l.tree.Delete(place{revision: revision, serial: serial})
	return p.item
}

// since returns a function that gives the items after a revision as they are now, oldest first. That function needs no
// lock, and is where a long run is copied.
func (l changeLog) since(revision int64) func() []*item {
	if items := l.copySince(revision, maxCopied); len(items) < maxCopied {
		return func() []*item { return items }
	}
	frozen := changeLog{l.tree.Clone()} // which copies only what changes afterwards
	return func() []*item { return frozen.copySince(revision, math.MaxInt) }
}

func (l changeLog) copySince(revision int64, limit int) (items []*item) {
	l.tree.AscendGreaterOrEqual(place{revision: revision + 1}, func(p place) bool {
		items = append(items, p.item)
		return len(items) < limit
	})
	return items
}
