package daemon

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const environmentHelp = `
Every flag can also be set in the environment: --some-flag is CURATOR_SOME_FLAG.
For a flag that repeats, put commas between the values. The command line wins.
`

// readEnvironment sets each flag that the command line left out from its variable. An empty variable counts as
// unset, as it is in an environment file that has yet to be filled in.
func readEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// CURATOR_VERSION is a likely name in an install script, and does not ask for --version.
		if flag.Changed || flag.Annotations[cobra.FlagSetByCobraAnnotation] != nil {
			return
		}
		name := "CURATOR_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		for _, value := range valuesFor(flag, os.Getenv(name)) {
			if err := flags.Set(flag.Name, value); err != nil {
				// pflag's wrapping quotes the value, which may be a secret, and names a flag that nobody typed.
				errs = append(errs, fmt.Errorf("environment variable %s is not a valid --%s: %w", name, flag.Name, errors.Unwrap(err)))
				return
			}
		}
	})
	return errors.Join(errs...)
}

// valuesFor splits a variable's text into one value for each use of flag, without the white space around it.
func valuesFor(flag *pflag.Flag, text string) []string {
	parts := []string{text}
	if _, repeats := flag.Value.(pflag.SliceValue); repeats {
		parts = strings.Split(text, ",")
	}
	var values []string
	for _, part := range parts {
		part = strings.TrimSpace(part)
		if part != "" {
			values = append(values, part)
		}
	}
	return values
}
