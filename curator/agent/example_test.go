package agent_test

import (
	"context"
	"log"
	"log/slog"
	"os"

	"github.com/nodecurator/nodecurator/curator/agent"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A program that embeds the agent, and cleans up in Go instead of with a hook.
func ExampleRun() {
	err := agent.Run(context.Background(), agent.Config{
		StateDir:   "/var/lib/appliance/curator",
		TicketFile: "/etc/appliance/ticket",
		Labels:     map[string]string{"model": "edge-2"},
		Logger:     slog.Default(),
		Decommission: func(context.Context, *curatorv1.Node) error {
			return os.RemoveAll("/var/lib/appliance/customer-data")
		},
	})
	if err != nil {
		log.Fatal(err)
	}
}
