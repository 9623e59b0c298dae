package replay

import (
	"cmp"
	"time"
)

// decisionKind is what an operator decided about a node's decommission. In a tie, the higher one counts.
type decisionKind int

const (
	cancelled decisionKind = iota + 1
	requested
	forced
)

type decision struct {
	kind decisionKind
	at   position
	time time.Time
}

// decisions has a node's last decision in each epoch. Positions decide which that is, since the events of one page have
// the same time, and a new leader's clock may be behind.
type decisions map[uint64]decision

func (d decisions) add(kind decisionKind, e *event) {
	at := position{e.Position.Page, e.Position.Index}
	if last := d[e.epoch]; cmp.Or(at.compare(last.at), cmp.Compare(kind, last.kind)) > 0 {
		d[e.epoch] = decision{kind, at, e.time}
	}
}

// last returns the decision that stands, which is zero if there is none.
func (d decisions) last() (last decision) {
	for _, next := range d {
		if cmp.Or(next.time.Compare(last.time), cmp.Compare(next.kind, last.kind)) > 0 {
			last = next
		}
	}
	return last
}
