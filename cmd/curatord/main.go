// Command curatord is one member of a Curator cluster.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/internal/daemon"
	"github.com/nodecurator/nodecurator/internal/datadir"
	"github.com/nodecurator/nodecurator/internal/tools/demo"
	"github.com/nodecurator/nodecurator/labels"
)

func main() { daemon.Service(newCommand()) }

// flags holds what must be parsed further before it makes a [curator.Config].
type flags struct {
	config curator.Config
	labels []string
	quota  string
	demo   int
	logger func() *slog.Logger

	requireClusterName bool
}

func newCommand() *cobra.Command {
	f := &flags{}
	cmd := &cobra.Command{
		Use:   "curatord",
		Short: "Run a member of a Curator cluster",
		Long: `Run a member of a Curator cluster.

The first start founds a cluster and writes admin.yaml to the data folder, or joins one with --ticket.
The folder remembers the addresses, so a later start needs neither them nor the ticket.
Every flag can also be an environment variable: --data-dir is CURATOR_DATA_DIR.`,
		Example: `  curatord --demo 5                            # try it, with five agents
  curatord --listen 192.0.2.1:7835             # found a cluster that other machines can reach
  curatord --listen 192.0.2.2:7835 --ticket T  # join it`,
		RunE: func(cmd *cobra.Command, _ []string) error { return markLasting(f.serve(cmd)) },
	}
	cfg, set := &f.config, cmd.Flags()
	cmd.PersistentFlags().StringVar(&cfg.DataDir, "data-dir", datadir.Default(), "the member's `folder`; whoever can read it is an admin")
	f.logger = daemon.LogFlags(cmd.PersistentFlags())
	set.StringVar(&cfg.Listen, "listen", "", "`HOST:PORT` of the API (default 127.0.0.1:7835)")
	set.StringVar(&cfg.PeerListen, "peer-listen", "", "`HOST:PORT` for the other members' etcd (default port 7834 on the host of --listen)")
	set.StringVar(&cfg.Advertise, "advertise", "", "`HOST:PORT` at which others reach the API, if not that of --listen")
	set.StringVar(&cfg.PeerAdvertise, "peer-advertise", "", "`HOST:PORT` at which members reach this one's etcd, if not that of --peer-listen")
	set.StringVar(&cfg.HTTPListen, "http-listen", "", "`HOST:PORT` of the API over HTTPS, for curl and Prometheus, with the same keys and permissions")
	set.StringVar(&cfg.MetricsListen, "metrics-listen", "", "`HOST:PORT` of /metrics, /healthz and /readyz, in plain HTTP")
	set.BoolVar(&cfg.Pprof, "pprof", false, "also serve Go's profiles on --metrics-listen")
	set.StringVar(&cfg.Ticket, "ticket", "", "join the cluster of this `ticket` instead of founding one")
	set.StringSliceVar(&f.labels, "label", nil, "a label for the member's node at its first start, as `KEY=VALUE`; repeatable")
	set.StringVar(&cfg.HostRoot, "host-root", "", "the `folder` that has the machine's sys and proc, as in a container (default /)")
	set.StringVar(&cfg.ClusterName, "cluster-name", "", "the `name` of a new cluster (default \"default\")")
	set.BoolVar(&f.requireClusterName, "require-cluster-name", false, "found a cluster only if --cluster-name is given")
	set.StringSliceVar(&cfg.ClusterNetworks, "cluster-network", nil, "a `CIDR` in which a new cluster's clusternet prefixes may lie; repeatable (default 10.192.0.0/11)")
	set.DurationVar(&cfg.HeartbeatInterval, "heartbeat-interval", 0, "how often a new cluster's nodes send heartbeats (default 5s)")
	set.DurationVar(&cfg.HeartbeatTimeout, "heartbeat-timeout", 0, "when a new cluster's silent node has timed out (default 15s)")
	set.BoolVar(&cfg.Etcd.Maintain, "etcd-maintain", false, "compact and defragment the external etcd, which affects all who use it")
	set.IntVar(&f.demo, "demo", 0, "also run `N` agents in this process, and print what to try")
	f.addStorage(set)
	cmd.AddCommand(f.restoreCommand(), f.recoverCommand(), f.adminConfigCommand())
	return cmd
}

