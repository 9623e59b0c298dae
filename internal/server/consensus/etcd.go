// Package consensus gives the store an etcd to write to, and looks after it: who leads, and keeping the database
// small. It knows nothing of what is stored. Its subpackages embedded and external are the two kinds of [Backend].
package consensus

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// DefaultPrefix starts every key, unless an external etcd is given another.
const DefaultPrefix = "/curator/"

// TxnOverhead is room for the framing of a transaction's keys and values.
const TxnOverhead = 512 << 10

var (
	// ErrRemoved says that this member has been taken out of the cluster. Its data is of no more use.
	ErrRemoved = errors.New("this member has been removed from the cluster")
	// ErrClosed is what calls return after Close.
	ErrClosed = errors.New("etcd has been closed")
)

// Backend is one kind of etcd.
type Backend interface {
	Attempter
	Elector
	Database

	// CheckVoter says why etcd does not answer a read of key with a quorum, or why this member has no vote.
	CheckVoter(ctx context.Context, key string) error
	// Drain is the first step of a stop, while calls still work. Close is the last.
	Drain(context.Context) error
	Close()
}

// Etcd is an embedded etcd member or a connection to an external cluster.
type Etcd struct {
	Client *clientv3.Client
	// Prefix starts every key and ends in a slash. The key Prefix+"leader" belongs to the election.
	Prefix string
	// A transaction may have MaxTxnOps operations, and MaxTxnBytes of keys and values.
	MaxTxnOps, MaxTxnBytes int
	// QuotaBytes limits an embedded etcd's database. It is not positive if there is no limit, or the etcd is external.
	QuotaBytes int64
	// BatchBytes is the size from which a batch takes no further change. It bounds the bytes of raft's log.
	BatchBytes int

	// Members is nil with an external etcd, whose members are not curator's to manage.
	Members Membership
	// MaintainDatabase permits compacting, defragmenting and disarming.
	MaintainDatabase bool

	Backend Backend
	Life    *Lifetime
	Log     *slog.Logger

	closeOnce sync.Once
}

// Done is closed when an embedded etcd has stopped by itself. Close must still be called.
func (e *Etcd) Done() <-chan struct{} { return e.Life.failed }

// Err says why Done is closed, and is nil until then.
func (e *Etcd) Err() error {
	select {
	case <-e.Done():
		return e.Life.reason
	default:
		return nil
	}
}

// Close hands over any leadership, ends every term and stops. It needs no quorum, and may be called again.
func (e *Etcd) Close() error {
	e.closeOnce.Do(func() {
		if err := e.Backend.Drain(e.Life.Context()); err != nil {
			e.Log.Debug("stopping without a successor", "error", err)
		}
		e.Life.close()
		e.Backend.Close()
		_ = e.Client.Close() // an in-process client reports its own cancellation
	})
	return nil
}

// WaitVoter returns once etcd answers with a quorum and, if it is embedded, this member has a vote.
func (e *Etcd) WaitVoter(ctx context.Context) error {
	return Retry(ctx, e.Life, e.Backend, func(ctx context.Context) error { return e.Backend.CheckVoter(ctx, e.leaderKey().key) })
}

// DatabaseBytes returns the size of the database file, which is what counts against the quota.
func (e *Etcd) DatabaseBytes(ctx context.Context) (int64, error) { return e.Backend.DatabaseBytes(ctx) }

// Alarms returns the names of etcd's raised alarms, such as "NOSPACE". Unlike etcd's own call, it writes nothing.
func (e *Etcd) Alarms(ctx context.Context) ([]string, error) {
	names, err := e.Backend.Alarms(ctx)
	slices.Sort(names)
	return slices.Compact(names), err
}
