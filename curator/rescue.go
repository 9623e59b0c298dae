package curator

import (
	"context"
	"io"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/server/bootstrap"
)

// Restored says what [Restore] or [Recover] made.
type Restored struct {
	ClusterName string
	// Nodes counts the records, those of former members included.
	Nodes int
	// Endpoints are where the former members were. Agents and config files look for the cluster there.
	Endpoints []string
	// Held names the nodes whose unfinished decommission got the hold "restored".
	Held []string
	// SuspendedTickets has the ids of the tickets with a use limit, which may have been spent since.
	SuspendedTickets []string
}

// Restore makes an empty data folder the only member of the cluster in a backup, to be started with [Start]. Of cfg
// it reads DataDir, Name, Etcd, QuotaBytes and Logger. An external etcd's prefix must be empty too.
//
// Every change since the backup is undone, revocations among them; see [RestoreWith]. If it is interrupted, it can be
// run again.
func Restore(ctx context.Context, cfg Config, r io.Reader) (Restored, error) {
	report, err := RestoreWith(ctx, cfg, r, RestoreOptions{})
	return report.Restored, err
}

// Recover makes a stopped member the only one of its cluster, after the quorum is lost for good. Of cfg it reads
// DataDir, QuotaBytes and Logger.
//
// Changes that had not reached this member are undone. It refuses while another member still has a quorum. If it is
// interrupted, it can be run again.
func Recover(ctx context.Context, cfg Config) (Restored, error) {
	result, err := bootstrap.Recover(ctx, cfg.bootstrap())
	return Restored(result), err
}

// IssueAdmin returns the config of a new admin, on the strength of a running member's data folder. It is the way
// back in when every admin's config is lost. A user who had that name is shut out.
func IssueAdmin(ctx context.Context, dataDir, name string) (client.Config, error) {
	return bootstrap.IssueAdmin(ctx, dataDir, name)
}