// addStorage adds the flags that a restore needs as well.
func (f *flags) addStorage(set *pflag.FlagSet) {
	etcd := &f.config.Etcd
	set.StringVar(&f.config.Name, "name", "", "the `name` of the member's node, at its first start (default curatord-HOSTNAME)")
	set.StringSliceVar(&etcd.Endpoints, "etcd-endpoints", nil, "use the external etcd at these `URLS`; whoever can read its prefix is an admin")
	set.StringVar(&etcd.CACert, "etcd-cacert", "", "the `file` of the CA that signed that etcd's certificate")
	set.StringVar(&etcd.Cert, "etcd-cert", "", "the `file` of a client certificate for that etcd")
	set.StringVar(&etcd.Key, "etcd-key", "", "the `file` of that certificate's key")
	set.StringVar(&etcd.Prefix, "etcd-prefix", "", "the `prefix` of the cluster's keys in that etcd (default /curator/)")
	f.addQuota(set)
}

func (f *flags) addQuota(set *pflag.FlagSet) {
	set.StringVar(&f.quota, "etcd-quota", "2GiB", "the largest `size` of the embedded etcd's database")
}

func (f *flags) adminConfig() string { return filepath.Join(f.config.DataDir, "admin.yaml") }

func (f *flags) parse() (curator.Config, error) {
	cfg := f.config
	cfg.Logger, cfg.Labels = f.logger(), map[string]string{}
	for _, pair := range f.labels {
		l, err := labels.Parse(pair)
		if err != nil {
			return cfg, daemon.Usagef("--label: %v", err)
		}
		if _, twice := cfg.Labels[l.Key]; twice {
			return cfg, daemon.Usagef("--label: the key %s is given twice; keep one", l.Key)
		}
		cfg.Labels[l.Key] = l.Value
	}
	quota, err := humanize.ParseBytes(f.quota)
	if err != nil || quota < 1<<20 || quota > 1<<40 {
		return cfg, daemon.Usagef("--etcd-quota %q is not a size from 1MiB to 1TiB", f.quota)
	}
	cfg.QuotaBytes = int64(quota)

	switch etcd := cfg.Etcd; {
	case len(etcd.Endpoints) == 0 && (etcd.Maintain || cmp.Or(etcd.CACert, etcd.Cert, etcd.Key, etcd.Prefix) != ""):
		return cfg, daemon.Usagef("the flags for an external etcd need --etcd-endpoints")
	case cfg.Pprof && cfg.MetricsListen == "":
		return cfg, daemon.Usagef("--pprof needs --metrics-listen")
	case f.demo < 0 || f.demo > demo.MaxAgents:
		return cfg, daemon.Usagef("--demo takes up to %d agents", demo.MaxAgents)
	}
	return cfg, nil
}

func (f *flags) serve(cmd *cobra.Command) error {
	cfg, err := f.parse()
	if err != nil {
		return err
	}
	if err := f.checkFirstStart(); err != nil {
		return err
	}
	defer paceCollector()()
	server, err := start(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	if server.WaitReady(cmd.Context()) != nil {
		return server.Wait()
	}
	log := cfg.Logger.With("name", server.Name(), "endpoint", server.Endpoint(), "data_dir", cfg.DataDir)
	if _, err := os.Stat(f.adminConfig()); err == nil {
		log = log.With("admin_config", f.adminConfig())
	}
	if address := server.HTTPAddress(); address != "" {
		log = log.With("https", address)
	}
	log.Info("serving")
	if f.demo == 0 {
		return server.Wait()
	}

	ctx, stopDemo := context.WithCancel(cmd.Context())
	go func() {
		defer stopDemo()
		_ = server.Wait() // Stop returns the same
	}()
	if err := demo.Run(ctx, cfg.DataDir, f.demo, cfg.Logger, cmd.OutOrStdout()); err != nil && ctx.Err() == nil {
		return errors.Join(fmt.Errorf("the demo: %w", err), server.Stop())
	}
	return server.Stop()
}
