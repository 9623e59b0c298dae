package cli_test

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/tools/cli"
)

func init() {
	// enrol NAME TICKET starts an agent, and waits for nothing.
	scriptCommands["enrol"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ctx, cancel := context.WithCancel(context.Background())
		config := agent.Config{StateDir: ts.MkAbs(args[0]), Name: args[0], Ticket: args[1]}
		ended := make(chan error, 1)
		go func() { ended <- agent.Run(ctx, config) }()
		ts.Defer(func() {
			cancel()
			stageOf(ts).t.Logf("agent %s ended with error %v", config.Name, <-ended)
		})
	}
	// private FILE checks that only its owner can read it.
	scriptCommands["private"] = func(ts *testscript.TestScript, _ bool, args []string) {
		info, err := os.Stat(ts.MkAbs(args[0]))
		ts.Check(err)
		if mode := info.Mode().Perm(); mode != 0o600 {
			ts.Fatalf("%s has mode %o", args[0], mode)
		}
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example of itself", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(cli.Commands())
}
