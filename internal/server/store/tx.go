package store

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Tx is what one [Change] reads and writes. It reads the records as they were before that change.
type Tx struct {
	batch   *batch
	mirror  *Mirror
	request *Request

	// What the change asked for.
	nodes    []NodeEdit
	records  map[recordID]proto.Message
	cluster  *Cluster
	trim     *trim
	archived []write
	era      uint64

	// What that comes to. By then nodes holds only those that differ.
	writes  []write
	bytes   int
	entries []*storagev1.HistoryPage_Entry
}

type write struct {
	key       string
	value     []byte
	footprint footprint
}

// Now returns the time of the batch.
func (tx *Tx) Now() time.Time { return tx.batch.now }

// Cluster returns the cluster's record.
func (tx *Tx) Cluster() *Cluster { return cmp.Or(tx.batch.cluster, tx.mirror.cluster) }

// run takes a change through the steps of every write: its own rules, admission, uniqueness, history and the quota.
func (tx *Tx) run(change Change) error {
	if err := tx.admitCaller(); err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return cmp.Or(tx.denial(), err)
	}
	if err := tx.finishNodes(); err != nil {
		return err
	}
	effects := Effects{Caller: tx.request.Caller, Nodes: tx.nodes, Records: tx.finishRecords()}
	if tx.cluster != nil {
		tx.put(clusterKey, tx.cluster.Cluster)
		effects.OldCluster, effects.NewCluster = tx.Cluster(), tx.cluster
	}
	tx.entries = append(tx.entries, tx.batch.store.describe(effects)...)
	for _, entry := range tx.entries {
		tx.bytes += proto.Size(entry) + keyOverhead
	}
	return tx.checkRoom()
}

// put notes the new value of a key. A nil message deletes it.
func (tx *Tx) put(key string, m proto.Message) {
	w := write{key: key}
	if m != nil {
		w.value = wire.Marshal(m)
		w.footprint = footprintOf(key, w.value)
	}
	tx.writes = append(tx.writes, w)
	tx.bytes += len(tx.batch.store.etcd.Prefix) + len(key) + len(w.value) + keyOverhead
}
