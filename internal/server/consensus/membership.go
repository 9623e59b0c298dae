package consensus

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"

	"github.com/nodecurator/nodecurator/internal/identity"
)

var (
	// ErrNotReady says that a learner is behind or does not answer, and cannot be given a vote yet.
	ErrNotReady = errors.New("the member has not caught up yet")
	// ErrNoPeer says that no member has the given peer address.
	ErrNoPeer = errors.New("no etcd member has that peer address")
	// ErrAddressInUse refuses a first start at the address of a member that has run before.
	ErrAddressInUse = errors.New("a member whose data is not in this folder has this peer address; remove that member first")
)

// Peer is a member of an embedded etcd.
type Peer struct {
	// Address is where the others dial it. For this member it differs from the configured one until a Move.
	Address       string
	Learner, Self bool
	// Leader is raft's leader.
	Leader bool
	// Started says that it has run. From then on only its own folder can take its place.
	Started bool
}

// Membership lists and changes the members of an embedded etcd, which it knows by their peer addresses. Each call
// waits for a quorum until ctx ends, and is safe to repeat.
type Membership interface {
	Peers(ctx context.Context) ([]Peer, error)
	AddLearner(ctx context.Context, address string) error
	Promote(ctx context.Context, address string) error
	Move(ctx context.Context, from, to string) error
	Remove(ctx context.Context, address string) error
	// TrustPeers changes this member's own peer CAs, and needs no quorum.
	TrustPeers(issuer *identity.CA, others []*identity.CA) error
}

// CheckAddress refuses an address that is not HOST:PORT.
func CheckAddress(address string) error {
	u := url.URL{Scheme: "https", Host: address}
	if parsed, err := url.Parse(u.String()); err == nil && parsed.Host == address && parsed.Hostname() != "" {
		_, port, _ := net.SplitHostPort(address)
		if n, err := strconv.ParseUint(port, 10, 16); err == nil && n > 0 {
			return nil
		}
	}
	return fmt.Errorf("peer address %q is not HOST:PORT, such as 10.0.0.1:7834 or [fd00::1]:7834", address)
}
