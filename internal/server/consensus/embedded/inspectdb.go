package embedded

import (
	"bytes"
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
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/raft/v3/raftpb"
)

var errInUse = errors.New("in use by another process")

// storedDB is what a stopped member's database says of raft.
type storedDB struct {
	// index and term are those of the last entry that it has applied.
	index, term uint64
	members     memberList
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
	db, err := bolt.Open(path, 0o600, &bolt.Options{
		Timeout: 100 * time.Millisecond, ReadOnly: true,
		// This proves the permission to write.
		OpenFile: func(name string, _ int, mode os.FileMode) (*os.File, error) {
			return os.OpenFile(name, os.O_RDWR, mode) //nolint:gosec // the operator's own folder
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
		if err := tx.ForEach(checkBucket); err != nil {
			return err
		}
		return stored.read(tx)
	})
	return stored, err
}

// checkBucket visits every page. Looking each key up checks the branch pages, which a cursor does not compare.
func checkBucket(name []byte, bucket *bolt.Bucket) error {
	var previous []byte
	return bucket.ForEach(func(key, _ []byte) error {
		if bytes.Compare(previous, key) >= 0 || bucket.Get(key) == nil {
			return fmt.Errorf("the keys of its bucket %q are out of order", name)
		}
		previous = key
		return nil
	})
}

// read leaves out what a joiner has not been sent yet.
func (db *storedDB) read(tx *bolt.Tx) error {
	if meta := tx.Bucket(schema.Meta.Name()); meta != nil {
		if index, term := meta.Get(schema.MetaConsistentIndexKeyName), meta.Get(schema.MetaTermKeyName); index != nil && term != nil {
			db.index, db.term = binary.BigEndian.Uint64(index), binary.BigEndian.Uint64(term)
		}
	}
	members := tx.Bucket(schema.Members.Name())
	if members == nil {
		return nil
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

// isAccessError tells a file that cannot be opened or read just now from one that is missing or damaged.
func isAccessError(err error) bool {
	_, fromSystem := errors.AsType[*fs.PathError](err)
	return errors.Is(err, errInUse) || fromSystem && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO)
}
