// Package rotation decides the steps by which a cluster replaces its members' keys, its peer CA and its CA. All of a
// rotation is in the cluster's records, so whoever leads goes on with it.
//
// The order is that of what a thief loses. The old member keys go first, since each can ask for the CAs' keys. The old
// peer CA goes next, since it can read all that etcd stores. Only then is the new CA made.
package rotation

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Step is how far a rotation, or one member, has come.
type Step = storagev1.RotationStep

// The steps, in their order.
const (
	NoStep      = storagev1.RotationStep_ROTATION_STEP_UNSPECIFIED
	memberKeys  = storagev1.RotationStep_ROTATION_STEP_MEMBER_KEYS
	trustPeerCA = storagev1.RotationStep_ROTATION_STEP_TRUST_PEER_CA
	usePeerCA   = storagev1.RotationStep_ROTATION_STEP_USE_PEER_CA
	dropPeerCA  = storagev1.RotationStep_ROTATION_STEP_DROP_PEER_CA
	moveClients = storagev1.RotationStep_ROTATION_STEP_MOVE_CLIENTS
)

const seeStatus = "see curatorctl cluster rotate-ca status"

var errNone = fault.New(fault.WrongState, "no rotation of the CA is under way; curatorctl cluster rotate-ca start begins one")

// Start begins a rotation.
func Start(tx *store.Tx) error {
	if r := tx.Cluster().Rotation; r != nil {
		return fault.New(fault.WrongState, "a rotation that %s started is under way; finish or abort it, and %s", r.StartedBy, seeStatus)
	}
	return tx.ChangeAuthorities(func(c *storagev1.Cluster) {
		now := tx.Now().UnixNano()
		c.Rotation = &storagev1.Rotation{Id: rand.Uint64(), Step: memberKeys, StartTime: now, StepTime: now, StartedBy: tx.Caller().Name} //nolint:gosec // no secret
	})
}

// StepOf returns the last step that a member has taken. That is NoStep until it has a key that it made for r.
func StepOf(r *storagev1.Rotation, member *node.Node) Step {
	for _, m := range r.GetMembers() {
		if m.NodeId == member.Id && bytes.Equal(m.Key, member.Key) {
			return m.Step
		}
	}
	return NoStep
}

// RecordStep notes that the member with a key has taken a step of the rotation with that id. Its first report replaces
// its key with newKey. No later one can, so a thief who comes second gets nothing, and one who comes first shuts the
// real member out for all to see.
func RecordStep(tx *store.Tx, caller identity.Fingerprint, id uint64, step Step, newKey identity.Fingerprint) error {
	r, member := tx.Cluster().Rotation, tx.NodeByKey(caller)
	switch {
	case member == nil || !member.IsMember():
		return fault.New(fault.UnknownIdentity, "this key is no longer a member's")
	case r == nil || r.Id != id || step < memberKeys || step > r.Step:
		return fault.New(fault.WrongState, "that is no step of a rotation that is under way")
	}
	key := caller
	if taken := StepOf(r, member); taken >= step {
		return nil
	} else if taken == NoStep {
		if key = newKey; key.IsZero() || key == caller {
			return fault.Field("public_key", "a member's first report in a rotation must bring a new key")
		}
		tx.Edit(member).ReplaceMemberKey(key)
	}
	return tx.ChangeAuthorities(func(c *storagev1.Cluster) {
		others := slices.DeleteFunc(c.Rotation.Members, func(m *storagev1.Rotation_Member) bool { return m.NodeId == member.Id })
		c.Rotation.Members = slices.Concat(others, []*storagev1.Rotation_Member{{NodeId: member.Id, Key: key[:], Step: step}})
	})
}

// Advance goes on to the next step if every member has taken the current one. Only the leader can.
func Advance(ctx context.Context, s *store.Store) error {
	if step := s.Cluster().Rotation.GetStep(); step == NoStep || step == moveClients {
		return nil
	}
	return s.Write(ctx, store.TheCluster, func(tx *store.Tx) error {
		r := tx.Cluster().Rotation
		if r == nil || r.Step == moveClients || slices.ContainsFunc(tx.Members(), func(m *node.Node) bool { return StepOf(r, m) < r.Step }) {
			return nil
		}
		return tx.ChangeAuthorities(func(c *storagev1.Cluster) {
			c.Rotation.Step, c.Rotation.StepTime = r.Step+1, tx.Now().UnixNano()
			enterStep(c)
		})
	})
}

