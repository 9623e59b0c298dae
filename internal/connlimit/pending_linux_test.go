package connlimit

import (
	"fmt"
	"net"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestConnectionsArePendingUntilTheyAreAccepted(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := Listen(inner, 10)
	defer l.Close()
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
		client, err := net.Dial("tcp", l.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = client.Close() })
	}
	expect(3)
	accepted, err := l.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer accepted.Close()
	expect(2)
	_ = l.Close()
	expect(0)
}
