package store

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// The journal is where history is kept: one page for each commit, written in that commit's transaction. It is not
// mirrored. What the entries say, and how long they stay, is not the store's business.

// A Log is one of the journal's two runs of pages. Each is trimmed by itself, so that health pushes out no change.
type Log int

// The logs.
const (
	ChangeLog Log = iota
	HealthLog
)

// Logs lists them in the order in which a commit writes them.
var Logs = [...]Log{ChangeLog, HealthLog}

// HealthKind is the kind of change that puts an entry in the [HealthLog].
const HealthKind = "health"

// healthKeys lie beside the pages of changes, like the archive.
const healthKeys = historyKeys + "health/"

func (l Log) key(page uint64) string {
	if l == HealthLog {
		return fmt.Sprintf("%s%016x", healthKeys, page)
	}
	return fmt.Sprintf("%s%016x", historyKeys, page)
}

func logOf(e *storagev1.HistoryPage_Entry) Log {
	if len(e.Changes) > 0 && e.Changes[0].Kind == HealthKind {
		return HealthLog
	}
	return ChangeLog
}

// Effects is what one change did.
type Effects struct {
	Caller  admission.Caller
	Nodes   []NodeEdit
	Records []RecordEdit
	// Both are nil unless the cluster's own record changed.
	OldCluster, NewCluster *Cluster
}

// RecordEdit is a change to a record of a [Table].
type RecordEdit struct {
	// Before and After are its summaries, or empty for no record.
	Kind, Name, Before, After string
	// Old and New are nil for no record.
	Old, New proto.Message
}

// pageOverhead is roughly what a key costs etcd in memory and on disk. It counts towards the journal's size, so that
// many tiny pages are bounded as well as a few large ones.
const pageOverhead = 512

// Page is an encoded [storagev1.HistoryPage].
type Page []byte

// Size returns what the page adds to [Extent.Bytes].
func (p Page) Size() int64 { return int64(len(p)) + pageOverhead }

// Extent is what a log holds: the pages from First up to, but without, Next.
type Extent struct {
	First, Next uint64
	Bytes       int64
}

func (l Log) extent(head *storagev1.Head) Extent {
	if l == HealthLog {
		return Extent{First: head.HealthFirst, Next: head.HealthNext, Bytes: head.HealthBytes}
	}
	return Extent{First: head.HistoryFirst, Next: head.HistoryNext, Bytes: head.HistoryBytes}
}

func (l Log) setExtent(head *storagev1.Head, e Extent) {
	if l == HealthLog {
		head.HealthFirst, head.HealthNext, head.HealthBytes = e.First, e.Next, e.Bytes
	} else {
		head.HistoryFirst, head.HistoryNext, head.HistoryBytes = e.First, e.Next, e.Bytes
	}
}

// Journal is the extent of each log after one commit.
type Journal [len(Logs)]Extent

func journalOf(head *storagev1.Head) Journal {
	return Journal{ChangeLog.extent(head), HealthLog.extent(head)}
}

// Journal returns the extents of the logs.
func (m *Mirror) Journal() Journal {
	head, _ := m.currentHead()
	return journalOf(head)
}

// WaitForJournal returns once the journal differs from seen.
func (m *Mirror) WaitForJournal(ctx context.Context, seen Journal) error {
	for revision := m.Revision(); m.Journal() == seen; revision = m.Revision() {
		if err := m.waitFor(ctx, revision+1); err != nil {
			return err
		}
	}
	return nil
}

// appendPage returns the next page, and enters it in head.
func (l Log) appendPage(head *storagev1.Head, now time.Time, entries []*storagev1.HistoryPage_Entry) (key string, page Page) {
	content, e := &storagev1.HistoryPage{Time: now.UnixNano(), Entries: entries}, l.extent(head)
	if l == HealthLog {
		content.HistoryNext = head.HistoryNext
	}
	page = wire.Marshal(content)
	l.setExtent(head, Extent{First: e.First, Next: e.Next + 1, Bytes: e.Bytes + page.Size()})
	return l.key(e.Next), page
}

// ReadPages returns the pages from start up to, but without, end. The first ones are left out if they have been
// dropped meanwhile.
func (s *Store) ReadPages(ctx context.Context, l Log, start, end uint64) ([]Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	reply, err := s.etcd.Client.Get(ctx, s.key(l.key(start)), clientv3.WithRange(s.key(l.key(end))))
	if err != nil {
		s.log.Debug("cannot read history", "error", err)
		return nil, errNoQuorum
	}
	pages := make([]Page, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		pages[i] = kv.Value
	}
	return pages, nil
}

// Enter adds an entry to the journal for something that no record shows.
func (tx *Tx) Enter(entry *storagev1.HistoryPage_Entry) { tx.entries = append(tx.entries, entry) }

// trim drops so many of a log's oldest pages, which come to so many bytes.
type trim struct {
	log   Log
	pages uint64
	bytes int64
}

// DropPages drops the oldest pages, which were read from first on. It does nothing if the log no longer starts there.
func (tx *Tx) DropPages(l Log, first uint64, pages []Page) {
	if l.extent(tx.batch.head).First != first {
		return
	}
	tx.trim = &trim{log: l, pages: uint64(len(pages))}
	for _, page := range pages {
		tx.trim.bytes += page.Size()
	}
}

// journalOps returns the operations that trim the logs and add the batch's entries to them.
func (b *batch) journalOps() (ops []clientv3.Op) {
	s := b.store
	for _, l := range Logs {
		if from, to := b.journal[l].First, l.extent(b.head).First; from != to {
			ops = append(ops, clientv3.OpDelete(s.key(l.key(from)), clientv3.WithRange(s.key(l.key(to)))))
		}
		if entries := b.entries[l]; len(entries) > 0 {
			key, page := l.appendPage(b.head, b.now, entries)
			ops = append(ops, s.put(key, page))
		}
	}
	return ops
}
