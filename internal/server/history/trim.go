package history

import (
	"context"
	"time"

	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Trim drops the oldest history until what is left is within the cluster's bounds. Only the leader can.
func Trim(ctx context.Context, s *store.Store) error {
	// It nearly always finds nothing to do, so it looks at one page first.
	for count := uint64(1); ; count = pagesPerRead {
		journal := s.Journal()
		if journal.First == journal.Next {
			return nil
		}
		oldest, err := s.ReadPages(ctx, journal.First, min(journal.First+count, journal.Next))
		if err != nil {
			return err
		}
		drop := excess(oldest, journal.Bytes, s.Cluster().Config)
		if len(drop) == 0 {
			return nil
		}
		err = s.Write(ctx, store.TheCluster, func(tx *store.Tx) error {
			tx.DropPages(journal.First, drop)
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// excess returns those of the oldest pages that a journal of that size must lose.
func excess(oldest []store.Page, size int64, config *storagev1.Cluster_Config) []store.Page {
	for i, encoded := range oldest {
		if size <= config.HistoryMaxBytes {
			if page, err := decode(encoded); err == nil && time.Since(time.Unix(0, page.Time)) <= time.Duration(config.HistoryMaxAge) {
				return oldest[:i]
			}
		}
		size -= encoded.Size()
	}
	return oldest
}
