package cli

import "github.com/spf13/cobra"

// exportCommands returns the commands that describe the fleet to other tools.
func exportCommands(*env) []*cobra.Command { return nil }
