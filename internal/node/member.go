package node

import (
	"net/netip"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Announcement is what a member says of itself at each start.
type Announcement struct {
	At       *storagev1.Node_Member
	Version  string
	BootID   []byte
	Hardware *Hardware
}

// Announce records where a member is reached now, what it runs, and on which machine. A member is never wiped, so it
// is bound to no hardware.
func (n *Node) Announce(a Announcement, now time.Time) error {
	at := a.At
	n.unbind()
	n.bind(a.Hardware)
	if n.Member.PeerAddress != at.PeerAddress {
		n.Member.MovedFrom = n.Member.PeerAddress
	}
	n.Member.Endpoint, n.Member.PeerAddress, n.Member.FeatureLevel = at.Endpoint, at.PeerAddress, at.FeatureLevel
	status := &storagev1.Node_Status{Version: a.Version, BootId: a.BootID}
	if address, err := netip.ParseAddrPort(at.Endpoint); err == nil {
		status.Address = address.Addr().WithZone("").String()
	}
	return n.SetStatus(status, 0, now)
}

// FinishMove frees a member's former peer address once etcd has it at settled, unless it has moved again since.
func (n *Node) FinishMove(settled string) {
	if n.Member != nil && n.Member.PeerAddress == settled {
		n.Member.MovedFrom = ""
	}
}

// ReplaceMemberKey gives a member the key that it has made for a rotation of the CA.
func (n *Node) ReplaceMemberKey(key identity.Fingerprint) { n.Key = key[:] }

// SetFeatureLevel records the highest level that a member supports.
func (n *Node) SetFeatureLevel(level FeatureLevel) {
	if n.HasRole(ConsensusMember) && n.Member != nil {
		n.Member.FeatureLevel = uint32(level)
	}
}
