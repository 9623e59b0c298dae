package cli

import "github.com/spf13/cobra"

// inventoryCommands returns the commands that import machines from an inventory.
func inventoryCommands(*env) []*cobra.Command { return nil }
