package auth

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// takeAll returns how many times the quota lets callers in.
func takeAll(t *testing.T, q *Quota, next func(i int) *Caller) (taken int) {
	for ; taken < 1000; taken++ {
		if err := q.Take(next(taken)); err != nil {
			if fault.ReasonOf(err) != fault.Overloaded {
				t.Fatal(err)
			}
			break
		}
	}
	return taken
}

func TestNoCallerCanTakeTheWholeQuota(t *testing.T) {
	q := NewQuota("calls", 20, 100)
	key := func(i int) Origin {
		return Origin{Key: identity.Fingerprint{byte(i)}, Address: netip.MustParseAddr("192.0.2.1")}
	}
	user := &Caller{Origin: key(255), User: &storagev1.User{}}

	if got := takeAll(t, q, func(i int) *Caller { return &Caller{Origin: key(i)} }); got != 20 {
		t.Errorf("one address with many unknown keys got %d", got)
	}
	if got := takeAll(t, q, func(i int) *Caller { return &Caller{Origin: key(i), Node: &store.Entry{}} }); got != 70 {
		t.Errorf("the fleet got %d", got)
	}
	if got := takeAll(t, q, func(int) *Caller { return user }); got != 10 {
		t.Errorf("a user got %d beside the fleet", got)
	}
	q.Return(user)
	if q.Take(user) != nil {
		t.Error("what was returned cannot be taken")
	}
}

func TestFailuresAreLimitedPerAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttle Throttle
		allowed := func(address string) (count int) {
			for count < 1000 && throttle.Fail(netip.MustParseAddr(address)) == nil {
				count++
			}
			return count
		}
		if a, sameSubnet, b := allowed("2001:db8::1"), allowed("2001:db8::2"), allowed("192.0.2.1"); a != failureBurst || sameSubnet != 0 || b != failureBurst {
			t.Errorf("got %d, %d and %d", a, sameSubnet, b)
		}
		time.Sleep(3 * time.Second)
		if allowed("192.0.2.1") != 3 {
			t.Error("the allowance does not come back by the second")
		}
		time.Sleep(time.Hour)
		if allowed("192.0.2.1") != failureBurst || len(throttle.sources) != 1 {
			t.Errorf("%d addresses are remembered", len(throttle.sources))
		}
	})
}
