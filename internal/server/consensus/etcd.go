// Package consensus gives the store an etcd to write to, embedded or external, and looks after it: who leads, who
// is a member, and keeping the database small. It knows nothing of what is stored.
package consensus

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// DefaultPrefix starts every key, unless an external etcd is given another.
const DefaultPrefix = "/curator/"

const (
	// attemptTimeout bounds one try at a small request. Raft drops proposals without telling anyone, and etcd's
	// own limit is over 6 s.
	attemptTimeout = 2 * time.Second
	retryPause     = 100 * time.Millisecond
)

var (
	// ErrRemoved says that this member has been taken out of the cluster. Its data is of no more use.
	ErrRemoved = errors.New("this member has been removed from the cluster")
	// ErrClosed is what calls return after Close.
	ErrClosed = errors.New("etcd has been closed")
)

// Etcd is an embedded etcd member or a connection to an external cluster.
type Etcd struct {
	Client *clientv3.Client
	// Prefix starts every key and ends in a slash. The key Prefix+"leader" belongs to the election.
	Prefix string
	// A transaction may have MaxTxnOps operations, and MaxTxnBytes of keys and values.
	MaxTxnOps, MaxTxnBytes int

	log       *slog.Logger
	member    *member   // nil with an external etcd
	endpoints endpoints // nil with an embedded one
	maintain  bool

	// life ends on Close or removal, and its cause says which.
	life    context.Context
	end     context.CancelCauseFunc
	removed chan struct{}

	mu        sync.Mutex // orders spawn against the end of life
	running   sync.WaitGroup
	closeOnce sync.Once
}

func newEtcd(client *clientv3.Client, log *slog.Logger) *Etcd {
	e := &Etcd{Client: client, Prefix: DefaultPrefix, log: log, removed: make(chan struct{})}
	e.life, e.end = context.WithCancelCause(context.Background())
	return e
}

// Embedded reports whether etcd runs in this process.
func (e *Etcd) Embedded() bool { return e.member != nil }

// Done is closed when an embedded etcd has stopped by itself. Close must still be called.
func (e *Etcd) Done() <-chan struct{} { return e.removed }

// Err says why Done is closed, and is nil until then.
func (e *Etcd) Err() error {
	if isClosed(e.removed) {
		return ErrRemoved
	}
	return nil
}

// Close hands over any leadership, ends every term and stops. It needs no quorum, and may be called again.
func (e *Etcd) Close() error {
	e.closeOnce.Do(func() {
		if e.Embedded() {
			e.member.leaving.Store(true)
			if err := e.StepDown(e.life); err != nil {
				e.log.Debug("stopping without a successor", "error", err)
			}
		}
		e.mu.Lock()
		e.end(ErrClosed)
		e.mu.Unlock()
		e.running.Wait()
		if e.Embedded() {
			e.member.stop()
		}
		e.endpoints.close()
		_ = e.Client.Close() // an in-process client reports its own cancellation
	})
	return nil
}

// WaitVoter returns once etcd answers with a quorum and, if it is embedded, this member has a vote.
func (e *Etcd) WaitVoter(ctx context.Context) error {
	return e.retry(ctx, func(ctx context.Context) error {
		if !e.Embedded() {
			// The client's own calls wait for a connection, and never say why there is none.
			if _, err := e.externalStatus(ctx); unreachable(err) {
				return err
			}
		}
		// This also brings the member list up to date: a joiner's first one shows no learners.
		if _, err := e.Client.Get(ctx, e.leaderKey()); err != nil {
			return err
		}
		if e.Embedded() && !e.member.isVoter() {
			return errors.New("this member has not been promoted")
		}
		return nil
	})
}

// DatabaseBytes returns the size of the database file, which is what counts against the quota.
func (e *Etcd) DatabaseBytes(ctx context.Context) (int64, error) {
	if e.Embedded() {
		return e.member.server.Backend().Size(), nil
	}
	status, err := e.externalStatus(ctx)
	return status.GetDbSize(), err
}

// Alarms returns the names of etcd's raised alarms, such as "NOSPACE". Unlike etcd's own call, it writes nothing.
func (e *Etcd) Alarms(ctx context.Context) ([]string, error) {
	var names []string
	if e.Embedded() {
		for _, alarm := range e.member.server.Alarms() {
			names = append(names, alarm.GetAlarm().String())
		}
	} else {
		status, err := e.externalStatus(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range pb.AlarmType_name {
			if strings.Contains(strings.Join(status.GetErrors(), " "), name) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// spawn runs f in a goroutine that Close waits for. It returns false if it is too late for that.
func (e *Etcd) spawn(f func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return false
	}
	e.running.Go(f)
	return true
}

// bind returns a context that also ends when e does, with the same cause.
func (e *Etcd) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if e.life.Err() != nil {
		cancel(context.Cause(e.life))
	}
	stop := context.AfterFunc(e.life, func() { cancel(context.Cause(e.life)) })
	return ctx, func() { stop(); cancel(nil) }
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// sleep waits for about d, so that members do not act in step, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d*3/4 + rand.N(d/2)): //nolint:gosec // jitter
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func orDiscard(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return log
}
