package embedded

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

var errInUse = errors.New("in use by another process")

// storedDB is what a stopped member's database says of raft.
type storedDB struct {
	// index and term are those of the last entry that it has applied.
	index, term uint64
	members     memberList
	// misnumbered says that a key's revisions are not those that it is filed under. The values can still be read.
	misnumbered bool
}

func (db storedDB) confState() *raftpb.ConfState {
	state := new(raftpb.ConfState)
	for _, m := range db.members {
		if m.IsLearner {
			state.Learners = append(state.Learners, uint64(m.ID))
		} else {
			state.Voters = append(state.Voters, uint64(m.ID))
		}
	}
	return state
}

func (db storedDB) isSoleVoter(id types.ID) bool {
	voters := db.confState().Voters
	return len(voters) == 1 && voters[0] == uint64(id)
}

// readDB checks a whole database without changing it. bbolt trusts its file, and when it is opened for writing it
// meets a bad page in a goroutine of its own, where nothing can catch the panic or the fault.
func readDB(path string) (stored storedDB, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if reason := recover(); reason != nil {
			err = fmt.Errorf("a page cannot be read: %v", reason)
		}
	}()
	info, err := os.Stat(path)
	if err != nil {
		return stored, err
	}
	if info.Size() == 0 { // bbolt would make a new database of it
		return stored, errors.New("it is empty")
	}
	var file *os.File
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: 100 * time.Millisecond, ReadOnly: true,
		// This proves the permission to write.
		OpenFile: func(name string, _ int, mode os.FileMode) (_ *os.File, err error) {
			file, err = os.OpenFile(name, os.O_RDWR, mode) //nolint:gosec // the operator's own folder
			return file, err
		},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return stored, errInUse
	} else if err != nil {
		return stored, err
	}
	defer db.Close() //nolint:errcheck // nothing was written
	err = db.View(func(tx *bolt.Tx) error {
		if info.Size() < tx.Size() {
			return fmt.Errorf("it is cut short, to %d of %d bytes", info.Size(), tx.Size())
		}
		if err := checkPages(file, tx); err != nil {
			return err
		}
		return stored.read(tx)
	})
	return stored, err
}

// read finds no index and no members in the database of a joiner that has not been sent any yet.
func (db *storedDB) read(tx *bolt.Tx) error {
	meta, members, keys := tx.Bucket(schema.Meta.Name()), tx.Bucket(schema.Members.Name()), tx.Bucket(schema.Key.Name())
	if meta == nil || members == nil || keys == nil {
		return errors.New("one of its buckets is lost")
	}
	if index, term := meta.Get(schema.MetaConsistentIndexKeyName), meta.Get(schema.MetaTermKeyName); index != nil && term != nil {
		db.index, db.term = binary.BigEndian.Uint64(index), binary.BigEndian.Uint64(term)
	}
	if err := keys.ForEach(db.checkVersion); err != nil {
		return err
	}
	return members.ForEach(func(_, record []byte) error {
		m := new(membership.Member)
		if json.Unmarshal(record, m) != nil || len(m.PeerURLs) == 0 {
			return errors.New("its list of members cannot be read")
		}
		db.members = append(db.members, m)
		return nil
	})
}

// checkVersion looks at what etcd stores around a value, which the records' checksum does not cover. With a wrong
// revision, a member would decide transactions differently from the others, or take later commits for old ones.
func (db *storedDB) checkVersion(revision, version []byte) error {
	kv := new(mvccpb.KeyValue)
	if proto.Unmarshal(version, kv) != nil || len(kv.Key) == 0 {
		return errors.New("one of its keys cannot be read")
	}
	filed := mvcc.BytesToRev(revision).Main
	if mvcc.IsTombstone(revision) {
		db.misnumbered = db.misnumbered || kv.Version != 0
	} else if kv.ModRevision != filed || kv.CreateRevision < 1 || kv.CreateRevision > filed {
		db.misnumbered = true
	}
	return nil
}

// isAccessError tells a file that cannot be opened or read just now from one that is missing or damaged.
func isAccessError(err error) bool {
	_, fromSystem := errors.AsType[syscall.Errno](err)
	return errors.Is(err, errInUse) || fromSystem && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO)
}
