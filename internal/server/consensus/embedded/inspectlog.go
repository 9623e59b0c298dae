package embedded

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// storedLog is what a stopped member's write-ahead log holds, as far as it can be read.
type storedLog struct {
	member types.ID
	state  *raftpb.HardState
	// snapshot is where a start would begin to replay, and end the index of the last entry or of that snapshot.
	snapshot *walpb.Snapshot
	end      uint64
}

// logVisitor sees each entry in the order of the log, and each index that the log marks as committed.
type logVisitor interface {
	entry(*raftpb.Entry)
	committed(index uint64)
}

// readLog reads a whole log as a start would, but keeps no entry and changes nothing. The visitor may be nil.
// A last record that is torn is no error, since any crash can leave one.
func readLog(dir string, visitor logVisitor) (storedLog, error) {
	log := storedLog{state: new(raftpb.HardState)}
	names, err := os.ReadDir(dir)
	if err != nil {
		return log, err
	}
	var files []fileutil.FileReader
	for _, name := range names {
		if !strings.HasSuffix(name.Name(), ".wal") {
			continue
		}
		file, err := os.Open(filepath.Join(dir, name.Name())) //nolint:gosec // the operator's own folder
		if err != nil {
			return log, err
		}
		defer file.Close() //nolint:errcheck // it is only read
		files = append(files, fileutil.NewFileReader(file))
	}
	if len(files) == 0 {
		return log, fs.ErrNotExist
	}
	snapshots, err := log.decode(wal.NewDecoder(files...), visitor)
	if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return log, err
	}
	// A crash can leave a snapshot that was never committed.
	snapshots = slices.DeleteFunc(snapshots, func(s *walpb.Snapshot) bool { return s.GetIndex() > log.state.GetCommit() })
	if len(snapshots) == 0 {
		return log, errors.New("its beginning is lost")
	}
	log.snapshot = snapshots[len(snapshots)-1]
	log.end = max(log.end, log.snapshot.GetIndex())
	opened, err := wal.OpenForRead(zap.NewNop(), dir, log.snapshot)
	if err != nil {
		return log, fmt.Errorf("one of its files is lost: %w", err)
	}
	_ = opened.Close() // it has no folder open to close, and says so
	return log, nil
}

// decode always ends with an error, which is io.EOF for a log that is whole.
func (log *storedLog) decode(decoder wal.Decoder, visitor logVisitor) (snapshots []*walpb.Snapshot, err error) {
	for record := new(walpb.Record); err == nil; {
		if err = decoder.Decode(record); err != nil {
			break
		}
		switch record.GetType() {
		case wal.CrcType:
			// Each file begins with the checksum of all before it.
			if crc := decoder.LastCRC(); crc != 0 && record.Validate(crc) != nil {
				return nil, errors.New("one of its files is lost or cut short")
			}
			decoder.UpdateCRC(record.GetCrc())
		case wal.MetadataType:
			ids := new(pb.Metadata)
			err = proto.Unmarshal(record.Data, ids)
			log.member = types.ID(ids.GetNodeID())
		case wal.SnapshotType:
			snapshots = append(snapshots, new(walpb.Snapshot))
			err = proto.Unmarshal(record.Data, snapshots[len(snapshots)-1])
		case wal.StateType:
			if err = proto.Unmarshal(record.Data, log.state); err == nil && visitor != nil {
				visitor.committed(log.state.GetCommit())
			}
		case wal.EntryType:
			entry := new(raftpb.Entry)
			if err = proto.Unmarshal(record.Data, entry); err == nil && visitor != nil {
				visitor.entry(entry)
			}
			log.end = entry.GetIndex()
		default:
			err = fmt.Errorf("it has a record of the unknown type %d", record.GetType())
		}
	}
	return snapshots, err
}
