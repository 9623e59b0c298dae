package curator

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/nodecurator/nodecurator/internal/bounded"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/backup"
	"github.com/nodecurator/nodecurator/internal/server/bootstrap"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/replay"
	"github.com/nodecurator/nodecurator/internal/server/store"
)

// RestoreOptions are what [RestoreWith] adds to [Restore].
type RestoreOptions struct {
	// IdentityFiles have the age keys with which to try an encrypted backup.
	IdentityFiles []string
	// EventFiles were written by "curatorctl events -o json". What they took away after the backup is taken away again.
	EventFiles []string
	// DryRun reads and checks the files, and touches neither the data folder nor etcd.
	DryRun bool
}

// RestoreReport says what [RestoreWith] did, or would do.
type RestoreReport struct {
	Restored
	Backup BackupInfo
	// Applied has the changes that the events led to, and Warnings what they leave open. Both are for people.
	Applied, Warnings []string
	// EventsEnd is the time of the last event, or zero without any.
	EventsEnd time.Time
}

// BackupInfo says what a backup holds.
type BackupInfo struct {
	ClusterID string
	Encrypted bool
	// Time is when it was taken, or, if an older server took it, when it was last changed.
	Time         time.Time
	FeatureLevel int
	// Nodes counts them by state, such as "UP".
	Nodes          map[string]int
	Users, Tickets int
}

// RestoreWith is [Restore] with options. Nothing is written until every file has been read.
func RestoreWith(ctx context.Context, cfg Config, r io.Reader, opts RestoreOptions) (RestoreReport, error) {
	var report RestoreReport
	// Any of the files may be a pipe.
	snapshot, err := bounded.Call(ctx, func() (*store.Snapshot, error) { return report.read(ctx, r, opts) })
	if err != nil {
		return RestoreReport{}, err
	}
	var result bootstrap.Restored
	if opts.DryRun {
		result, err = bootstrap.DryRun(snapshot)
	} else {
		result, err = bootstrap.Restore(ctx, cfg.bootstrap(), snapshot)
	}
	if err != nil {
		return RestoreReport{}, err
	}
	if len(result.Endpoints) == 0 { // the events have deleted every member
		result.Endpoints = report.Endpoints
	}
	report.Restored = Restored(result)
	return report, nil
}

// read returns the cluster to restore, and fills in what the files say.
func (report *RestoreReport) read(ctx context.Context, r io.Reader, opts RestoreOptions) (*store.Snapshot, error) {
	snapshot, encrypted, err := backup.Open(r, opts.IdentityFiles)
	if err != nil {
		return nil, err
	}
	report.Backup, report.Endpoints = describeBackup(snapshot, encrypted), bootstrap.Describe(snapshot).Endpoints
	if len(opts.EventFiles) == 0 {
		return snapshot, nil
	}
	later := replay.New(snapshot)
	for _, path := range opts.EventFiles {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--events: %w", err)
		}
		err = later.Read(ctx, path, file)
		_ = file.Close() // it was only read
		if err != nil {
			return nil, err
		}
	}
	result, err := later.Apply(time.Now())
	report.Applied, report.Warnings, report.EventsEnd = result.Applied, result.Warnings, result.End
	return snapshot, err
}

func describeBackup(s *store.Snapshot, encrypted bool) BackupInfo {
	info := BackupInfo{
		ClusterID: s.Cluster.Id, Encrypted: encrypted, Time: records.LastBackup(s), FeatureLevel: int(s.Cluster.Format),
		Nodes: map[string]int{}, Users: len(records.Users.Names(s)), Tickets: len(records.Tickets.Names(s)),
	}
	if _, changed := s.HistoryEnd(); changed.After(info.Time) {
		info.Time = changed
	}
	for _, n := range s.Nodes {
		info.Nodes[node.StateName(n.State)]++
	}
	return info
}
