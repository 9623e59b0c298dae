//go:build unix

package connlimit

import (
	"errors"
	"io"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestAHangUpIsSeenWithoutReading(t *testing.T) {
	l := listen(t, 1)
	client := dial(t, l)
	c := accept(t, l)
	if c.HungUp() {
		t.Error("a silent client has hung up")
	}
	_, _ = client.Write([]byte("x"))
	_ = client.Close()
	if c.HungUp() {
		t.Error("a client whose data is unread has hung up")
	}
	if data, err := io.ReadAll(c); string(data) != "x" || err != nil {
		t.Fatalf("read %q, %v", data, err)
	}
	testenv.Eventually(t, "the hang-up is seen", func() error {
		if !c.HungUp() {
			return errors.New("not yet")
		}
		return nil
	})
	_ = c.Close()
	_ = c.Close()
	<-c.Closed()
}
