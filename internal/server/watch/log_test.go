package watch

import (
	"slices"
	"testing"
)

func TestARunOfTheLogStaysAsItWasWhenItWasAskedFor(t *testing.T) {
	for _, size := range []int{3, maxCopied - 1, maxCopied, 5 * maxCopied} {
		l, want := newChangeLog(), []*item{}
		l.add(&item{revision: 1})
		for i := range size {
			want = append(want, &item{revision: int64(2 + i/7), serial: uint32(1 + i)})
			l.add(want[i])
		}
		run := l.since(1)
		for _, it := range want {
			l.add(&item{revision: 1 << 20, serial: l.take(it.revision, it.serial).serial})
		}
		if got := run(); !slices.Equal(got, want) {
			t.Errorf("of %d items, %d came, or others", size, len(got))
		}
		if got := l.since(1<<20 - 1)(); len(got) != size {
			t.Errorf("of %d later items, %d came", size, len(got))
		}
	}
}
