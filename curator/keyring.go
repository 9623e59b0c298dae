package curator

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/bootstrap"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/peer"
	"github.com/nodecurator/nodecurator/internal/server/rotation"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var errKeyReplaced = errors.New("the cluster has another key on record for this member. Either this data folder is a copy from before a rotation of the CA, " +
	"or someone with such a copy has taken the member's place; if so, abort the rotation, remove this member and join again with an empty folder")

// keyring keeps a member's key and CAs in step with the cluster's records.
type keyring struct {
	certificates certificates
	// inForce is nil until the member has followed the records once.
	inForce atomic.Pointer[followed]

	// mu keeps the member's keys from changing while they are compared with its record.
	mu   sync.Mutex
	self *bootstrap.Member
	// linked is what the links to the other members were made with.
	linked struct{ key, ca identity.Fingerprint }
}

// followed is a record of the cluster whose CAs this member has on its disk and serves.
type followed struct {
	cluster *store.Cluster
	key     identity.Fingerprint
	// Agents hear of trustVersion one after another, from since until spread later.
	trustVersion uint64
	since        time.Time
	spread       time.Duration
}

// activate puts the key and the CAs of the member's folder in force, for its API and its links.
func (k *keyring) activate(links *peer.Links) error {
	self, target := k.self, k.self.Authorities.TargetCA().Fingerprint()
	if err := k.certificates.issue(self.Authorities, self.Key); err != nil {
		return err
	}
	if k.linked.key == self.Key.Fingerprint() && k.linked.ca == target {
		return nil
	}
	settings := identity.PinnedTLS(target, self.Key.SelfSignedTLS())
	settings.NextProtos = []string{"h2", identity.PriorityProtocol, identity.CAProtocol(target)}
	if self.Etcd.Members != nil {
		settings.ServerName = embedded.PeerName(self.At.PeerAddress)
	}
	links.Renew(settings)
	k.linked.key, k.linked.ca = self.Key.Fingerprint(), target
	return nil
}

// record returns the member's node, or why the records say that this is no member. The mirror must have loaded, and
// k.mu be held.
func (k *keyring) record(mirror *store.Mirror) (*store.Entry, error) {
	if !slices.Contains(mirror.Cluster().Known, k.self.Authorities.CA.Fingerprint()) {
		return nil, errors.New("etcd holds another cluster than the data folder's; check --etcd-endpoints and --etcd-prefix")
	}
	switch self := mirror.Node(k.self.ID); {
	case self == nil || !self.IsMember():
		return nil, ErrRemoved
	case !slices.Contains(k.self.Keys(), self.Fingerprint()):
		return nil, errKeyReplaced
	default:
		return self, nil
	}
}

// named returns the record whose CAs callers are told of, or nil. That is the latest, so that nobody who has seen a
// rotation finish hears of the old CA, even from a member that cannot save. But a member must name no CA that it cannot
// present yet.
func (k *keyring) named(mirror *store.Mirror) *store.Cluster {
	if latest := mirror.Cluster(); k.certificates.serves(latest.TargetCA()) {
		return latest
	}
	if f := k.inForce.Load(); f != nil {
		return f.cluster
	}
	return nil
}

// trustVersion returns what the reply to a heartbeat says to the holder of a key.
func (k *keyring) trustVersion(mirror *store.Mirror, key identity.Fingerprint) uint64 {
	f := k.inForce.Load()
	switch {
	case f == nil || f.trustVersion == 0 || time.Since(f.since) < f.spread*time.Duration(key[0])/256:
		return 0
	case f.cluster != mirror.Cluster():
		return rotation.TrustVersion(k.named(mirror))
	}
	return f.trustVersion
}

// trust returns what the holder of a key should trust.
func (k *keyring) trust(s *store.Store, key identity.Fingerprint) *curatorv1.Trust {
	if cluster := k.named(s.Mirror); cluster != nil {
		return rotation.TrustFor(cluster, s, key)
	}
	return nil
}

func (k *keyring) authorities() store.Authorities {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.self.Authorities
}
