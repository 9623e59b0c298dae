package consensus

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/server/consensus/etcdlog"
	"github.com/nodecurator/nodecurator/internal/wait"
)

// schedule says when upkeep is due.
type schedule struct {
	tick time.Duration
	// keep is how long a revision stays readable, and compactEvery the least time between compactions.
	keep, compactEvery time.Duration
	// A file is defragmented once half of it, and at least wasteBytes, has been free for wasteFor. Free space
	// that comes and goes with the load would only be claimed again.
	wasteBytes int64
	wasteFor   time.Duration
}

var defaultSchedule = schedule{
	tick: 500 * time.Millisecond, keep: 3 * time.Second, compactEvery: 2 * time.Second,
	wasteBytes: 64 << 20, wasteFor: time.Minute,
}

const (
	// A compaction visits every live key, so a large database gets a rest of some multiple of the last one's time.
	// An embedded etcd can rest for longer, since heavy writes to it bring compactions of their own.
	externalRest, embeddedRest = 5, 50
	maxCompactionRest          = 20 * time.Second
	// upkeepTimeout bounds a compaction or a defragmentation.
	upkeepTimeout = 5 * time.Minute
)

// sample is a revision and when it was first seen.
type sample struct {
	revision int64
	at       time.Time
}

// upkeep is the state of one call of Maintain.
type upkeep struct {
	*Etcd
	schedule
	repeats etcdlog.Throttle

	samples     []sample // not yet compacted, oldest first
	compacted   int64
	nextCompact time.Time
	wasteSince  map[uint64]time.Time
	// squeezed holds, for each replica, the revision at which it was last defragmented for lack of space.
	squeezed map[uint64]int64
}

func newUpkeep(e *Etcd, s schedule) *upkeep {
	return &upkeep{Etcd: e, schedule: s, wasteSince: map[uint64]time.Time{}, squeezed: map[uint64]int64{}}
}

// Maintain compacts, defragments and recovers from a full quota until ctx or e ends. Every member runs it. It
// needs no term, puts no key and takes no lease, since a full etcd allows none of them. It leaves an external etcd
// alone unless that was asked for.
func (e *Etcd) Maintain(ctx context.Context) { e.maintainOn(ctx, defaultSchedule) }

func (e *Etcd) maintainOn(ctx context.Context, s schedule) {
	ctx, cancel := e.Life.bind(ctx)
	defer cancel()
	if !e.MaintainDatabase {
		<-ctx.Done()
		return
	}
	u := newUpkeep(e, s)
	for wait.Sleep(ctx, wait.Jitter(s.tick)) {
		if err := u.step(ctx); denied(err) {
			u.warn("etcd does not let this user maintain it; give the user the role root, or leave out --etcd-maintain and compact and defragment etcd yourself")
			u.backOff(ctx)
		} else if err != nil {
			e.Log.Debug("etcd upkeep is put off", "error", err)
		}
	}
}

// denied goes by the text, since etcd 3.4 gives a refused defragmentation no code.
func denied(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "etcdserver: permission denied") || strings.Contains(err.Error(), "auth: permission denied"))
}

// backOff follows a failure that is likely to come again.
func (u *upkeep) backOff(ctx context.Context) { wait.Sleep(ctx, 20*u.tick) }

// replicas says why there are none.
func (u *upkeep) replicas(ctx context.Context) ([]Replica, error) {
	if replicas := u.Backend.Replicas(ctx); len(replicas) > 0 {
		return replicas, nil
	}
	_, err := u.DatabaseBytes(ctx)
	return nil, cmp.Or(err, ErrNotNow)
}

func (u *upkeep) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	// Without a quorum this fails, and nothing below would work or be safe.
	try, cancel := u.Backend.Attempt(ctx)
	_, revision, err := u.leaderKey().Read(try)
	cancel()
	if err != nil {
		return err
	}
	alarms, err := u.Alarms(ctx)
	if err != nil {
		return err
	}
	if slices.Contains(alarms, pb.AlarmType_NOSPACE.String()) {
		return u.makeRoom(ctx, revision)
	}
	return errors.Join(u.compactOld(ctx, revision), u.trim(ctx))
}

// compactOld drops the revisions that were replaced more than keep ago. It writes nothing if there are none.
func (u *upkeep) compactOld(ctx context.Context, revision int64) error {
	now := time.Now()
	if n := len(u.samples); n == 0 || u.samples[n-1].revision != revision {
		u.samples = append(u.samples, sample{revision, now})
	}
	for len(u.samples) > 1 && now.Sub(u.samples[1].at) >= u.keep {
		u.samples = u.samples[1:]
	}
	oldest := u.samples[0]
	if now.Sub(oldest.at) < u.keep || now.Before(u.nextCompact) || !u.Backend.Compacts() {
		return nil
	}
	err := u.compact(ctx, oldest.revision)
	u.nextCompact = now.Add(u.restAfter(time.Since(now)))
	return err
}

// restAfter returns the time from the start of a compaction that took so long to the start of the next.
func (u *upkeep) restAfter(took time.Duration) time.Duration {
	rest := embeddedRest * took
	if u.Members == nil {
		rest = externalRest * took
	}
	return max(u.compactEvery, min(rest, maxCompactionRest))
}

// compact returns when the answering member has freed the space, even if another member asked first.
func (u *upkeep) compact(ctx context.Context, revision int64) error {
	if revision <= u.compacted {
		return nil
	}
	_, err := u.Client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return err
	}
	u.compacted = revision
	return nil
}

// trim defragments one replica that has long been mostly empty.
func (u *upkeep) trim(ctx context.Context) error {
	replicas, err := u.replicas(ctx)
	if err != nil {
		return err
	}
	var due *Replica
	for _, r := range replicas {
		since, known := u.wasteSince[r.ID]
		switch free := r.Size - r.InUse; {
		case free < u.wasteBytes || free < r.Size/2:
			delete(u.wasteSince, r.ID)
		case !known:
			u.wasteSince[r.ID] = time.Now()
		case due == nil && time.Since(since) >= u.wasteFor:
			due = &r
		}
	}
	if due == nil {
		return nil
	}
	return u.defragment(ctx, *due, false)
}

func (u *upkeep) defragment(ctx context.Context, r Replica, urgent bool) error {
	start := time.Now()
	err := r.Defragment(ctx, urgent)
	switch {
	case err == nil:
		delete(u.wasteSince, r.ID)
		u.Log.Debug("defragmented etcd's database", "bytes_before", r.Size, "took", time.Since(start))
	case !errors.Is(err, ErrNotNow) && !denied(err) && ctx.Err() == nil:
		u.warn("cannot defragment etcd's database", "error", err)
		u.backOff(ctx) // a disk that is full would otherwise be filled again and again
	}
	return err
}

func (u *upkeep) warn(message string, args ...any) {
	if u.repeats.Allow(message) {
		u.Log.Warn(message, args...)
	}
}
