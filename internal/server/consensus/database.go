package consensus

import (
	"context"
	"errors"
)

// Database is what upkeep needs of an etcd.
type Database interface {
	DatabaseBytes(context.Context) (int64, error)
	Alarms(context.Context) ([]string, error)
	// Compacts reports whether compacting is this process's job just now.
	Compacts() bool
	// Replicas returns the database files that this process may defragment. It leaves out those whose
	// size etcd does not tell.
	Replicas(context.Context) []Replica
	// OthersHaveRoom reports whether the members that Replicas leaves out are below their quotas.
	OthersHaveRoom(context.Context) bool
}

// Space describes one member's database file. Quota is zero if it is unknown, and negative if there is none.
type Space struct{ Size, InUse, Quota int64 }

// Full reports whether the file is known to have reached its quota. It leaves a margin, so that an alarm is not
// disarmed only to return with the next write.
func (s Space) Full() bool { return s.Quota > 0 && s.Size >= s.limit() }

func (s Space) limit() int64 { return s.Quota / 20 * 19 }

// reclaimable reports whether defragmenting would clearly make room under the quota.
func (s Space) reclaimable() bool {
	if s.Quota == 0 {
		return s.Size-s.InUse > max(s.Size/10, 1<<20)
	}
	return s.InUse < s.limit()/10*9
}

// Replica is one member's database file.
type Replica struct {
	ID uint64
	Space
	// Defragment returns [ErrNotNow] if that would not be safe. It is urgent when writes have stopped anyway.
	Defragment func(ctx context.Context, urgent bool) error
}

// ErrNotNow puts upkeep off.
var ErrNotNow = errors.New("another member is busy or away")

// CanSpare reports whether the other voters make a quorum. With fewer than three voters they never do, and
// waiting would not help.
func CanSpare(voters, fitOthers int) bool { return voters < 3 || fitOthers > voters/2 }
