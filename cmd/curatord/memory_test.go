package main

import "testing"

func TestHowMuchTheHeapMayGrow(t *testing.T) {
	for _, tt := range []struct {
		live, withPointers, perSecond uint64 // in MiB
		want                          int
	}{
		{0, 0, 0, 100}, {90, 5, 30, 100}, {150, 50, 30, 60}, {200, 50, 30, 50}, {200, 100, 30, 75}, {200, 134, 30, 100}, {2000, 100, 62, 50}, {2000, 1500, 62, 100},
		{0, 0, 200, 100}, {10, 5, 200, 400}, {45, 40, 200, 200}, {200, 50, 200, 50}, {2000, 1500, 200, 100},
		{40, 30, 0, 100}, {400, 300, 4, 30}, {400, 300, 5, 100},
	} {
		h := heap{tt.live << 20, tt.withPointers << 20}
		if got := gcPercent(h, activityOf(h, tt.perSecond<<20)); got != tt.want {
			t.Errorf("%+v: got %d", tt, got)
		}
	}
}
