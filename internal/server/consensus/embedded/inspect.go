package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/client/pkg/v3/types"
)

// maxUnwritten is more entries than a follower applies before it has written them, which is at most 1 MiB of them.
const maxUnwritten = 50_000

// stored is what a stopped member's folder holds.
type stored struct {
	id  types.ID
	db  storedDB
	log storedLog
}

// checkRestart finds what etcd would meet by hanging, by a panic that cannot be caught, by founding a new cluster, or
// by breaking this member's promises. With ForceNew it makes do with any folder whose database can be read.
func (cfg Config) checkRestart(acks *ledger) (*stored, error) {
	dir := dataDir(cfg.Dir)
	s, err := cfg.inspect(acks)
	damage, damaged := errors.AsType[*DamageError](err)
	switch {
	case err != nil && (!cfg.ForceNew || !damaged || !damage.salvageable):
		return nil, err
	case cfg.ForceNew && !slices.Contains(s.db.confState().Voters, uint64(s.id)):
		// Raft panics when the last voter is removed.
		return nil, fmt.Errorf("the member in %s had not finished joining, or was removed; recover on another member, or restore a backup", dir)
	case damaged:
		return s, dir.rebuildLog(s)
	case s.db.index > s.log.end:
		return s, dir.extendLog(s)
	}
	return s, nil
}

// inspect reads the folder, and changes nothing. With a salvageable [DamageError] it still returns what it could read.
func (cfg Config) inspect(acks *ledger) (*stored, error) {
	dir, s := dataDir(cfg.Dir), new(stored)
	var err error
	if s.db, err = readDB(dir.database()); err != nil {
		return nil, cfg.unreadable("database", dir.database(), err)
	}
	s.log, err = readLog(dir.log(), nil)
	s.id = cmp.Or(dir.savedID(), s.log.member)
	if isAccessError(err) {
		return nil, cfg.unreadable("log", dir.log(), err)
	}
	if err == nil && s.db.index < s.log.snapshot.GetIndex() {
		// A crash can come between receiving the leader's database and putting it in place.
		if received, err := readDB(dir.receivedDatabase(s.log.snapshot.GetIndex())); err == nil {
			s.db = received
		}
	}

	alone := s.db.isSoleVoter(s.id)
	held := max(acks.of(s.id), s.log.state.GetCommit())
	// Only a member that others lead can apply an entry before its own log has it.
	if alone || s.db.index > s.log.end+maxUnwritten {
		held = max(held, s.db.index)
	}
	damage := &DamageError{Dir: cfg.Dir, Name: cfg.Name}
	switch {
	case err != nil:
		damage.cause = describeUnreadable("log", dir.log(), err)
	case s.db.misnumbered:
		damage.cause = "etcd's database has a key with a wrong revision"
	case s.log.member != s.id:
		damage.cause = "etcd's log is that of another member"
	case s.db.index < s.log.snapshot.GetIndex():
		damage.cause = fmt.Sprintf("etcd's database ends at entry %d, but had reached entry %d, so it was reverted to an older copy",
			s.db.index, s.log.snapshot.GetIndex())
	case s.log.end < held:
		damage = cfg.forgotten(s.log.end, held)
	default:
		return s, nil
	}
	// A folder that was reverted may be from before the others joined.
	damage.salvageable, damage.alone = true, alone && !acks.knowsOthersThan(s.id)
	return s, damage
}

func (cfg Config) unreadable(what, path string, err error) error {
	switch {
	case errors.Is(err, errInUse):
		return fmt.Errorf("%s is %w", cfg.Dir, err)
	case isAccessError(err):
		return fmt.Errorf("opening etcd's %s: %w", what, err)
	}
	return &DamageError{Dir: cfg.Dir, Name: cfg.Name, cause: describeUnreadable(what, path, err)}
}

func describeUnreadable(what, path string, err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("etcd's %s (%s) is missing", what, filepath.Base(path))
	}
	return fmt.Sprintf("etcd's %s (%s) is damaged: %v", what, filepath.Base(path), err)
}

// savedID returns zero if the file is lost.
func (f dataDir) savedID() types.ID {
	text, _ := os.ReadFile(f.memberID())
	id, _ := types.IDFromString(string(text))
	return id
}
