package main

import "testing"

func TestOnlyAHeapOfMiddleSizeIsCollectedMuchEarlier(t *testing.T) {
	for mebibytes, want := range map[uint64]int{0: 100, 110: 100, 200: 55, 220: 50, 440: 75, 2200: 95} {
		if got := gcPercent(mebibytes << 20); got != want {
			t.Errorf("a heap of %d MiB may grow by %d%%, want %d%%", mebibytes, got, want)
		}
	}
}
