package cli_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/tools/cli"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func init() {
	// enrol FOLDER TICKET [NAME] starts an agent, and waits for nothing. The name is the folder's by default.
	scriptCommands["enrol"] = func(ts *testscript.TestScript, _ bool, args []string) {
		ctx, cancel := context.WithCancel(context.Background())
		config := agent.Config{StateDir: ts.MkAbs(args[0]), Name: args[0], Ticket: args[1]}
		if len(args) > 2 {
			config.Name = args[2]
		}
		ended := make(chan error, 1)
		go func() { ended <- agent.Run(ctx, config) }()
		ts.Defer(func() {
			cancel()
			stageOf(ts).t.Logf("agent %s ended with error %v", config.Name, <-ended)
		})
	}
	// addclone NAME [K=V]... adds an UP node that is flagged as cloned, and whose two agents have fallen silent.
	scriptCommands["addclone"] = func(ts *testscript.TestScript, _ bool, args []string) {
		s := stageOf(ts)
		node := s.cluster.Dial(s.cluster.AddNode(args[0], pairs(args[1:])).Config)
		testenv.Eventually(s.t, "the flag cloned", func() error {
			for _, run := range []uint64{1 << 32, 2 << 32} {
				if _, err := node.Curator().Heartbeat(s.t.Context(), &curatorv1.HeartbeatRequest{RunId: run}); err != nil {
					return err
				}
			}
			got, err := s.cluster.Admin().Management().GetNode(s.t.Context(), &curatorv1.GetNodeRequest{Id: args[0]})
			if err == nil && !got.GetNode().GetCloned() {
				return errors.New("it is not flagged")
			}
			return err
		})
	}
	// restore FILE stops the only member, and starts one at its address from that backup.
	scriptCommands["restore"] = func(ts *testscript.TestScript, _ bool, args []string) {
		s := stageOf(ts)
		old := s.cluster.Members()[0]
		old.Stop()
		config := curator.Config{DataDir: ts.MkAbs("restored"), Name: "restored", Listen: old.Endpoint(), PeerListen: testenv.FreeAddr(s.t)}
		_, err := curator.Restore(s.t.Context(), config, strings.NewReader(ts.ReadFile(args[0])))
		ts.Check(err)
		server, err := curator.Start(context.Background(), config)
		ts.Check(err)
		ts.Defer(func() { _ = server.Stop() })
		ts.Check(server.WaitReady(s.t.Context()))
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
