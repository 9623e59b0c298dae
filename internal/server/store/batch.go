package store

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	// Besides its records a transaction may add a page to each log, trim each, note a deletion and move the head.
	reservedOps = 6
	// keyOverhead is what one operation adds to a transaction besides its key and value.
	keyOverhead = 32
	// maxBatchRequests bounds how long the mirror is locked, and how long the first caller waits for the last.
	maxBatchRequests = 2000
)

// batch is the changes that one transaction will commit.
type batch struct {
	*delta
	store        *Store
	now          time.Time
	headRevision int64

	// values has the last value of each changed key, since etcd refuses two writes to one. Nil deletes.
	values  map[string][]byte
	bytes   int
	entries [len(Logs)][]*storagev1.HistoryPage_Entry
	// freesName says that a node is deleted or renamed.
	freesName bool
	// journal is as it was before this batch.
	journal Journal
	// writes says that there is something to commit.
	writes bool

	// totals are those of all records after this batch. replaced is the space of the versions that it makes old.
	totals   totals
	replaced int64
}

// decide runs as many of the requests as fit one transaction, and at least one.
func (s *Store) decide(requests []*queued) (b *batch, taken int) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	b = &batch{delta: newDelta(), store: s, now: time.Now(), headRevision: s.headRevision, values: make(map[string][]byte, min(len(requests), maxBatchRequests)), totals: s.totals}
	b.head = proto.CloneOf(s.head)
	b.journal, b.head.Era = journalOf(b.head), eraOf(b.head)

	for _, r := range requests[:min(len(requests), maxBatchRequests)] {
		tx := &Tx{batch: b, mirror: s.Mirror, request: r.request}
		r.err = r.ctx.Err()
		if r.err == nil {
			r.err = tx.run(r.change)
		}
		switch {
		case r.err != nil || r.request.DryRun:
		case b.fits(tx):
			r.wrote = len(tx.writes) > 0 || len(tx.entries) > 0 || tx.trim != nil || tx.era > b.head.Era
			b.writes = b.writes || r.wrote
			b.add(tx)
		case taken > 0:
			return b, taken
		default:
			r.err = fault.New(fault.Limit, "this change is too large for one etcd transaction")
		}
		taken++
		if b.bytes >= s.etcd.BatchBytes {
			break
		}
	}
	return b, taken
}

func (b *batch) fits(tx *Tx) bool {
	etcd := b.store.etcd
	maxBytes := etcd.MaxTxnBytes
	if b.bytes > 0 {
		maxBytes = b.store.commitBytes()
	}
	return len(b.values)+len(tx.writes)+len(tx.archived)+reservedOps <= etcd.MaxTxnOps && b.bytes+tx.bytes <= maxBytes
}

// footprint returns that of a record as the batch has left it so far. The mirror must be locked.
func (b *batch) footprint(key string) footprint {
	if f, changed := b.footprints[key]; changed {
		return f
	}
	return b.store.footprints[key]
}

func (b *batch) add(tx *Tx) {
	for _, w := range tx.writes {
		old := b.footprint(w.key)
		b.totals.replace(old, w.footprint)
		b.replaced += old.space()
		b.values[w.key], b.footprints[w.key] = w.value, w.footprint
	}
	for _, w := range tx.archived {
		b.values[w.key] = w.value
		b.head.ArchiveSpace += w.footprint.space()
	}
	b.bytes += tx.bytes
	for _, e := range tx.nodes {
		b.freesName = b.freesName || e.After == nil || renamed(e.Before, e.After)
		if e.After == nil {
			b.nodes[e.Before.Id] = nil
		} else {
			b.nodes[e.After.Id] = &Entry{Node: e.After}
		}
	}
	maps.Copy(b.records, tx.records)
	b.cluster = cmp.Or(tx.cluster, b.cluster)
	b.head.Era = tx.Era()
	for _, e := range tx.entries {
		b.entries[logOf(e)] = append(b.entries[logOf(e)], e)
	}
	if t := tx.trim; t != nil {
		e := t.log.extent(b.head)
		t.log.setExtent(b.head, Extent{First: e.First + t.pages, Next: e.Next, Bytes: e.Bytes - t.bytes})
		b.replaced += t.bytes
	}
}

// seal returns the operations of the transaction, which are none if the batch changes nothing. The head comes last.
func (b *batch) seal() []clientv3.Op {
	if !b.writes {
		return nil
	}
	s := b.store
	ops := make([]clientv3.Op, 0, len(b.values)+reservedOps)
	for key, value := range b.values {
		if value == nil {
			ops = append(ops, clientv3.OpDelete(s.key(key)))
		} else {
			ops = append(ops, s.put(key, value))
		}
	}
	if b.freesName {
		ops = append(ops, clientv3.OpPut(s.key(deletionKey), ""))
	}
	ops = append(ops, b.journalOps()...)
	b.head.Commit = rand.Uint64()
	b.totals.sign(b.head)
	return append(ops, s.put(headKey, wire.Marshal(b.head)))
}

// put spares the two copies that a value would take as a string.
func (s *Store) put(key string, value []byte) clientv3.Op {
	op := clientv3.OpPut(s.key(key), "")
	op.WithValueBytes(value)
	return op
}
