package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/daemon"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/bootstrap"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const addressPoll = 500 * time.Millisecond

// start waits for as long as an address that the data folder remembers is not up, as after a power cut. The folder is
// not locked meanwhile.
func start(ctx context.Context, cfg curator.Config) (*curator.Server, error) {
	warn := rate.Sometimes{Interval: time.Minute}
	for {
		server, err := curator.Start(ctx, cfg)
		if err != nil && bootstrap.Unfit(&bootstrap.Config{DataDir: cfg.DataDir, Ticket: cfg.Ticket, Etcd: external.Config{Endpoints: cfg.Etcd.Endpoints}}) {
			return nil, daemon.Lasting(err)
		}
		if _, down := errors.AsType[bootstrap.AddressDownError](err); !down {
			return server, err
		}
		warn.Do(func() { cfg.Logger.Warn("waiting for the network", "error", err) })
		if !wait.Sleep(ctx, addressPoll) {
			return nil, ctx.Err()
		}
	}
}

// checkFirstStart refuses what an empty data folder cannot be started with.
func (f *flags) checkFirstStart() error {
	if _, err := os.Stat(filepath.Join(f.config.DataDir, "member.json")); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if f.config.Ticket != "" {
		_, err := identity.ParseTicket(f.config.Ticket)
		return daemon.LastingUnlessExternal(err)
	}
	if f.requireClusterName && f.config.ClusterName == "" {
		return daemon.Lasting(errors.New("the data folder holds no member; set CURATOR_TICKET to join a cluster, or CURATOR_CLUSTER_NAME to found one " +
			"(for the packaged service, in /etc/curator/curatord.env)"))
	}
	return nil
}

// markLasting marks the member's errors that a restart would not cure.
func markLasting(err error) error {
	_, damaged := errors.AsType[*embedded.DamageError](err)
	if damaged || errors.Is(err, curator.ErrRemoved) || errors.Is(err, client.ErrWrongCluster) {
		return daemon.Lasting(err)
	}
	return err
}
