// Package deadline keeps deadlines in order, so that finding those that have passed takes no scan.
package deadline

import (
	"container/heap"
	"time"
)

// Queue has at most one deadline for each key. The zero value is empty. It is not safe for concurrent use.
type Queue[Key comparable] struct {
	byKey map[Key]*entry[Key]
	order entries[Key]
}

type entry[Key comparable] struct {
	key   Key
	at    time.Time
	index int
}

// NoLaterThan gives a key a deadline, unless it has an earlier one. So putting one off costs nothing: whoever takes the key
// must look whether there is anything to do yet.
func (q *Queue[Key]) NoLaterThan(key Key, at time.Time) {
	switch e := q.byKey[key]; {
	case e == nil:
		if q.byKey == nil {
			q.byKey = map[Key]*entry[Key]{}
		}
		e = &entry[Key]{key: key, at: at}
		q.byKey[key] = e
		heap.Push(&q.order, e)
	case at.Before(e.at):
		e.at = at
		heap.Fix(&q.order, e.index)
	}
}

// Remove drops a key's deadline, if it has one.
func (q *Queue[Key]) Remove(key Key) {
	if e := q.byKey[key]; e != nil {
		heap.Remove(&q.order, e.index)
		delete(q.byKey, key)
	}
}

// TakeDue removes and returns the key with the earliest deadline, if that is not after now.
func (q *Queue[Key]) TakeDue(now time.Time) (key Key, ok bool) {
	if len(q.order) == 0 || q.order[0].at.After(now) {
		return key, false
	}
	key = q.order[0].key
	q.Remove(key)
	return key, true
}

// entries is a [heap.Interface].
type entries[Key comparable] []*entry[Key]

func (h entries[Key]) Len() int           { return len(h) }
func (h entries[Key]) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h entries[Key]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *entries[Key]) Push(x any) {
	e := x.(*entry[Key])
	e.index, *h = len(*h), append(*h, e)
}

func (h *entries[Key]) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
