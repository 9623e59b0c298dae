package connlimit

import (
	"fmt"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestConnectionsArePendingUntilTheyAreAccepted(t *testing.T) {
	l := listen(t, 10)
	expect := func(want int) {
		t.Helper()
		testenv.Eventually(t, "the count is right", func() error {
			if got := l.Pending(); got != want {
				return fmt.Errorf("%d are pending, want %d", got, want)
			}
			return nil
		})
	}
	for range 3 {
		dial(t, l)
	}
	expect(3)
	accept(t, l)
	expect(2)
	_ = l.Close()
	expect(0)
}
