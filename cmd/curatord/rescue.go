package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
)

func (f *flags) recoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Go on with this member alone, after the quorum is lost for good",
		Long: `Go on with this member alone, after the quorum is lost for good.

Stop the member first. Changes that had not reached it are undone. The other members must never start again.`,
		Example: "  curatord recover --data-dir /var/lib/curator",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := f.parse()
			if err != nil {
				return err
			}
			recovered, err := curator.Recover(cmd.Context(), cfg)
			if err != nil {
				return fmt.Errorf("nothing was recovered: %w", err)
			}
			return report(cmd.OutOrStdout(), cfg.DataDir, recovered, "Recovered", allUndone("that had not reached this member"))
		},
	}
	f.addQuota(cmd.Flags())
	return cmd
}

func allUndone(which string) string {
	return "All changes " + which + " are undone, revocations among them: revoke those users and\n" +
		"tickets, and delete those nodes, again. Nodes that enrolled or changed their key in that time are locked out.\n"
}

func report(out io.Writer, dir string, r curator.Restored, verb, undone string) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%s the cluster %q, with %s, in %s.\n\n", verb, r.ClusterName, english.Plural(r.Nodes, "node", ""), dir)
	text.WriteString(undone)
	if len(r.Held) > 0 {
		fmt.Fprintf(&text, "Pending decommissions (%d) have the hold \"restored\", since they may have been cancelled. List them with\n", len(r.Held))
		text.WriteString("  curatorctl node list --filter '\"restored\" in holds'\n")
	}
	if len(r.SuspendedTickets) > 0 {
		fmt.Fprintf(&text, "Tickets with a use limit (%d) are suspended, since they may have been used up. Make new ones, or see\n", len(r.SuspendedTickets))
		text.WriteString("  curatorctl ticket list\n  curatorctl ticket resume ID\n")
	}
	text.WriteString("\nThis is now the only member. Never start a former one: empty its folder, and join it anew.\n")
	fmt.Fprintf(&text, "Agents and config files look for the cluster at %s, so start curatord there.\n", strings.Join(r.Endpoints, " or "))
	text.WriteString("If no admin's config is left, then run curatord admin-config.\n")
	_, err := io.WriteString(out, text.String())
	return err
}

func (f *flags) adminConfigCommand() *cobra.Command {
	var user, out string
	cmd := &cobra.Command{
		Use:   "admin-config",
		Short: "Issue a new admin config, given a running member's data folder",
		Long: `Issue a new admin config, given a running member's data folder.

This is the way back in when every admin's config is lost. A user who had that name is shut out.`,
		Example: "  curatord admin-config --data-dir /var/lib/curator",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if out == "" {
				out = f.adminConfig()
			} else if err := checkOut(out); err != nil {
				return fmt.Errorf("nothing was changed: %w; choose another --out", err)
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), 30*time.Second)
			defer cancel()
			config, err := curator.IssueAdmin(ctx, f.config.DataDir, user)
			if err != nil {
				return err
			}
			if err := config.Save(out); err != nil {
				return fmt.Errorf("%w; run this again with another --out", err)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote the config of the admin %q to %s. Any earlier config of that user no longer works.\n", user, out)
			return err
		},
	}
	cmd.Flags().StringVar(&user, "user", "admin", "the admin's `name`")
	cmd.Flags().StringVar(&out, "out", "", "the `file` to write (default admin.yaml in the data folder)")
	return cmd
}

// checkOut runs before the old key is shut out. Only a config file may be replaced.
func checkOut(path string) error {
	if info, err := os.Stat(path); err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		if _, err := client.LoadConfig(path); err != nil {
			return fmt.Errorf("%s exists, and is not a config file", path)
		}
	}
	probe, err := os.CreateTemp(filepath.Dir(path), ".curator-*")
	if err != nil {
		return fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}
