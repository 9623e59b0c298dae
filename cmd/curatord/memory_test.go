package main

import "testing"

func TestHowMuchTheHeapMayGrow(t *testing.T) {
	for _, tt := range []struct {
		live, withPointers, perSecond uint64 // in MiB
		want                          int
	}{
		{0, 0, 0, 100}, {110, 5, 30, 100}, {200, 50, 30, 55}, {200, 75, 30, 75}, {200, 100, 30, 100}, {2000, 100, 62, 50}, {2000, 1500, 62, 100},
		{0, 0, 200, 100}, {10, 5, 200, 400}, {55, 40, 200, 200}, {200, 50, 200, 55}, {2000, 1500, 200, 100},
		{40, 30, 0, 100}, {400, 300, 4, 30}, {400, 300, 5, 100},
	} {
		h := heap{tt.live << 20, tt.withPointers << 20}
		if got := gcPercent(h, activityOf(h, tt.perSecond<<20)); got != tt.want {
			t.Errorf("%+v: got %d", tt, got)
		}
	}
}
