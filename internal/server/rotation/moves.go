package rotation

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// TrustVersion returns the version of what [TrustFor] says, or 0 if it says nothing.
func TrustVersion(c *store.Cluster) uint64 {
	if len(c.Known) < 2 {
		return 0
	}
	ca, target := c.CA.Fingerprint(), c.TargetCA().Fingerprint()
	return (binary.BigEndian.Uint64(ca[:]) ^ binary.BigEndian.Uint64(target[8:]) ^ c.Epoch) | 1
}

// TrustFor returns what the holder of a key should trust, or nil if the cluster has never had a second CA.
func TrustFor(c *store.Cluster, from store.Reader, key identity.Fingerprint) *curatorv1.Trust {
	version := TrustVersion(c)
	if version == 0 {
		return nil
	}
	trust := &curatorv1.Trust{Ca: string(c.Ca.Certificate), NextCa: string(c.Rotation.GetNextCa().GetCertificate()), Version: version}
	trust.Move = moveOf(c, records.Moves.Get(from, hex.EncodeToString(key[:])))
	for _, ca := range c.Known {
		if ca != c.TargetCA().Fingerprint() {
			trust.OtherCas = append(trust.OtherCas, ca[:])
		}
	}
	return trust
}

// moveOf returns what a record, which may be nil, says of the rotation under way.
func moveOf(c *store.Cluster, m *storagev1.Move) curatorv1.Move {
	switch {
	case m == nil || m.Epoch != c.Epoch || !isNext(c, m.Ca):
		return curatorv1.Move_MOVE_UNSPECIFIED
	case m.Saved:
		return curatorv1.Move_MOVE_SAVED
	}
	return curatorv1.Move_MOVE_UNSAVED
}

func isNext(c *store.Cluster, ca []byte) bool {
	if c.NextCA == nil {
		return false
	}
	next := c.NextCA.Fingerprint()
	return bytes.Equal(ca, next[:])
}

// RecordMove stores what the holder of a key says of its move. It ignores a report about another CA than the rotation's.
func RecordMove(tx *store.Tx, key identity.Fingerprint, report *curatorv1.ReportMoveRequest) error {
	c, move := tx.Cluster(), report.GetMove()
	if move != curatorv1.Move_MOVE_SAVED && move != curatorv1.Move_MOVE_UNSAVED {
		return fault.Field("move", "set move to MOVE_SAVED or MOVE_UNSAVED")
	}
	if !isNext(c, report.GetCa()) {
		return nil
	}
	return records.Moves.Put(tx, &storagev1.Move{Key: key[:], Ca: report.GetCa(), Epoch: c.Epoch, Saved: move == curatorv1.Move_MOVE_SAVED})
}

// Tidy deletes the tickets of retired CAs, and the moves of rotations that have ended. Only the leader can.
func Tidy(ctx context.Context, s *store.Store) error {
	var changes []store.Change
	for _, t := range records.Tickets.All(s) {
		if TicketRetired(s.Cluster(), t) {
			changes = append(changes, func(tx *store.Tx) error { return records.Tickets.Delete(tx, t.Id) })
		}
	}
	for _, name := range records.Moves.Names(s) {
		changes = append(changes, func(tx *store.Tx) error {
			if moveOf(tx.Cluster(), records.Moves.Get(tx, name)) != curatorv1.Move_MOVE_UNSPECIFIED {
				return nil
			}
			return records.Moves.Delete(tx, name)
		})
	}
	return s.WriteAll(ctx, store.TheCluster, changes)
}
