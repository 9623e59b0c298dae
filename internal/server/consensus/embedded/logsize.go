package embedded

import (
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.uber.org/zap"
)

// etcd bounds raft's log by a count of entries, so the size of an entry decides the bytes. An entry is one batch of the
// store, which ends with the change that takes it to batchBytes.
const (
	batchBytes = 128 << 10
	// catchUpEntries stay in memory for a slow follower, and up to 100 more until the next compaction: 50 MiB.
	catchUpEntries = 300
	// snapshotEntries is what a restart may have to read back: 125 MiB. The files on disk add up to three times 64 MB:
	// the older part of the first, the unused part of the last, and the next, which etcd allocates ahead.
	snapshotEntries = 1000

	// etcd's own purge runs only every 30 s, in which time gigabytes can be written.
	purgeInterval = 250 * time.Millisecond
)

// purgeLog deletes the log's files that etcd has unlocked, as it does those before its last snapshot. It must be
// attached to the server, since a server that has stopped has unlocked them all.
func (m *Member) purgeLog() {
	const keep = 2
	stopping := m.server.StoppingNotify()
	for {
		done, failed := fileutil.PurgeFileWithDoneNotify(zap.NewNop(), m.server.Cfg.WALDir(), "wal", keep, purgeInterval, stopping)
		<-done
		select {
		case err := <-failed:
			m.server.Logger().Error("cannot delete old files of the log", zap.Error(err))
		default:
		}
		select {
		case <-stopping:
			return
		case <-time.After(time.Second):
		}
	}
}
