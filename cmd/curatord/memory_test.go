package main

import "testing"

func TestOnlyALargeHeapWithFewPointersIsCollectedEarly(t *testing.T) {
	for _, tt := range []struct {
		live, withPointers uint64 // in MiB
		want               int
	}{{0, 0, 100}, {110, 5, 100}, {200, 50, 55}, {200, 75, 75}, {200, 100, 100}, {2000, 100, 50}, {2000, 1500, 100}} {
		if got := gcPercent(tt.live<<20, tt.withPointers<<20); got != tt.want {
			t.Errorf("%+v: got %d", tt, got)
		}
	}
}
