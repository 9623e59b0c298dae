// Release builds static binaries, Debian and RPM packages and their checksums from the checkout that it is run in:
//
//	go run ./internal/release [--version 1.2.3] [--arch amd64,arm64] [--os linux,darwin,windows] [--out dist]
//
// It packs with nfpm, which the go command fetches. The same sources, version and tools give the same bytes.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

var (
	knownSystems = []string{"linux", "darwin", "windows"}
	// Go and Debian have the same names for these.
	knownArchitectures = []string{"amd64", "arm64"}
	versionPattern     = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[0-9A-Za-z]+([.-][0-9A-Za-z]+)*)?$`)
)

// release says what to build.
type release struct {
	version, out           string
	systems, architectures []string
	progress               io.Writer
}

func newCommand() *cobra.Command {
	var r release
	cmd := &cobra.Command{
		Use:          "release",
		Short:        "Build static binaries, Debian and RPM packages and their checksums",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := r.check(); err != nil {
				return err
			}
			r.progress = cmd.ErrOrStderr()
			return r.build(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&r.version, "version", "", "the `VERSION`, such as 1.2.3 or 1.2.3-rc.1 (default: 0.0.0 with the commit's time and hash)")
	flags.StringSliceVar(&r.architectures, "arch", knownArchitectures, "the `ARCHITECTURES` to build for")
	flags.StringSliceVar(&r.systems, "os", []string{"linux"}, "the `SYSTEMS` to build for; darwin and windows get only curatorctl")
	flags.StringVar(&r.out, "out", "dist", "the `FOLDER` to write to")
	return cmd
}

func (r *release) check() error {
	if r.version != "" && !versionPattern.MatchString(r.version) {
		return fmt.Errorf("--version %q is not a version such as 1.2.3 or 1.2.3-rc.1", r.version)
	}
	if err := checkChoices("--os", r.systems, knownSystems); err != nil {
		return err
	}
	return checkChoices("--arch", r.architectures, knownArchitectures)
}

func checkChoices(flag string, chosen, known []string) error {
	if len(chosen) == 0 || slices.ContainsFunc(chosen, func(choice string) bool { return !slices.Contains(known, choice) }) {
		return fmt.Errorf("%s %q is not a choice from %s", flag, strings.Join(chosen, ","), strings.Join(known, ","))
	}
	return nil
}
