// Command curator-bench measures Curator against kube-apiserver, and at scale. It runs on Linux.
package main

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodecurator/nodecurator/internal/daemon"
	"github.com/nodecurator/nodecurator/internal/dev/bench"
)

func main() { daemon.Main(compareCommand()) }

func compareCommand() *cobra.Command {
	var o bench.Options
	cmd := &cobra.Command{
		Use:   "curator-bench",
		Short: "Compare Curator with kube-apiserver",
		Long: `Compare Curator with kube-apiserver, and with the floors that etcd and gRPC set.

It starts each system on loopback in turn, gives it the same work, checks every result, and prints Markdown.
It touches no existing cluster. Run it on a quiet machine, and compare only figures from one run.
A wrong result is an error; a missed target is not.`,
		Example: `  curator-bench > comparison.md
  curator-bench --systems curator --only writes --profile profiles`,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := cmp.Or(oneOf("--only", o.Only, bench.Rows()), oneOf("--systems", o.Systems, bench.Systems()), complete(cmd, &o))
			if err != nil {
				return err
			}
			if o.Burst > o.Nodes && slices.Contains(o.Only, "burst") {
				return daemon.Usagef("--burst %d is more than --nodes %d; each change needs a node of its own", o.Burst, o.Nodes)
			}
			if !cmd.Flags().Changed("in-flight") {
				o.InFlight = min(o.InFlight, o.Nodes)
			} else if o.InFlight > o.Nodes {
				return daemon.Usagef("--in-flight %d is more than --nodes %d; each write needs a node of its own", o.InFlight, o.Nodes)
			}
			if o.Baseline == "" && !cmd.Flags().Changed("systems") {
				o.Systems = slices.DeleteFunc(o.Systems, func(name string) bool { return name == bench.SystemBaseline })
			}
			if slices.Contains(o.Systems, bench.SystemBaseline) {
				if o.Baseline, err = exec.LookPath(o.Baseline); err != nil {
					return daemon.Usagef("%v; give an earlier curatord with --baseline, or leave baseline out of --systems", err)
				}
			}
			if slices.Contains(o.Systems, bench.SystemKube) {
				if o.KubeAPIServer, err = exec.LookPath(o.KubeAPIServer); err != nil {
					return daemon.Usagef("%v; give its path with --kube-apiserver, or leave kube out of --systems", err)
				}
			}
			return bench.Compare(cmd.Context(), o)
		},
	}
	set := cmd.Flags()
	addShared(set, &o)
	set.StringSliceVar(&o.Only, "only", bench.Rows(), "the `rows` to measure")
	set.StringSliceVar(&o.Systems, "systems", bench.Systems(), "the `systems` to measure; external is Curator on an external etcd, and three on three members")
	set.StringVar(&o.KubeAPIServer, "kube-apiserver", "kube-apiserver", "the `program` to compare with")
	set.StringVar(&o.Baseline, "baseline", "", "an earlier curatord `program` to compare with; without it, the system baseline is left out")
	set.IntVar(&o.InFlight, "in-flight", 512, "writes that one client has in flight on its stream")
	set.IntVar(&o.HotWriters, "hot-writers", 16, "writers on one node")
	set.IntVar(&o.Watchers, "watchers", 1000, "whole-fleet watchers")
	set.IntVar(&o.Syncers, "syncers", 100, "watchers that sync at once")
	set.IntVar(&o.Burst, "burst", 400, "changes in a burst")
	set.IntVar(&o.Samples, "samples", 20, "writes that a run of latency times; a run of list times five times as many lists")
	cmd.AddCommand(scaleCommand(), &cobra.Command{
		Use: bench.ChildCommand, Hidden: true, Args: cobra.ExactArgs(3),
		RunE: func(cmd *cobra.Command, args []string) error {
			return bench.Child(cmd.Context(), args[0], args[1], args[2])
		},
	})
	return cmd
}

