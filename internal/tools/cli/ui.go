package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/tools/web"
)

// uiCommands returns the commands that serve the fleet page.
func uiCommands(e *env) []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve a live, read-only page of the fleet",
		Long: `Serve a live, read-only page of the fleet on loopback, and print its URL. The URL
holds a token that is new at each run; whoever has it sees what you may see.

It runs until Ctrl-C or --timeout, rides out an outage, and fails if your access
is revoked. To open it from another machine, forward its port with ssh -L.`,
		Example: `  curatorctl ui
  curatorctl ui --listen 127.0.0.1:7836`,
		Args: arguments(0, 0),
	}
	address := cmd.Flags().String("listen", "127.0.0.1:0", "loopback `HOST:PORT` to serve on; port 0 picks a free one")
	completeFlag(cmd, "listen", nothing)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		server, err := web.Listen(*address)
		if errors.Is(err, web.ErrNotLoopback) {
			return usagef("--listen: %v; use one such as 127.0.0.1:7836, and ssh -L to reach it from another machine", err)
		}
		if err != nil {
			return fmt.Errorf("%w; choose another --listen, or leave it out for a free port", err)
		}
		defer server.Close()
		c, err := e.connect(cmd.Context())
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintln(e.stdout, server.URL()); err != nil {
			return err
		}
		e.notef("Open that URL to see cluster %s as %s. Ctrl-C stops.", e.caller.GetClusterName(), e.caller.GetName())
		return server.Run(cmd.Context(), c)
	}
	return []*cobra.Command{cmd}
}
