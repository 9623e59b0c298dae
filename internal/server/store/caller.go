package store

import (
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// keyHolder is the record that has a key, with the caller that it stands for. It never changes.
type keyHolder struct {
	id     recordID
	caller admission.Caller
}

// Holder returns the node that has a key, or else the record that has it and the caller that this stands for.
func (m *Mirror) Holder(key identity.Fingerprint) (*Entry, proto.Message, admission.Caller) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if h := m.recordKeys[key]; h != nil {
		return nil, m.records[h.id.table][h.id.name], h.caller
	}
	return m.nodes.byKey[key].entry(), nil, admission.Caller{}
}

// holder returns the record that has a key, as the batch has left it so far, or nil.
func (tx *Tx) holder(key identity.Fingerprint) *keyHolder {
	if h := tx.mirror.recordKeys[key]; h != nil {
		if _, changed := tx.batch.records[h.id]; !changed {
			return h
		}
	}
	for id, record := range tx.batch.records {
		if id.table.key(record) == key {
			return &keyHolder{id: id, caller: id.table.caller(record)}
		}
	}
	return nil
}

// keyKnown reports whether a record or a node has that key.
func (tx *Tx) keyKnown(key identity.Fingerprint) bool {
	return tx.holder(key) != nil || tx.NodeByKey(key) != nil
}

// UserByKey returns the user who has that key, with their rights as they now are, or the zero Caller.
func (tx *Tx) UserByKey(key identity.Fingerprint) admission.Caller {
	if h := tx.holder(key); h != nil {
		return h.caller
	}
	return admission.Caller{}
}

var errKeyGone = fault.New(fault.UnknownIdentity, "this key has just been taken off the record")

// admitCaller looks the caller up again, so that a write which has waited obeys a revocation or a change of rights.
func (tx *Tx) admitCaller() error {
	r := tx.request
	switch {
	case r.Caller.Key.IsZero():
	case r.Caller.Kind == admission.User:
		user := tx.UserByKey(r.Caller.Key)
		if user.Kind != admission.User {
			return errKeyGone
		}
		r.Caller = user
		return r.CheckRights()
	case !tx.keyKnown(r.Caller.Key):
		return errKeyGone
	}
	return nil
}

// UseTicket is [admission.Request.UseTicket] for this change.
func (tx *Tx) UseTicket(t *storagev1.Ticket, maker admission.Caller) error {
	return tx.request.UseTicket(t, maker)
}
