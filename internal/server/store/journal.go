package store

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// The journal is where history is kept: one page for each commit, written in that commit's transaction. It is not
// mirrored. What the entries say, and how long they stay, is not the store's business.

// Effects is what one change did.
type Effects struct {
	Caller  admission.Caller
	Nodes   []NodeEdit
	Records []RecordEdit
	// Both are nil unless the cluster's own record changed.
	OldCluster, NewCluster *Cluster
}

// RecordEdit is a change to a record of a [Table]. Before and After are its summaries, or empty for no record.
type RecordEdit struct{ Kind, Name, Before, After string }

// pageOverhead is roughly what a key costs etcd in memory and on disk. It counts towards the journal's size, so that
// many tiny pages are bounded as well as a few large ones.
const pageOverhead = 512

// Page is an encoded [storagev1.HistoryPage].
type Page []byte

// Size returns what the page adds to [Extent.Bytes].
func (p Page) Size() int64 { return int64(len(p)) + pageOverhead }

// Extent is what the journal holds: the pages from First up to, but without, Next.
type Extent struct {
	First, Next uint64
	Bytes       int64
}

// Journal returns the extent of the journal.
func (m *Mirror) Journal() Extent {
	head, _ := m.currentHead()
	return Extent{First: head.HistoryFirst, Next: head.HistoryNext, Bytes: head.HistoryBytes}
}

// appendPage returns the next page, and enters it in head.
func appendPage(head *storagev1.Head, now time.Time, entries []*storagev1.HistoryPage_Entry) (key string, page Page) {
	key, page = historyKey(head.HistoryNext), wire.Marshal(&storagev1.HistoryPage{Time: now.UnixNano(), Entries: entries})
	head.HistoryNext++
	head.HistoryBytes += page.Size()
	return key, page
}

// ReadPages returns the pages from start up to, but without, end. Any that have been dropped meanwhile are left out.
func (s *Store) ReadPages(ctx context.Context, start, end uint64) ([]Page, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	reply, err := s.etcd.Client.Get(ctx, s.key(historyKey(start)), clientv3.WithRange(s.key(historyKey(end))))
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

// trim drops the pages before next, which come to so many bytes.
type trim struct {
	next  uint64
	bytes int64
}

// DropPages drops the oldest pages, which were read from first on. It does nothing if the journal no longer starts there.
func (tx *Tx) DropPages(first uint64, pages []Page) {
	if tx.batch.head.HistoryFirst != first {
		return
	}
	tx.trim = &trim{next: first + uint64(len(pages))}
	for _, page := range pages {
		tx.trim.bytes += page.Size()
	}
}
