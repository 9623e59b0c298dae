package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var watchAll = &v1.WatchRequest{Kind: &v1.WatchRequest_NodesInCluster_{}}

func watchNode(ref string) *v1.WatchRequest {
	return &v1.WatchRequest{Kind: &v1.WatchRequest_NodeInCluster_{NodeInCluster: &v1.WatchRequest_NodeInCluster{NodeId: ref}}}
}

// backlog reads up to the marker, and returns all of it as one event.
func backlog(t *testing.T, stream grpc.ServerStreamingClient[v1.WatchEvent]) *v1.WatchEvent {
	t.Helper()
	whole := &v1.WatchEvent{}
	for whole.Progress != v1.WatchEvent_PROGRESS_LAST_BACKLOGGED {
		event := is(stream.Recv()).ok(t)
		if size := proto.Size(event); size > 1<<20 {
			t.Fatalf("an event has %d bytes", size)
		}
		proto.Merge(whole, event)
	}
	return whole
}

func TestALargeSnapshotArrivesAndAReaderThatStopsDelaysNobody(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	const fleet = 1000
	expect(t, c.Admin(), "n", fleet, func(int) []*v1.Label { return numbered(120, strings.Repeat("v", 63)) })
	stalled := is(v1.NewCuratorServiceClient(plain(t, c.AdminConfig(), c.Members()[0].Endpoint())).Watch(ctx, watchAll)).ok(t)
	snapshot := backlog(t, stalled)
	if len(snapshot.Nodes) != fleet+1 || proto.Size(snapshot) < 8<<20 {
		t.Fatalf("%d nodes came in %d bytes", len(snapshot.Nodes), proto.Size(snapshot))
	}

	const rounds = 5
	lively := follow(t, c.Admin(), client.CacheOptions{Selector: fmt.Sprint("round=", rounds)})
	for round := 1; round <= rounds; round++ {
		is(collect(c.Admin().Management().SetLabelsBySelector(ctx, bySelector("k0", pairs("round", fmt.Sprint(round)))))).ok(t)
	}
	is(c.Admin().Management().DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "n-0"})).ok(t)
	becomes(t, "the other reader keeps up", fleet-1, func() int { return len(lively.List()) })

	latest, versions, sawRemoval := map[string]bool{}, 0, false
	for len(latest) < fleet-1 || !sawRemoval {
		event := is(stalled.Recv()).ok(t)
		sawRemoval = sawRemoval || len(event.NodeTombstones) == 1 && event.NodeTombstones[0].Name == "n-0"
		for _, n := range event.Nodes {
			versions++
			if n.Name != "n-0" && nodeview.Labels(n)["round"] == fmt.Sprint(rounds) {
				latest[n.Name] = true
			}
		}
	}
	if versions >= rounds*fleet {
		t.Errorf("all %d versions were kept for the stalled reader", versions)
	}
}

func TestAClientThatIsAwayAcrossADeleteAndACompactionEndsRight(t *testing.T) {
	t.Parallel()
	etcd, config := consensustest.ExternalServer(t), newConfig(t, "m")
	config.Etcd = externalEtcd(etcd, "/away/")
	server, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	expect(t, admin, "n", 3, unlabelled)
	cache := client.NewCache(dial(t, adminConfig), client.CacheOptions{})
	visit := func(want ...string) {
		ctx, leave := context.WithCancel(limit(t))
		done := make(chan error)
		go func() { done <- cache.Run(ctx) }()
		becomes(t, "the cache is in sync", true, cache.Synced)
		equal(t, want, names(cache.List()))
		leave()
		complains(t, <-done, "canceled")
	}
	awayFrom := func(name string) {
		is(admin.Management().DeleteNode(limit(t), &v1.DeleteNodeRequest{Id: name})).ok(t)
		label(t, admin, "m", "after", name)
		raw := consensustest.Connect(t, etcd).Client
		is(raw.Compact(limit(t), is(raw.Get(limit(t), "any")).ok(t).Header.Revision)).ok(t)
	}
	visit("m", "n-0", "n-1", "n-2")
	awayFrom("n-0")
	visit("m", "n-1", "n-2")
	awayFrom("n-1")
	must(t, server.Stop())
	start(t, config) // which forgets every tombstone
	visit("m", "n-2")
}

func TestANodeThatIsNotInServiceWatchesOnlyItself(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	early := is(c.Admin().Curator().Watch(ctx, watchNode("new"))).ok(t)
	equal(t, 0, len(backlog(t, early).Nodes))
	is(collect(c.Admin().Curator().Watch(ctx, watchNode("Never_Valid")))).refused(t, fault.Invalid, "lower-case")

	m := newMachine(t, c, "new")
	n := m.register(c.Ticket(&v1.CreateTicketRequest{}), "k", "v").ok(t).Node
	equal(t, []*v1.Node{n}, is(early.Recv()).ok(t).Nodes)
	equal(t, []*v1.Node{n}, backlog(t, is(m.Watch(ctx, watchNode(n.Id))).ok(t)).Nodes)
	is(collect(m.Watch(ctx, watchNode("curatord-1")))).refused(t, fault.Denied, "only watch itself")
}

func TestHealthIsStreamedAndStoresNothing(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithHeartbeat(100*time.Millisecond, time.Second)), limit(t)
	n := c.AddNode("n", nil)
	before := get(t, c.Admin(), "n").Version
	stream := is(c.Admin().Management().WatchHealth(ctx, &v1.WatchHealthRequest{})).ok(t)
	await := func(want v1.Health) {
		for {
			for _, h := range is(stream.Recv()).ok(t).Nodes {
				if h.NodeId == n.ID && h.Health == want {
					return
				}
			}
		}
	}
	await(v1.Health_HEALTH_HEARTBEAT_TIMEOUT)
	reply := is(c.Dial(n.Config).Curator().Heartbeat(ctx, &v1.HeartbeatRequest{})).ok(t)
	equal(t, 100*time.Millisecond, reply.Interval.AsDuration())
	await(v1.Health_HEALTH_HEALTHY)
	await(v1.Health_HEALTH_HEARTBEAT_TIMEOUT)
	equal(t, before, get(t, c.Admin(), "n").Version)
}

func TestOneCallersWatchesAreLimitedWithoutHarmToOthers(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	greedy := v1.NewCuratorServiceClient(plain(t, c.AddNode("greedy", nil).Config, c.Members()[0].Endpoint()))
	for range 2048 {
		backlog(t, is(greedy.Watch(ctx, watchNode("greedy"))).ok(t))
	}
	is(collect(greedy.Watch(ctx, watchAll))).refused(t, fault.Overloaded, "2048 watches")
	is(greedy.Heartbeat(ctx, &v1.HeartbeatRequest{})).ok(t)
	backlog(t, is(c.Admin().Curator().Watch(ctx, watchAll)).ok(t))
}
