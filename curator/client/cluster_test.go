package client_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// rig is one subtest's view of the shared cluster.
type rig struct {
	*testing.T
	*curatortest.Cluster
	ctx context.Context
}

func TestWithThreeMembers(t *testing.T) {
	t.Parallel()
	cluster := curatortest.New(t, curatortest.WithMembers(3), curatortest.WithHeartbeat(200*time.Millisecond, time.Minute))
	for _, tc := range []struct {
		name string
		run  func(rig)
	}{
		{"clients spread", spread},
		{"reflection works", reflection},
		{"a cache is away across a delete", awayAcrossDelete},
		{"revoked access ends a cache", revoked},
		{"a config file outlives its member", configOutlivesMember},
		{"everything rides out the leader's stop", leaderStops},
		{"a partitioned member is left", partitioned},
	} {
		t.Run(tc.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			tc.run(rig{t, cluster, ctx})
		})
	}
}

func (r rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// on returns an admin's client that is connected to m, and knows of the others.
func (r rig) on(m *curatortest.Member) *client.Client {
	cfg := r.AdminConfig()
	cfg.Endpoints = []string{m.Endpoint()}
	c := r.Dial(cfg)
	r.memberOf(c)
	return c
}

func (r rig) memberOf(c *client.Client) string {
	r.Helper()
	var member peer.Peer
	_, err := c.Curator().WhoAmI(r.ctx, &curatorv1.WhoAmIRequest{}, grpc.Peer(&member))
	r.check(err)
	return member.Addr.String()
}

// restart returns once m serves again, so that the next subtest can lose another member.
func (r rig) restart(m *curatortest.Member) {
	m.Start()
	r.on(m)
}

func (r rig) label(c *client.Client, node, key, value string) error {
	_, err := c.Management().SetNodeLabels(r.ctx, &curatorv1.SetNodeLabelsRequest{Id: node, Upsert: []*curatorv1.Label{{Key: key, Value: value}}})
	return err
}

// run returns once the cache is synced.
func (r rig) run(ctx context.Context, cache *client.Cache) <-chan error {
	result := make(chan error, 1)
	go func() { result <- cache.Run(ctx) }()
	testenv.Eventually(r, "the cache to sync", func() error { return cache.WaitSynced(ctx) })
	return result
}

func (r rig) awaitLabel(cache *client.Cache, node, key, want string) {
	r.Helper()
	testenv.Eventually(r, "the label to reach the cache", func() error {
		if n, _ := cache.Get(node); nodeview.Labels(n)[key] != want || !cache.Synced() {
			return fmt.Errorf("synced is %v, with %v", cache.Synced(), n)
		}
		return nil
	})
}

func spread(r rig) {
	used := map[string]int{}
	for range 50 {
		c := r.Dial(r.AdminConfig())
		used[r.memberOf(c)]++
		r.check(c.Close())
	}
	if len(used) != 3 {
		r.Errorf("50 clients went to %v", used)
	}
}

func reflection(r rig) {
	stream, err := grpc_reflection_v1.NewServerReflectionClient(r.Admin()).ServerReflectionInfo(r.ctx)
	r.check(err)
	for range 2 {
		r.check(stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
		if reply, err := stream.Recv(); len(reply.GetListServicesResponse().GetService()) == 0 {
			r.Fatal(reply, err)
		}
	}
}

func awayAcrossDelete(r rig) {
	for _, name := range []string{"deleted", "moved", "renewed", "same"} {
		r.AddNode(name, map[string]string{"pool": "away"})
	}
	var news []string
	cache := client.NewCache(r.Admin(), client.CacheOptions{Selector: "pool=away", OnUpdate: func(u client.Update) {
		for _, removal := range u.Removed {
			news = append(news, fmt.Sprint("-", removal.Node.GetName(), " left=", removal.LeftSelector))
		}
		for _, n := range u.Changed {
			news = append(news, "+"+n.GetName())
		}
	}})
	sync := func() {
		news = nil
		ctx, cancel := context.WithCancel(r.ctx)
		result := r.run(ctx, cache)
		cancel()
		if err := <-result; !errors.Is(err, context.Canceled) {
			r.Fatalf("Run returned %v", err)
		}
	}
	sync()
	for _, name := range []string{"deleted", "renewed"} {
		_, err := r.Admin().Management().DeleteNode(r.ctx, &curatorv1.DeleteNodeRequest{Id: name, Force: true})
		r.check(err)
	}
	r.check(r.label(r.Admin(), "moved", "pool", "other"))
	renewed := r.AddNode("renewed", map[string]string{"pool": "away"})
	sync()
	want := []string{"+renewed", "-deleted left=false", "-moved left=true", "-renewed left=false"}
	slices.Sort(news)
	if !slices.Equal(news, want) {
		r.Errorf("got %q, want %q", news, want)
	}
	if n, _ := cache.Get("renewed"); n.GetId() != renewed.ID || len(cache.List()) != 2 {
		r.Errorf("the cache has %v", cache.List())
	}
}

func revoked(r rig) {
	viewer := r.User("ci", curatorv1.UserRole_USER_ROLE_VIEWER)
	result := r.run(r.ctx, client.NewCache(r.Dial(viewer), client.CacheOptions{}))
	_, err := r.Admin().Management().RevokeUser(r.ctx, &curatorv1.RevokeUserRequest{Name: "ci"})
	r.check(err)
	_, fresh := r.Dial(viewer).WhoAmI(r.ctx)
	for _, err := range []error{<-result, fresh} {
		if client.Reason(err) != fault.UnknownIdentity {
			r.Errorf("got %v: %v", client.Reason(err), err)
		}
	}
}

func configOutlivesMember(r rig) {
	first := r.Members()[0]
	cfg, path := r.AdminConfig(), filepath.Join(r.TempDir(), "config.yaml")
	cfg.Endpoints = []string{first.Endpoint()}
	r.check(cfg.Save(path))
	use := func() {
		c, err := client.DialFile(path)
		r.check(err)
		nodes, err := c.ListNodes(r.ctx, nil)
		r.check(errors.Join(err, c.Close()))
		if len(nodes) < 3 {
			r.Errorf("got %v, want the members at least", nodes)
		}
	}
	use()
	first.Stop()
	use()
	r.restart(first)
}

func leaderStops(r rig) {
	r.StartAgent(agent.Config{Name: "counter"})
	leader := r.Leader()
	c := r.on(leader)
	cache := client.NewCache(c, client.CacheOptions{Node: "counter"})
	r.run(r.ctx, cache)
	counter, _ := cache.Get("counter")
	var wholes, healthyIn atomic.Int64
	go func() {
		_ = c.FollowHealth(r.ctx, func(changes map[string]curatorv1.Health, whole bool) {
			if whole {
				wholes.Add(1)
			}
			if changes[counter.GetId()] == curatorv1.Health_HEALTH_HEALTHY {
				healthyIn.Store(wholes.Load())
			}
		})
	}()
	awaitHealthy := func(inStream int64) {
		testenv.Eventually(r, "the agent to be healthy", func() error {
			if healthyIn.Load() < inStream {
				return fmt.Errorf("not in stream %d", wholes.Load())
			}
			return nil
		})
	}
	awaitHealthy(1)

	stopped := make(chan struct{})
	var last string
	for i, draining := 0, 20; draining > 0; i++ {
		if i == 20 {
			go func() { leader.Stop(); close(stopped) }()
		}
		err := r.label(c, "counter", "n", strconv.Itoa(i))
		if client.Reason(err) == fault.OutcomeUnknown && r.ctx.Err() == nil {
			continue
		}
		r.check(err)
		last = strconv.Itoa(i)
		select {
		case <-stopped:
			draining--
		default:
		}
	}
	r.awaitLabel(cache, "counter", "n", last)
	awaitHealthy(2)
	r.restart(leader)
}

func partitioned(r rig) {
	r.AddNode("far", nil)
	members, leader := r.Members(), r.Leader()
	cutOff := members[(slices.Index(members, leader)+1)%len(members)]
	c := r.on(cutOff)
	cache := client.NewCache(c, client.CacheOptions{})
	r.run(r.ctx, cache)
	writer := r.on(leader)
	cutOff.Partition()
	defer cutOff.Heal()
	r.check(r.label(writer, "far", "seen", "yes"))
	r.awaitLabel(cache, "far", "seen", "yes")
	if r.memberOf(c) == cutOff.Endpoint() {
		r.Error("the client is still on the member that is cut off")
	}
}
