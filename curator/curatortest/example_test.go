package curatortest_test

import (
	"context"
	"fmt"
	"os"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A test would call curatortest.New(t), which cleans up by itself.
func Example() {
	dir, err := os.MkdirTemp("", "curatortest")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is a temporary folder
	cluster, err := curatortest.Start(dir, curatortest.WithMembers(3))
	if err != nil {
		panic(err)
	}
	defer cluster.Close() //nolint:errcheck // as in a test's clean-up

	machine := cluster.StartAgent(agent.Config{
		Name: "web-1",
		Decommission: func(_ context.Context, n *curatorv1.Node) error {
			fmt.Println("wiping", n.GetName())
			return nil
		},
	})

	// Two members of three go on without their leader.
	cluster.Leader().Stop()
	operator := cluster.Dial(cluster.AdminConfig()).Management()
	if _, err := operator.DecommissionNode(context.Background(), &curatorv1.DecommissionNodeRequest{Id: "web-1"}); err != nil {
		panic(err)
	}
	fmt.Println("the agent ended with", machine.Wait())

	// Output:
	// wiping web-1
	// the agent ended with <nil>
}