func enterStep(c *storagev1.Cluster) {
	switch c.Rotation.Step {
	case trustPeerCA:
		c.OtherPeerCas = append(c.OtherPeerCas, newAuthority("curator etcd peer CA"))
	case usePeerCA:
		// After a restore there is no other, and the peer CA is new already.
		if last := len(c.OtherPeerCas) - 1; last >= 0 {
			c.PeerCa, c.OtherPeerCas[last] = c.OtherPeerCas[last], c.PeerCa
		}
	case dropPeerCA:
		c.OtherPeerCas = nil
	case moveClients:
		// Some TLS libraries look for an issuer in a bundle by its name alone.
		c.Rotation.NextCa = newAuthority(fmt.Sprint("curator CA ", len(c.FormerCas)+len(c.AbandonedCas)+2))
	default:
	}
}

func newAuthority(name string) *storagev1.Authority {
	ca := identity.NewCA(name)
	return &storagev1.Authority{Certificate: ca.CertificatePEM(), Key: ca.KeyPEM()}
}

// Abort ends a rotation and keeps the CA. The members keep their new keys, and whichever peer CAs they may be using.
func Abort(tx *store.Tx) error {
	r := tx.Cluster().Rotation
	if r == nil {
		return errNone
	}
	return tx.ChangeAuthorities(func(c *storagev1.Cluster) {
		if last := len(c.OtherPeerCas) - 1; r.Step == trustPeerCA && last >= 0 {
			c.OtherPeerCas = c.OtherPeerCas[:last]
		}
		// A client that has moved believes only the new CA, so only that can tell it to move back.
		if r.NextCa != nil {
			c.AbandonedCas = append(c.AbandonedCas, r.NextCa)
		}
		c.Rotation = nil
	})
}

// Finish makes the new CA the only one, and deletes the keys of all others. It returns the rotation as it was.
func Finish(tx *store.Tx, force bool) (*curatorv1.CARotation, error) {
	if tx.Cluster().Rotation == nil {
		return nil, errNone
	}
	status := Describe(tx.Cluster(), tx, tx.Nodes(), tx.Now(), nil)
	if err := checkFinish(status, force); err != nil {
		return nil, err
	}
	return status, tx.ChangeAuthorities(func(c *storagev1.Cluster) {
		c.FormerCas, c.Ca, c.Rotation = append(c.FormerCas, c.Ca), c.Rotation.NextCa, nil
		for _, retired := range slices.Concat(c.FormerCas, c.AbandonedCas) {
			retired.Key = nil
		}
	})
}

func checkFinish(status *curatorv1.CARotation, force bool) error {
	var behind, left []string
	for _, m := range status.Members {
		if m.Step < status.Step {
			behind = append(behind, m.Name)
		}
	}
	for _, n := range status.PendingNodes {
		left = append(left, n.Name)
	}
	for _, u := range status.PendingUsers {
		left = append(left, "user "+u.Name)
	}
	switch {
	case len(behind) > 0:
		return fault.New(fault.WrongState, "the rotation waits for these members, which --force cannot leave behind: %s; "+
			"start each, or remove it with curatorctl node role remove consensus-member NAME, and %s", some(behind), seeStatus)
	case Step(status.Step) != moveClients:
		return fault.New(fault.WrongState, "the new CA is not made yet; try again in a moment, and %s", seeStatus)
	case len(left) > 0 && !force:
		return fault.New(fault.WrongState, "these have not moved to the new CA: %s. After a finish they cannot connect, and still trust whoever has the old CA's key. "+
			"Each machine would then need a new ticket, and each user a new config file. Wait for them, or use --force; %s", some(left), seeStatus)
	}
	return nil
}

// some lists the first few names.
func some(names []string) string {
	const shown = 5
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
