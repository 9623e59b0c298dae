package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator"
)

func (f *flags) restoreCommand() *cobra.Command {
	var opts curator.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make an empty data folder the only member of the cluster in a backup",
		Long: `Make an empty data folder the only member of the cluster in a backup.

Every change since the backup is undone, revocations among them. Stop all former members first.
With --etcd-endpoints, the records go under an empty prefix of that etcd.

--events takes what "curatorctl events --follow -o json" saved, and applies again whatever took
access away or ended a risk after the backup. It never grants access or starts a wipe.`,
		Example: `  curatord restore --dry-run --identity backup.key --events events.jsonl fleet.backup.age
  curatord restore --data-dir /var/lib/curator fleet.backup`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one backup file, and give --events or --identity once for each other file: curatord restore FILE")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := f.parse()
			if err != nil {
				return err
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close() //nolint:errcheck // it was only read
			r, err := curator.RestoreWith(cmd.Context(), cfg, file, opts)
			switch {
			case err != nil && opts.DryRun:
				return fmt.Errorf("%s cannot be restored: %w", args[0], err)
			case err != nil:
				return fmt.Errorf("%s was not restored: %w", args[0], err)
			case opts.DryRun:
				err = reportDryRun(cmd.OutOrStdout(), args[0], r)
			case len(opts.EventFiles) == 0:
				err = report(cmd.OutOrStdout(), cfg.DataDir, r.Restored, "Restored", allUndone("made after the backup"))
			default:
				err = report(cmd.OutOrStdout(), cfg.DataDir, r.Restored, "Restored", applied(r, "Applied")+
					"\nAll other changes made after the backup are undone. Nodes that enrolled or changed their key in that time are locked out.\n")
			}
			if !r.Backup.Encrypted {
				r.Warnings = append(r.Warnings, args[0]+" is not encrypted, and holds the CA's key. See curatorctl cluster backup --encrypt-to.")
			}
			for _, warning := range r.Warnings {
				cmd.PrintErrln("Warning:", warning)
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&opts.IdentityFiles, "identity", nil, "decrypt the backup with the age key in this `file`; repeatable")
	cmd.Flags().StringArrayVar(&opts.EventFiles, "events", nil, "apply the later revocations in this `file` of events; repeatable")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "check the files and say what they hold, but write nothing")
	f.addStorage(cmd.Flags())
	return cmd
}

func applied(r curator.RestoreReport, verb string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s from the events, which end at %s.\n", verb, english.Plural(len(r.Applied), "change", ""), r.EventsEnd.UTC().Format(time.RFC3339))
	for _, line := range r.Applied {
		fmt.Fprintf(&text, "  %s\n", line)
	}
	return text.String()
}

func reportDryRun(out io.Writer, name string, r curator.RestoreReport) error {
	var states []string
	for _, state := range slices.Sorted(maps.Keys(r.Backup.Nodes)) {
		states = append(states, fmt.Sprintf("%d %s", r.Backup.Nodes[state], state))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s is whole, and can be restored. Nothing was written.\n\n", name)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "Cluster:\t%q (%s)\n", r.ClusterName, r.Backup.ClusterID)
	fmt.Fprintf(table, "As of:\t%s\n", r.Backup.Time.UTC().Format(time.RFC3339))
	fmt.Fprintf(table, "Encrypted:\t%t\n", r.Backup.Encrypted)
	fmt.Fprintf(table, "Feature level:\t%d\n", r.Backup.FeatureLevel)
	fmt.Fprintf(table, "Members at:\t%s\n", strings.Join(r.Endpoints, ", "))
	fmt.Fprintf(table, "Nodes:\t%s\n", strings.Join(states, ", "))
	fmt.Fprintf(table, "Users:\t%d\n", r.Backup.Users)
	fmt.Fprintf(table, "Tickets:\t%d\n", r.Backup.Tickets)
	if err := table.Flush(); err != nil {
		return err
	}
	if !r.EventsEnd.IsZero() {
		text.WriteString("\n" + applied(r, "Would apply"))
	}
	fmt.Fprintf(&text, "\nA restore would hold %s and suspend %s.\n",
		english.Plural(len(r.Held), "pending decommission", ""), english.Plural(len(r.SuspendedTickets), "ticket", ""))
	_, err := io.WriteString(out, text.String())
	return err
}
