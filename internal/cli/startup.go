package cli

import "github.com/spf13/cobra"

// startupCommands returns the commands that bring a fleet back after an outage.
func startupCommands(*env) []*cobra.Command { return nil }
