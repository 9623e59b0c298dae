// Package daemon is what the long-running commands have in common: signals, flags from the environment, logging
// and exit codes.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/version"
)

// Main runs cmd and exits: with 0 on success, 1 on failure and 2 on wrong usage.
//
// SIGINT or SIGTERM cancels cmd.Context(), and a command that then returns [context.Canceled] has succeeded. A second
// signal exits at once. A flag that is not on the command line is read from its CURATOR_ variable. A command with
// no Args takes none.
func Main(cmd *cobra.Command) {
	ctx, cancel := context.WithCancel(context.Background())
	OnInterrupt(cancel)
	os.Exit(run(ctx, cmd))
}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usagef returns an error for which [Main] exits with 2 and points to --help.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func run(ctx context.Context, root *cobra.Command) (exitCode int) {
	root.SilenceErrors, root.SilenceUsage = true, true
	if root.Version == "" {
		root.Version = version.String()
	}
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.SetUsageTemplate(root.UsageTemplate() + environmentHelp)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	checkUsageFirst(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return 0
	}
	root.PrintErrln("Error:", err)
	if _, ok := errors.AsType[usageError](err); ok {
		root.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
		return cmp.Or(lastingStatus(cmd, err), 2)
	}
	return cmp.Or(lastingStatus(cmd, err), 1)
}

// checkUsageFirst puts every check of usage into Args, which cobra calls after it has parsed the flags and before
// any hook of the command. Cobra's own checks come later, and their errors cannot be told from failures.
func checkUsageFirst(cmd *cobra.Command) {
	checkArgs := cmd.Args
	if checkArgs == nil {
		checkArgs = noArgs
	}
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(checkArgs(cmd, args), readEnvironment(cmd.Flags()), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return usageError{err}
		}
		return nil
	}
	for _, sub := range cmd.Commands() {
		checkUsageFirst(sub)
	}
}

// noArgs quotes only the start of a stray argument, which may be a ticket that lacks its flag.
func noArgs(cmd *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
		return nil
	case cmd.HasSubCommands():
		return fmt.Errorf("unknown command %.32q", args[0])
	default:
		return fmt.Errorf("unexpected argument %.32q; %s takes only flags", args[0], cmd.CommandPath())
	}
}
