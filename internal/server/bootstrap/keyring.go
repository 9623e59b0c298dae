package bootstrap

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// A member's key and CAs change in a rotation. Each change is on disk before the member acts on it or reports it. The
// methods of this file must not be called at the same time.

// rotationState is the part of a folder's state that is empty until the first rotation.
type rotationState struct {
	// NextKey was made for the rotation with the id NextKeyFor. While it is set, the cluster may have either key on record.
	NextKey    string `json:"next_key,omitempty"`
	NextKeyFor uint64 `json:"next_key_for,omitempty"`

	// The rest is as in the cluster's record.
	NextCA       authority   `json:"next_ca,omitzero"`
	OtherPeerCAs []authority `json:"other_peer_cas,omitempty"`
	AbandonedCAs []authority `json:"abandoned_cas,omitempty"`
	FormerCAs    []authority `json:"former_cas,omitempty"`
}

func authoritiesOf(stored []*storagev1.Authority) (all []authority) {
	for _, a := range stored {
		all = append(all, authorityOf(a))
	}
	return all
}

func recordsOf(all []authority) (stored []*storagev1.Authority) {
	for _, a := range all {
		stored = append(stored, a.record())
	}
	return stored
}

// takeAuthorities copies a cluster's CAs.
func (s *state) takeAuthorities(c *storagev1.Cluster) {
	s.CA, s.NextCA, s.AbandonedCAs, s.FormerCAs = authorityOf(c.Ca), authorityOf(c.Rotation.GetNextCa()), authoritiesOf(c.AbandonedCas), authoritiesOf(c.FormerCas)
	s.PeerCA, s.OtherPeerCAs = authorityOf(c.PeerCa), authoritiesOf(c.OtherPeerCas)
}

func (s *state) authorities() (store.Authorities, error) {
	record := &storagev1.Cluster{Ca: s.CA.record(), AbandonedCas: recordsOf(s.AbandonedCAs), FormerCas: recordsOf(s.FormerCAs)}
	if s.NextCA != (authority{}) {
		record.Rotation = &storagev1.Rotation{NextCa: s.NextCA.record()}
	}
	return store.ParseAuthorities(record)
}

func (s *state) peerAuthorities() (issuer *identity.CA, others []*identity.CA, _ error) {
	var all []*identity.CA
	for _, a := range append([]authority{s.PeerCA}, s.OtherPeerCAs...) {
		ca, err := a.parse()
		if err != nil {
			return nil, nil, err
		}
		all = append(all, ca)
	}
	return all[0], all[1:], nil
}

// ownsTicket reports whether a ticket is of the folder's cluster, from before or after any rotation.
func (s *state) ownsTicket(t *identity.Ticket) bool {
	a, _ := s.authorities() // a damaged one knows no more CAs
	return slices.Contains(a.Known, t.CA) || slices.ContainsFunc(a.Known, t.Succeeds)
}

// update saves a changed state. After an error the one in memory is as before.
func (d *dataDir) update(next state) error {
	before := d.state
	d.state = next
	err := d.savePhase(next.Phase)
	if err != nil {
		d.state = before
	}
	return err
}

// Keys returns the fingerprints that the member's record may have, in the order in which it would have them.
func (m *Member) Keys() []identity.Fingerprint {
	keys := []identity.Fingerprint{m.Key.Fingerprint()}
	if m.nextKey != nil {
		keys = append(keys, m.nextKey.Fingerprint())
	}
	return keys
}

func (m *Member) loadKeyring() (err error) {
	d := m.dir
	m.Key = d.key
	if m.Authorities, err = d.state.authorities(); err == nil && d.state.NextKey != "" {
		m.nextKey, err = identity.ParseKey([]byte(d.state.NextKey))
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w", d.path(stateFile), err)
	}
	return nil
}

// NextKey returns the key that the member offers in the rotation with that id. One that was made for an earlier
// rotation is not used again, since the folder may have been stolen in between.
func (m *Member) NextKey(rotation uint64) (*identity.Key, error) {
	if next := m.dir.state; m.nextKey == nil || next.NextKeyFor != rotation {
		key := identity.NewKey()
		next.NextKey, next.NextKeyFor = string(key.PEM()), rotation
		if err := m.dir.update(next); err != nil {
			return nil, err
		}
		m.nextKey = key
	}
	return m.nextKey, nil
}

// Follow takes the CAs from the cluster's record, and the next key if onRecord is that. It puts the peer CAs in force.
func (m *Member) Follow(cluster *store.Cluster, onRecord identity.Fingerprint) error {
	d, key, nextKey := m.dir, m.Key, m.nextKey
	before, next := d.state, d.state
	next.takeAuthorities(cluster.Cluster)
	if nextKey != nil && nextKey.Fingerprint() == onRecord {
		next.Key, next.NextKey, next.NextKeyFor = next.NextKey, "", 0
		key, nextKey = nextKey, nil
	}
	if reflect.DeepEqual(before, next) {
		return nil
	}
	if err := d.update(next); err != nil {
		return err
	}
	if m.Etcd.Members != nil && (next.PeerCA != before.PeerCA || !slices.Equal(next.OtherPeerCAs, before.OtherPeerCAs)) {
		issuer, others, err := next.peerAuthorities()
		if err == nil {
			err = m.Etcd.Members.TrustPeers(issuer, others)
		}
		if err != nil {
			return errors.Join(err, d.update(before))
		}
	}
	d.key, m.Key, m.nextKey, m.Authorities = key, key, nextKey, cluster.Authorities
	return nil
}
