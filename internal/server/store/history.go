package store

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// History is one page for each commit, written in that commit's transaction, and read from etcd only when asked.
const (
	// pageOverhead is roughly what a key costs etcd in memory and on disk. It counts towards history's size, so
	// that many tiny pages are bounded as well as a few large ones.
	pageOverhead = 512
	pagesPerRead = 256
)

// appendPage returns the next page of history, and enters it in head.
func appendPage(head *storagev1.Head, now time.Time, entries []*storagev1.HistoryPage_Entry) (key string, page []byte) {
	key, page = historyKey(head.HistoryNext), wire.Marshal(&storagev1.HistoryPage{Time: now.UnixNano(), Entries: entries})
	head.HistoryNext++
	head.HistoryBytes += int64(len(page)) + pageOverhead
	return key, page
}

// History calls f with each entry about the node with that id or name, or with all if ref is empty, newest first,
// until f returns false. It leaves out those from before since.
func (s *Store) History(ctx context.Context, ref string, since time.Time, f func(time.Time, *storagev1.HistoryPage_Entry) bool) error {
	head, _ := s.currentHead()
	if oldest := time.Now().Add(-time.Duration(s.Cluster().Config.HistoryMaxAge)); since.Before(oldest) {
		since = oldest
	}
	for end := head.HistoryNext; end > head.HistoryFirst; {
		start := end - min(pagesPerRead, end-head.HistoryFirst)
		kvs, err := s.readPages(ctx, start, end)
		if err != nil {
			return err
		}
		for _, kv := range slices.Backward(kvs) {
			if !bytes.Contains(kv.Value, []byte(ref)) {
				continue // most pages need no decoding
			}
			page, err := decodePage(kv)
			if err != nil {
				return err
			}
			// Leaders' clocks differ, so one old page does not prove that all before it are older.
			if at := time.Unix(0, page.Time); !at.Before(since) {
				for _, entry := range slices.Backward(page.Entries) {
					if (ref == "" || entry.NodeId == ref || entry.NodeName == ref) && !f(at, entry) {
						return nil
					}
				}
			}
		}
		end = start
	}
	return nil
}

func (s *Store) readPages(ctx context.Context, start, end uint64) ([]*mvccpb.KeyValue, error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	reply, err := s.etcd.Client.Get(ctx, s.key(historyKey(start)), clientv3.WithRange(s.key(historyKey(end))))
	if err != nil {
		s.log.Debug("cannot read history", "error", err)
		return nil, errNoQuorum
	}
	return reply.Kvs, nil
}

func decodePage(kv *mvccpb.KeyValue) (*storagev1.HistoryPage, error) {
	page := &storagev1.HistoryPage{}
	if err := proto.Unmarshal(kv.Value, page); err != nil {
		return nil, fmt.Errorf("the history page %s is damaged: %w", kv.Key, err)
	}
	return page, nil
}

// trim drops the pages before next, which come to so many bytes.
type trim struct {
	next  uint64
	bytes int64
}

// TrimHistory drops the oldest history until what is left is within the cluster's bounds. Only the leader can.
func (s *Store) TrimHistory(ctx context.Context) error {
	// It nearly always finds nothing to do, so it looks at one page first.
	for pages := uint64(1); ; pages = pagesPerRead {
		head, _ := s.currentHead()
		config := s.Cluster().Config
		if head.HistoryFirst == head.HistoryNext {
			return nil
		}
		kvs, err := s.readPages(ctx, head.HistoryFirst, min(head.HistoryFirst+pages, head.HistoryNext))
		if err != nil {
			return err
		}
		t := &trim{next: head.HistoryFirst}
		for _, kv := range kvs {
			if head.HistoryBytes-t.bytes <= config.HistoryMaxBytes {
				if page, err := decodePage(kv); err == nil && time.Since(time.Unix(0, page.Time)) <= time.Duration(config.HistoryMaxAge) {
					break
				}
			}
			t.next++
			t.bytes += int64(len(kv.Value)) + pageOverhead
		}
		if t.next == head.HistoryFirst {
			return nil
		}
		err = s.Write(ctx, TheCluster, func(tx *Tx) error {
			if tx.batch.head.HistoryFirst == head.HistoryFirst {
				tx.trim = t
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}
