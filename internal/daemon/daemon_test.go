package daemon_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/internal/daemon"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sampled": func() { daemon.Service(sample()) }})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE ARG... runs the sample daemon.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec("sampled", args[1:]...); fmt.Sprint(err) != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
			// await FILE waits until it exists.
			"await": func(ts *testscript.TestScript, _ bool, args []string) {
				testenv.Eventually(scriptTB{t, ts}, args[0], func() error {
					_, err := os.Stat(ts.MkAbs(args[0]))
					return err
				})
			},
			// terminate sends SIGTERM to the command in the background.
			"terminate": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(ts.BackgroundCmds()[0].Process.Signal(syscall.SIGTERM))
			},
		},
	})
}

// scriptTB fails the script, which runs in a subtest of its own.
type scriptTB struct {
	testing.TB
	script *testscript.TestScript
}

func (s scriptTB) Fatalf(format string, args ...any) { s.script.Fatalf(format, args...) }

func sample() *cobra.Command {
	root := &cobra.Command{Use: "sampled"}
	dir := root.PersistentFlags().String("data-dir", "default", "")
	labels := root.Flags().StringArray("label", []string{"default"}, "")
	networks := root.Flags().StringSlice("network", nil, "")
	count := root.Flags().Int("count", 0, "")
	do := root.Flags().String("do", "", "")
	logger := daemon.LogFlags(root.Flags())
	root.RunE = func(cmd *cobra.Command, _ []string) error {
		switch *do {
		case "fail":
			return errors.New("it broke")
		case "misuse":
			return fmt.Errorf("starting: %w", daemon.Usagef("--count must be over %d", *count))
		case "give-up":
			return fmt.Errorf("running: %w", daemon.LastingUnlessExternal(errors.New("it is damaged")))
		case "fill-disk":
			return daemon.LastingUnlessExternal(fmt.Errorf("saving: %w", &os.PathError{Op: "write", Path: "state", Err: syscall.ENOSPC}))
		case "be-refused":
			return fmt.Errorf("joining: %w", fault.New(fault.BadTicket, "the ticket has expired"))
		case "be-put-off":
			return daemon.LastingUnlessExternal(fault.New(fault.Limit, "the database is full"))
		case "cancel":
			return context.Canceled
		case "log":
			logger().Debug("detail")
			logger().Info("news")
		case "serve", "hang":
			_ = os.WriteFile("started", nil, 0o600)
			<-cmd.Context().Done()
			_ = os.WriteFile("stopping", nil, 0o600)
			if *do == "hang" {
				time.Sleep(2 * time.Minute)
			}
			return fmt.Errorf("serving: %w", cmd.Context().Err())
		default:
			fmt.Printf("dir=%s labels=%q networks=%q count=%d\n", *dir, *labels, *networks, *count)
		}
		return nil
	}
	restore := &cobra.Command{Use: "restore FILE", Args: cobra.ExactArgs(1), Run: func(_ *cobra.Command, args []string) {
		fmt.Println("restoring", args[0], "to", *dir)
	}}
	restore.Flags().String("name", "", "")
	cobra.CheckErr(restore.MarkFlagRequired("name"))
	root.AddCommand(restore)
	return root
}
