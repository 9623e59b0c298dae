package node

import (
	"testing"
	"time"
)

func TestNoRestoreHandsOutAVersionAgain(t *testing.T) {
	first := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	backup := versionAfterRestore(7, first) + 10
	second, third := versionAfterRestore(backup, first.Add(time.Minute)), versionAfterRestore(backup, first.Add(2*time.Minute))
	if second < backup+1000 || third < second+1000 {
		t.Errorf("a backup at version %d is restored at %d, and again at %d", backup, second, third)
	}
	for _, version := range []uint64{7, backup} {
		if got := versionAfterRestore(version, time.Unix(0, 9000)); got < version+1<<32 {
			t.Errorf("with a clock that was never set, version %d is followed by %d", version, got)
		}
	}
}
