package embedded

import (
	"errors"
	"fmt"
	"io"
	"os"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// asSnapshot lets a log begin where the database ends.
func (db storedDB) asSnapshot() *walpb.Snapshot {
	return &walpb.Snapshot{Index: &db.index, Term: &db.term, ConfState: db.confState()}
}

// extendLog enters the database in the log as a snapshot, just as if the leader had sent it.
//
// A follower applies committed entries while it is still writing them to its log, so a crash can leave its database
// ahead. A log that has lost its very end looks the same. Either way the member then votes knowing all that it applied.
func (f dataDir) extendLog(s *stored) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("bringing etcd's log in %s up to its database: %w", f, err)
		}
	}()
	log, err := f.openLog(s.log.snapshot)
	if errors.Is(err, io.ErrUnexpectedEOF) && wal.Repair(zap.NewNop(), f.log()) {
		log, err = f.openLog(s.log.snapshot)
	}
	if err != nil {
		return err
	}
	state := &raftpb.HardState{Term: &s.db.term, Commit: &s.db.index}
	if s.log.state.GetTerm() >= s.db.term {
		state.Term, state.Vote = s.log.state.Term, s.log.state.Vote
	}
	s.log.end = s.db.index
	return errors.Join(log.SaveSnapshot(s.db.asSnapshot()), log.Save(state, nil), log.Close())
}

// openLog opens the log for appending.
func (f dataDir) openLog(from *walpb.Snapshot) (*wal.WAL, error) {
	log, err := wal.Open(zap.NewNop(), f.log(), from)
	if err != nil {
		return nil, err
	}
	if _, _, _, err := log.ReadAll(); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	return log, nil
}

// rebuildLog replaces a damaged log with one that begins at the database and has the later entries that can still be
// read. It forgets the member's vote and its cluster, so it is only for a copy that goes on alone.
func (f dataDir) rebuildLog(s *stored) error {
	tail := &logTail{after: s.db.index, commit: s.db.index}
	_, _ = readLog(f.log(), tail) // it is known to be damaged
	if s.db.isSoleVoter(s.id) {
		tail.commit = tail.end() // whatever the only voter has written is committed
	}
	ids, err := proto.Marshal(&pb.Metadata{NodeID: new(uint64(s.id)), ClusterID: new(uint64(s.id))})
	if err := errors.Join(err, os.RemoveAll(f.log())); err != nil {
		return err
	}
	log, err := wal.Create(zap.NewNop(), f.log(), ids)
	if err != nil {
		return err
	}
	term := max(s.db.term, s.log.state.GetTerm())
	for _, entry := range tail.entries {
		term = max(term, entry.GetTerm())
	}
	state := &raftpb.HardState{Term: &term, Commit: &tail.commit}
	return errors.Join(log.SaveSnapshot(s.db.asSnapshot()), log.Save(state, tail.entries), log.Close())
}

// logTail collects the entries that follow an index without a gap.
type logTail struct {
	after, commit uint64
	entries       []*raftpb.Entry
}

func (t *logTail) end() uint64 { return t.after + uint64(len(t.entries)) }

func (t *logTail) entry(e *raftpb.Entry) {
	if index := e.GetIndex(); index <= t.after {
		t.entries = nil // an entry replaces all from its index on
	} else if index <= t.end()+1 {
		t.entries = append(t.entries[:index-t.after-1], e)
	}
}

// committed ignores an index past the end, which says nothing of the entries here: a snapshot may have replaced them.
func (t *logTail) committed(index uint64) {
	if index <= t.end() {
		t.commit = max(t.commit, index)
	}
}
