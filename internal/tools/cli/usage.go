package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// usageError is a command line of the wrong shape. It exits 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// group returns a command that only holds others. Its examples are the first of each of its first few.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        name,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		DisableFlagsInUseLine:      true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return unknownCommand(cmd, args[0])
			}
			if err := cmd.Usage(); err != nil {
				return err
			}
			return usagef("%s needs a command", cmd.CommandPath())
		},
	}
	// After a mistyped command, its flags are unknown too, but they are not the cause.
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
			return unknownCommand(cmd, cmd.Flags().Arg(0))
		}
		return err
	})
	cmd.AddCommand(commands...)
	var examples []string
	for _, sub := range commands[:min(3, len(commands))] {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

func unknownCommand(parent *cobra.Command, name string) error {
	// The right word in the wrong place is likelier than a typing slip.
	near := commandsNamed(parent, name)
	if name == "version" && !parent.HasParent() {
		near = []string{"--version"}
	}
	if len(near) == 0 {
		near = parent.SuggestionsFor(name)
	}
	hint := ""
	if len(near) > 0 {
		hint = "; did you mean " + strings.Join(near, " or ") + "?"
	}
	return usagef("unknown command %q for %s%s", name, parent.CommandPath(), hint)
}

// commandsNamed returns the paths from parent to the nearest commands of that name below it.
func commandsNamed(parent *cobra.Command, name string) (paths []string) {
	for _, sub := range parent.Commands() {
		if sub.Name() == name {
			return []string{name}
		}
		for _, path := range commandsNamed(sub, name) {
			paths = append(paths, sub.Name()+" "+path)
		}
	}
	return paths
}

// helpCommand differs from cobra's in that an unknown topic is wrong usage.
func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND]",
		Short:   "Explain a command",
		Example: "  curatorctl help node label",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if topic, _, err := cmd.Root().Find(args); err == nil {
				names = convert(slices.DeleteFunc(slices.Clone(topic.Commands()), func(sub *cobra.Command) bool { return sub.Hidden }), (*cobra.Command).Name)
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return unknownCommand(topic, rest[0])
			}
			return topic.Help()
		},
	}
}

// arguments accepts from least to most arguments, or any number from least on if most is negative.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		usage := cmd.Parent().CommandPath() + " " + cmd.Use
		switch {
		case len(args) < least:
			return usagef("an argument is missing: %s", usage)
		case most >= 0 && len(args) > most:
			return usagef("unexpected argument %q: %s", args[most], usage)
		case slices.Contains(args, ""):
			return usagef("argument %d is empty: %s", slices.Index(args, "")+1, usage)
		}
		return nil
	}
}
