package client_test

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Label a node, and follow the change in a cache.
func Example() {
	configFile, stop := startCluster("web-1", "web-2") // a real program calls client.FindConfig
	defer stop()

	c, err := client.DialFile(configFile)
	if err != nil {
		panic(err)
	}
	defer func() { _ = c.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	changed := make(chan string, 1)
	cache := client.NewCache(c, client.CacheOptions{
		Selector: "rack=r4",
		OnUpdate: func(u client.Update) {
			for _, n := range u.Changed {
				changed <- n.GetName()
			}
		},
	})
	go func() { _ = cache.Run(ctx) }()
	if err := cache.WaitSynced(ctx); err != nil {
		panic(err)
	}

	_, err = c.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{
		Id:     "web-2",
		Upsert: []*curatorv1.Label{{Key: "rack", Value: "r4"}},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(<-changed, "is in rack r4")

	_, err = c.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: "web-3"})
	fmt.Println(client.Reason(err))
	// Output:
	// web-2 is in rack r4
	// ERROR_REASON_NOT_FOUND
}

func startCluster(nodes ...string) (configFile string, stop func()) {
	dir, err := os.MkdirTemp("", "curator")
	if err != nil {
		panic(err)
	}
	cluster, err := curatortest.Start(dir)
	if err != nil {
		panic(err)
	}
	for _, name := range nodes {
		cluster.AddNode(name, nil)
	}
	return cluster.ConfigFile(), func() {
		_ = cluster.Close()
		_ = os.RemoveAll(dir)
	}
}
