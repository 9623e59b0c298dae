package auth

import (
	"net/netip"
	"sync"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
)

// Quota bounds how much of one kind of work is under way, for each caller and in all, so that an overload is
// refused rather than queued and one caller cannot take everything.
type Quota struct {
	what             string
	perCaller, total int

	mu   sync.Mutex
	used map[account]int
	sum  int
	// full is when a caller was last refused for what others had taken.
	full time.Time
}

// account is a key on record, or else an address, since anyone can make more keys.
type account struct {
	key     identity.Fingerprint
	network netip.Prefix
}

func accountOf(c *Caller) account {
	if c.OnRecord() {
		return account{key: c.Key}
	}
	return account{network: networkOf(c.Address)}
}

// networkOf counts an IPv6 host's whole subnet as one address.
func networkOf(addr netip.Addr) netip.Prefix {
	network, _ := addr.Prefix(min(addr.BitLen(), 64))
	return network
}

// NewQuota returns a quota of what its errors call what.
func NewQuota(what string, perCaller, total int) *Quota {
	return &Quota{what: what, perCaller: perCaller, total: total, used: map[account]int{}}
}

// Take counts one more for c, to be given back with [Quota.Return]. A nil quota has no limit.
func (q *Quota) Take(c *Caller) error {
	if q == nil {
		return nil
	}
	a := accountOf(c)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[a] >= q.perCaller {
		return fault.New(fault.Overloaded, "one caller may have %d %s at once; wait for some to end", q.perCaller, q.what)
	}
	// The last tenth is for users, so that an operator can still act while the whole fleet is calling.
	if q.sum >= q.total || c.User == nil && q.sum >= q.total-q.total/10 {
		q.full = time.Now()
		return fault.New(fault.Overloaded, "this member is at its limit of %d %s; try again shortly", q.total, q.what)
	}
	q.used[a]++
	q.sum++
	return nil
}

// LastFull returns when a call was last refused for the shared limit, rather than for its caller's own.
func (q *Quota) LastFull() time.Time {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.full
}

// Return gives back what [Quota.Take] counted for c.
func (q *Quota) Return(c *Caller) {
	if q == nil {
		return
	}
	a := accountOf(c)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.sum--
	q.used[a]--
	if q.used[a] == 0 {
		delete(q.used, a)
	}
}