func scaleCommand() *cobra.Command {
	var o bench.ScaleOptions
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Measure Curator with large fleets, live agents, a failover, stalled watchers, overload and steady writes",
		Example: `  curator-bench scale --only fleets,agents,stalled,overload
  curator-bench scale --only failover,soak`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(oneOf("--only", o.Only, bench.Scenarios()), complete(cmd, &o.Options)); err != nil {
				return err
			}
			for _, sizes := range []*[]int{&o.Fleets, &o.WideFleets} {
				*sizes = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(*sizes))), func(n int) bool { return n == 0 })
				if len(*sizes) > 0 && (*sizes)[0] < o.Writers {
					return daemon.Usagef("a fleet of %d is smaller than --writers %d; each writer needs a node of its own", (*sizes)[0], o.Writers)
				}
			}
			return bench.Scale(cmd.Context(), o)
		},
	}
	set := cmd.Flags()
	addShared(set, &o.Options)
	set.StringSliceVar(&o.Only, "only", bench.Scenarios(), "the `scenarios` to run")
	set.IntSliceVar(&o.Fleets, "fleets", []int{1000, 10_000, 100_000}, "the `sizes` of fleets with 10 labels a node, or 0 for none; the largest is judged against the next")
	set.IntSliceVar(&o.WideFleets, "wide-fleets", []int{1000, 10_000}, "the `sizes` of fleets with 128 labels of full length a node, or 0 for none")
	set.IntVar(&o.Agents, "agents", 10_000, "live agents")
	set.StringVar(&o.AgentDir, "agent-dir", "", "a `folder` for their state, such as one in memory, since real agents do not share a disk (default: under --dir)")
	set.DurationVar(&o.Heartbeat, "heartbeat", 5*time.Second, "their heartbeat interval; the time-out is three times that")
	set.DurationVar(&o.Rest, "rest", time.Minute, "how long to measure agents that only send heartbeats")
	set.IntVar(&o.FailoverAgents, "failover-agents", 30_000, "live agents on the three members whose leader is killed")
	set.DurationVar(&o.FailoverHeartbeat, "failover-heartbeat", 15*time.Second, "their heartbeat interval")
	set.IntVar(&o.Stalled, "stalled", 100, "watchers that never read")
	set.IntVar(&o.StalledWrites, "stalled-writes", 100_000, "writes to make meanwhile")
	set.DurationVar(&o.Soak, "soak", 10*time.Minute, "the length of the soak")
	return cmd
}

func addShared(set *pflag.FlagSet, o *bench.Options) {
	set.StringVar(&o.Curatord, "curatord", "", "the `program` to measure (default: the curatord beside this program, or else on PATH)")
	set.StringVar(&o.Dir, "dir", os.TempDir(), "a `folder` on the disk to measure, for the servers' data")
	set.StringVar(&o.Profile, "profile", "", "save CPU and heap profiles of curatord and of this program in this `folder`")
	set.IntVar(&o.Runs, "runs", 3, "runs of which the median counts")
	set.DurationVar(&o.Duration, "duration", 2*time.Second, "the length of a run that measures a rate")
	set.IntVar(&o.Nodes, "nodes", 10_000, "the size of the fleet")
	set.IntVar(&o.Writers, "writers", 64, "writers on different nodes")
}

func oneOf(flag string, given, known []string) error {
	for _, name := range given {
		if !slices.Contains(known, name) {
			return daemon.Usagef("%s has no %q; choose from %s", flag, name, strings.Join(known, ", "))
		}
	}
	if len(given) == 0 {
		return daemon.Usagef("%s is empty; choose from %s", flag, strings.Join(known, ", "))
	}
	return nil
}

// complete checks the shared options, and fills in those that are not flags.
func complete(cmd *cobra.Command, o *bench.Options) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		kind, text := f.Value.Type(), f.Value.String()
		if (kind == "int" || kind == "duration") && (text == "0" || text == "0s" || text[0] == '-') {
			err = daemon.Usagef("--%s must be more than 0", f.Name)
		}
	})
	if err != nil {
		return err
	}
	if o.Writers > o.Nodes {
		return daemon.Usagef("--writers %d is more than --nodes %d; each writer needs a node of its own", o.Writers, o.Nodes)
	}
	if o.Self, err = os.Executable(); err != nil {
		return err
	}
	if o.Curatord == "" {
		o.Curatord, _ = exec.LookPath(filepath.Join(filepath.Dir(o.Self), "curatord"))
	}
	if o.Curatord, err = exec.LookPath(cmp.Or(o.Curatord, "curatord")); err != nil {
		return daemon.Usagef("%v; give its path with --curatord", err)
	}
	o.Command = strings.Join(append([]string{cmd.Root().Name()}, os.Args[1:]...), " ")
	o.Out, o.Progress = cmd.OutOrStdout(), cmd.ErrOrStderr()
	return nil
}
