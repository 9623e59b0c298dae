package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
)

// position is a place in one epoch's log of changes.
type position struct {
	page  uint64
	index uint32
}

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.page, other.page), cmp.Compare(p.index, other.index))
}

// run is events with none missing between them, from first up to, but without, next.
type run struct {
	first, next position
	// The times of its first and its last event, in Unix seconds.
	from, to int64
}

// coverage is what the files have of one epoch. It grows with the gaps and not with the events.
type coverage []run

func (c coverage) with(e *event) coverage {
	at := position{e.Position.Page, e.Position.Index}
	next := position{at.page, at.index + 1}
	if e.Position.Last {
		next = position{page: at.page + 1}
	}
	if last := len(c) - 1; last >= 0 && c[last].next == at {
		c[last].next, c[last].to = next, e.time.Unix()
		return c
	}
	return append(c, run{first: at, next: next, from: e.time.Unix(), to: e.time.Unix()})
}

// gap is the time between the events on either side of those that are missing, in Unix seconds.
type gap struct{ from, to int64 }

func (c coverage) gaps() (gaps []gap) {
	slices.SortStableFunc(c, func(a, b run) int { return a.first.compare(b.first) })
	reached := c[0]
	for _, r := range c[1:] {
		if r.first.compare(reached.next) > 0 {
			gaps = append(gaps, gap{reached.to, r.from})
		}
		if r.next.compare(reached.next) > 0 {
			reached = r
		}
	}
	return gaps
}

func (r *Replay) warnOfGaps() {
	const mostShown = 5
	if r.later == 0 {
		r.warnf("No event is from after the backup, so nothing is known of that time. Check that these are the newest files.")
		return
	}
	var gaps []gap
	for _, c := range r.epochs {
		gaps = append(gaps, c.gaps()...)
	}
	slices.SortFunc(gaps, func(a, b gap) int { return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to)) })
	for _, g := range gaps[:min(len(gaps), mostShown)] {
		r.warnf("There is a gap in the events between %s and %s. What was decided there is undone.", stamp(time.Unix(g.from, 0)), stamp(time.Unix(g.to, 0)))
	}
	if len(gaps) > mostShown {
		r.warnf("There are %d gaps in all. A file that was saved with --kind or --selector has one wherever that left an event out.", len(gaps))
	}
	if restores := len(r.epochs) - 1; restores > 0 {
		r.warnf("The events span %s since the backup. Those from either side are applied, and there may be a gap around each.",
			english.Plural(restores, "restore", ""))
	}
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
