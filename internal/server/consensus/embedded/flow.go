package embedded

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"golang.org/x/time/rate"
)

const (
	// A compaction follows each step of writes, and drops what the step before it had replaced. In a large database
	// the step is a share of that, since a compaction visits every live key.
	minStepBytes   = 12 << 20
	stepsPerFile   = 12
	compactionWait = time.Second
	// pageGrace is how long the reader of one page is given to ask for the next.
	pageGrace = time.Second

	// While it sends a snapshot, and for 30 s after, etcd keeps all of raft's log in memory. Writes then get this much,
	// which is 124 MiB in 30 s.
	snapshotBurst          = 64 << 20
	snapshotBytesPerSecond = 2 << 20
)

// flowControl bounds by bytes what heavy writes leave behind. Upkeep goes by time, which is enough for small records.
type flowControl struct {
	// snapshots counts those for which etcd keeps the log.
	snapshots     atomic.Int64
	snapshotLimit *rate.Limiter

	mu sync.Mutex
	// written counts the bytes since the last step, which ended at stepRevision.
	written, stepRevision int64
	// compacted is closed when the last step's compaction has ended.
	compacted chan struct{}
	lastPage  time.Time
}

func newFlowControl() *flowControl {
	f := &flowControl{snapshotLimit: rate.NewLimiter(snapshotBytesPerSecond, snapshotBurst), compacted: make(chan struct{})}
	close(f.compacted)
	return f
}

// observe hears etcd's log messages, which are all that it tells of the snapshots that it sends.
func (f *flowControl) observe(message string) {
	switch message {
	case "sending merged snapshot":
		f.snapshots.Add(1)
	case "sent merged snapshot": // also after a failure
		f.snapshots.Add(-1)
	}
}

// sawPage puts compactions off, so that a read in pages keeps its revision.
func (f *flowControl) sawPage() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastPage = time.Now()
}

// admit comes before a transaction, and holds it back while there is no room for it.
func (f *flowControl) admit(ctx context.Context, server *etcdserver.EtcdServer, txn *pb.TxnRequest) error {
	size := 0
	for _, op := range txn.GetSuccess() {
		size += len(op.GetRequestPut().GetValue())
	}
	if size == 0 {
		return nil
	}
	if f.snapshots.Load() > 0 {
		if err := f.snapshotLimit.WaitN(ctx, size); err != nil {
			return err
		}
	}
	step := max(minStepBytes, server.Backend().SizeInUse()/stepsPerFile)
	f.mu.Lock()
	f.written += int64(size)
	due, previous := f.written >= step && time.Since(f.lastPage) > pageGrace, f.compacted
	f.mu.Unlock()
	if !due {
		return nil
	}
	select {
	case <-previous:
		f.endStep(server)
	case <-time.After(compactionWait):
		f.mu.Lock()
		f.written = 0 // a slow disk may cost space, but not the term
		f.mu.Unlock()
	case <-ctx.Done():
	}
	return ctx.Err()
}

// endStep starts a compaction up to the end of the step before.
func (f *flowControl) endStep(server *etcdserver.EtcdServer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	revision, done := f.stepRevision, make(chan struct{})
	f.written, f.stepRevision = 0, server.KV().Rev()
	if revision <= server.KV().FirstRev() {
		return
	}
	f.compacted = done
	server.GoAttach(func() {
		defer close(done)
		// If this fails, the next step or upkeep drops the same revisions.
		_, _ = server.Compact(context.Background(), &pb.CompactionRequest{Revision: revision, Physical: true})
	})
}

// RationsWrites reports whether writes are limited because etcd keeps its log for a snapshot that this member has sent.
func (m *Member) RationsWrites() bool { return m.kv.flow.snapshots.Load() > 0 }
