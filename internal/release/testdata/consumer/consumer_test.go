// Package consumer stands for someone else's module. It has only the public packages to work with.
package consumer

import (
	"context"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestConsumer(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	cluster := curatortest.New(t)
	cluster.StartAgent(agent.Config{Name: "web-1"})
	cluster.AddNode("web-2", nil)

	c, err := client.DialFile(cluster.ConfigFile())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	_, err = c.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{Id: "web-1", Upsert: []*curatorv1.Label{{Key: "rack", Value: "r4"}}})
	if err != nil {
		t.Fatal(err)
	}
	cache := client.NewCache(c, client.CacheOptions{Selector: "rack=r4"})
	go cache.Run(ctx)
	if err := cache.WaitSynced(ctx); err != nil {
		t.Fatal(err)
	}
	if nodes := cache.List(); len(nodes) != 1 || nodes[0].GetName() != "web-1" {
		t.Errorf("got %v, want only web-1", nodes)
	}
}
