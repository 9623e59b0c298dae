package cli

import "github.com/spf13/cobra"

// uiCommands returns the commands that serve the fleet page.
func uiCommands(*env) []*cobra.Command { return nil }
