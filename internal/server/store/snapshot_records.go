package store

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// A snapshot is a [Reader] that gives copies.

func (s *Snapshot) record(id recordID) proto.Message {
	value, found := s.others[id.storeKey()]
	if !found {
		return nil
	}
	record := id.table.newRecord()
	_ = proto.Unmarshal(value, record) // ParseSnapshot has done the same
	return record
}

func (s *Snapshot) allRecords(t table) map[string]proto.Message {
	all, prefix := map[string]proto.Message{}, t.prefix()
	for key := range s.others {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			all[name] = s.record(recordID{t, name})
		}
	}
	return all
}

// Remove takes the record of that name, if there is one, out of a snapshot.
func (t *Table[R]) Remove(from *Snapshot, name string) {
	delete(from.others, recordID{t, name}.storeKey())
}

// Edit returns a change to a record for history. before or after is nil where there is no record.
func (t *Table[R]) Edit(name string, before, after R) RecordEdit {
	var none R
	edit := RecordEdit{Kind: t.Kind, Name: name}
	if before != none {
		edit.Before, edit.Old = t.summary(before), before
	}
	if after != none {
		edit.After, edit.New = t.summary(after), after
	}
	return edit
}

// InDump returns what [Store.Dump] returned with a record added or replaced.
func (t *Table[R]) InDump(dump []*Record, record R) []*Record {
	key := recordID{t, t.Name(record)}.storeKey()
	dump = slices.DeleteFunc(dump, func(r *Record) bool { return r.Key == key })
	return append(dump, &Record{Key: key, Value: wire.Marshal(record)})
}

// HistoryEnd returns the number of the first page of changes that the snapshot lacks, and the time of the page before
// that. The time is zero if that page has been trimmed.
func (s *Snapshot) HistoryEnd() (next uint64, last time.Time) {
	next, page := s.head.HistoryNext, &storagev1.HistoryPage{}
	if proto.Unmarshal(s.others[ChangeLog.key(next-1)], page) == nil && page.Time != 0 {
		last = time.Unix(0, page.Time)
	}
	return next, last
}

// Enter adds entries that [Snapshot.Seed] puts in the journal after its own.
func (s *Snapshot) Enter(entries ...*storagev1.HistoryPage_Entry) {
	const pageBytes = 128 << 10
	for _, entry := range entries {
		size := proto.Size(entry)
		if len(s.pages) == 0 || s.lastPageBytes+size > pageBytes {
			s.pages, s.lastPageBytes = append(s.pages, nil), 0
		}
		last := &s.pages[len(s.pages)-1]
		*last, s.lastPageBytes = append(*last, entry), s.lastPageBytes+size
	}
}
