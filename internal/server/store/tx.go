package store

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Tx is what one [Change] reads and writes. It reads the records as they were before that change.
type Tx struct {
	batch  *batch
	mirror *Mirror
	actor  Actor
	dryRun bool

	// What the change asked for.
	nodes   []nodeEdit
	tickets map[string]*storagev1.Ticket
	users   map[string]*storagev1.User
	cluster *Cluster
	trim    *trim

	// What that comes to.
	writes  []write
	bytes   int
	history []*storagev1.HistoryPage_Entry
}

type write struct {
	key   string
	value []byte
}

// Now returns the time of the batch.
func (tx *Tx) Now() time.Time { return tx.batch.now }

// DryRun says whether to drop the change once it has been checked in full.
func (tx *Tx) DryRun(set bool) { tx.dryRun = set }

// IsDryRun reports what [Tx.DryRun] was told.
func (tx *Tx) IsDryRun() bool { return tx.dryRun }

// Cluster returns the cluster's record.
func (tx *Tx) Cluster() *Cluster { return cmp.Or(tx.batch.cluster, tx.mirror.cluster) }

func (tx *Tx) run(change Change) error {
	if key := tx.actor.Key; !key.IsZero() && !tx.KeyKnown(key) {
		return fault.New(fault.UnknownIdentity, "this key has just been taken off the record")
	}
	if err := change(tx); err != nil {
		return err
	}
	for i := range tx.nodes {
		if err := tx.finishNode(&tx.nodes[i]); err != nil {
			return err
		}
	}
	others := tx.finishOthers()
	if len(others) > 0 && len(tx.history) == 1 {
		// A ticket that was used or made for a node belongs in that node's history.
		tx.history[0].Changes = append(tx.history[0].Changes, others...)
	} else {
		tx.record(nil, others)
	}
	for _, entry := range tx.history {
		tx.bytes += proto.Size(entry) + keyOverhead
	}
	return nil
}

func (tx *Tx) record(n *node.Node, changes node.Changes) {
	if len(changes) == 0 {
		return
	}
	entry := &storagev1.HistoryPage_Entry{Actor: tx.actor.Name, Changes: changes}
	if n != nil {
		entry.NodeId, entry.NodeName = n.Id, n.Name
	}
	tx.history = append(tx.history, entry)
}

// put notes the new value of a key. A nil message deletes it.
func (tx *Tx) put(key string, m proto.Message) {
	w := write{key: key}
	if m != nil && m.ProtoReflect().IsValid() {
		w.value = wire.Marshal(m)
	}
	tx.writes = append(tx.writes, w)
	tx.bytes += len(tx.batch.store.etcd.Prefix) + len(key) + len(w.value) + keyOverhead
}
