package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Raft protects its log with checksums, but etcd does not protect its database. So each commit leaves the sum of all
// records' checksums in the head, and a member that loads them adds them up again. That finds a record that is
// changed, missing or back from the past. The definition is part of the stored format.

// ErrDamaged says that this member's copy of the records is not what was committed.
var ErrDamaged = errors.New("this member's database is damaged: its records do not match their checksum")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// footprint is what one record adds to the totals. It is zero for a record that does not exist.
type footprint struct {
	checksum uint32
	bytes    int32
}

// counted reports whether a key is one of the records, rather than bookkeeping or history.
func counted(key string) bool {
	return strings.HasPrefix(key, dataKeys) && key != headKey && key != deletionKey && key != seedKey
}

func footprintOf(key string, value []byte) footprint {
	if len(value) == 0 {
		return footprint{}
	}
	checksum := crc32.Update(crc32.Checksum([]byte(key), castagnoli), castagnoli, value)
	return footprint{checksum: checksum, bytes: int32(len(key) + len(value))}
}

// totals sums the footprints of all records.
type totals struct {
	checksum uint64
	// space is the most that they take in a defragmented database.
	space int64
}

func (t *totals) replace(old, next footprint) {
	t.checksum += uint64(next.checksum) - uint64(old.checksum)
	t.space += next.space() - old.space()
}

// sign enters the records' checksum in head, once all its other fields are set.
func (t totals) sign(head *storagev1.Head) {
	head.Checksum, head.ChecksumCommit = new(t.with(head)), head.Commit
}

// with returns the checksum of the records and of the head's own fields.
func (t totals) with(head *storagev1.Head) uint64 {
	var fields []byte
	for _, field := range []uint64{head.HistoryFirst, head.HistoryNext, uint64(head.HistoryBytes)} {
		fields = binary.BigEndian.AppendUint64(fields, field)
	}
	return t.checksum + uint64(footprintOf(headKey, fields).checksum)
}

// verify checks all keys of one revision against the head among them. It does not judge an external etcd, where the
// damage would be no member's own, and where others can delete keys.
func (s *Store) verify(kvs []*mvccpb.KeyValue) error {
	if s.etcd.Members == nil {
		return nil
	}
	var sum totals
	var headRevision, headVersion, newest int64
	head := &storagev1.Head{}
	for _, kv := range kvs {
		switch key := s.name(kv); {
		case key == headKey:
			if proto.Unmarshal(kv.Value, head) != nil {
				return ErrDamaged
			}
			headRevision, headVersion = kv.ModRevision, kv.Version
		case counted(key):
			sum.replace(footprint{}, footprintOf(key, kv.Value))
			newest = max(newest, kv.ModRevision)
		}
	}
	// An older leader carries the checksum along without updating it, and so does a restore, which writes the head's
	// first version. Nor does it cover a key that was put by other means.
	current := head.Checksum != nil && headVersion > 1 && head.ChecksumCommit == head.Commit && newest <= headRevision
	if current && head.GetChecksum() != sum.with(head) {
		return ErrDamaged
	}
	return nil
}
