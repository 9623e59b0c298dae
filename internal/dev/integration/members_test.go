package integration

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func idleMember(t *testing.T) *v1.RegisterRequest_Member {
	return &v1.RegisterRequest_Member{Endpoint: testenv.FreeAddr(t), PeerAddress: testenv.FreeAddr(t), FeatureLevel: uint32(node.SupportedLevel)}
}

func externalEtcd(etcd external.Config, prefix string) curator.ExternalEtcd {
	return curator.ExternalEtcd{Endpoints: etcd.Endpoints, CACert: etcd.CACert, Cert: etcd.Cert, Key: etcd.Key, Prefix: prefix}
}

func allHealthy(t *testing.T, admin *client.Client, names ...string) {
	t.Helper()
	want := map[string]bool{}
	for _, name := range names {
		want[name] = true
	}
	becomes(t, "the members are healthy voters", want, func() map[string]bool { return members(t, admin) })
}

func stopsAsRemoved(t *testing.T, s *curator.Server) {
	t.Helper()
	if err := s.Wait(); !errors.Is(err, curator.ErrRemoved) {
		t.Fatalf("%s ended with %v", s.Name(), err)
	}
}

func TestMembersJoinAtOnceRestartWithoutTicketsAndLeave(t *testing.T) {
	t.Parallel()
	configs := map[string]curator.Config{"a": newConfig(t, "a"), "b": newConfig(t, "b"), "c": newConfig(t, "c")}
	a, adminConfig := found(t, configs["a"])
	admin, servers := dial(t, adminConfig), map[string]*curator.Server{"a": a}

	var wg sync.WaitGroup
	joined := make([]result[*curator.Server], 2)
	for i, name := range []string{"b", "c"} {
		config := configs[name]
		config.Ticket = ticket(t, admin, memberRole)
		wg.Go(func() { joined[i] = is(curator.Start(limit(t), config)) })
	}
	wg.Wait()
	servers["b"], servers["c"] = joined[0].ok(t), joined[1].ok(t)
	allHealthy(t, admin, "a", "b", "c")
	equal(t, 1, is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).FailuresTolerated)

	for _, s := range servers {
		must(t, s.Stop())
	}
	for name := range servers {
		servers[name] = start(t, curator.Config{DataDir: configs[name].DataDir})
	}
	allHealthy(t, admin, "a", "b", "c")

	// The leader goes each time, which is the hard case, and then the last is refused.
	for len(servers) > 1 {
		leader := is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).Leader
		equal(t, v1.NodeState_NODE_STATE_DECOMMISSIONED, removeMember(t, admin, leader).ok(t).Node.State)
		if len(servers) == 3 {
			stopsAsRemoved(t, servers[leader])
			complains(t, is(curator.Start(limit(t), configs[leader])).err, "has been removed")
		}
		_ = servers[leader].Stop() // switching it off at once must not cost the last one its quorum
		delete(servers, leader)
	}
	for last := range servers {
		allHealthy(t, admin, last)
		removeMember(t, admin, last).refused(t, fault.WrongState, "last member")
		is(admin.Management().DeleteNode(limit(t), &v1.DeleteNodeRequest{Id: last, Force: true})).refused(t, fault.WrongState, "last member")
	}
}

func TestADeadMemberIsRemovedAndReplacedButAHealthyOneIsKept(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, newConfig(t, "a"))
	admin, dead := dial(t, adminConfig), newConfig(t, "c")
	join(t, admin, newConfig(t, "b"))
	must(t, join(t, admin, dead).Stop())

	removeMember(t, admin, "b").refused(t, fault.WrongState, "first bring back or remove c")
	is(admin.Management().DeleteNode(limit(t), &v1.DeleteNodeRequest{Id: "b", Force: true})).refused(t, fault.WrongState, "no quorum")
	successor := dead
	successor.Name, successor.DataDir, successor.Ticket = "d", t.TempDir(), ticket(t, admin, memberRole)
	is(curator.Start(limit(t), successor)).refused(t, fault.Taken, "role remove consensus-member c")

	removeMember(t, admin, "c").ok(t)
	stopsAsRemoved(t, start(t, dead))
	start(t, successor)
	allHealthy(t, admin, "a", "b", "d")
}

func TestAnAbandonedJoinBlocksNobodyAndAMemberCanMove(t *testing.T) {
	t.Parallel()
	first, ctx := newConfig(t, "a"), limit(t)
	a, adminConfig := found(t, first)
	admin := dial(t, adminConfig)
	quitter := dial(t, withKey(adminConfig, identity.NewKey()))
	req := &v1.RegisterRequest{Name: "quitter", Ticket: ticket(t, admin, memberRole), Member: &v1.RegisterRequest_Member{Endpoint: "192.0.2.2:7835", PeerAddress: "192.0.2.2:7834"}}
	is(quitter.Curator().Register(ctx, req)).refused(t, fault.WrongState, "only one is on loopback")
	req.Member = idleMember(t)
	is(quitter.Curator().Register(ctx, req)).ok(t)
	is(quitter.Curator().Commit(ctx, &v1.CommitRequest{})).ok(t)
	is(peerv1.NewPeerServiceClient(quitter).Join(ctx, &peerv1.JoinRequest{})).ok(t)

	join(t, admin, newConfig(t, "b"))
	join(t, admin, newConfig(t, "c"))
	allHealthy(t, admin, "a", "b", "c")
	removeMember(t, admin, "quitter").ok(t)

	must(t, a.Stop())
	heir := newConfig(t, "heir")
	heir.PeerListen = first.PeerListen
	first.Listen, first.PeerListen = testenv.FreeAddr(t), testenv.FreeAddr(t)
	_, moved := found(t, first)
	admin = dial(t, moved)
	allHealthy(t, admin, "a", "b", "c")
	equal(t, true, slices.Contains(is(admin.WhoAmI(ctx)).ok(t).Endpoints, first.Listen))

	// The address that it left is free for others, who are not taken for it.
	inheritor := join(t, admin, heir)
	removeMember(t, admin, "heir").ok(t)
	stopsAsRemoved(t, inheritor)
}

func TestAJoinWithAMistypedAddressGoesOnOnceThatIsCorrected(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, newConfig(t, "a"))
	admin, config := dial(t, adminConfig), newConfig(t, "b")
	config.Ticket, config.PeerAdvertise = ticket(t, admin, memberRole), testenv.FreeAddr(t)
	ctx, giveUp := context.WithCancel(limit(t))
	done := make(chan result[*curator.Server])
	go func() { done <- is(curator.Start(ctx, config)) }()
	becomes(t, "its etcd has started", true, func() bool { return embedded.HasData(config.DataDir + "/etcd") })
	giveUp()
	complains(t, (<-done).err, "canceled")

	config.PeerAdvertise = config.PeerListen
	start(t, config)
	allHealthy(t, admin, "a", "b")
}

func TestAFirstStartDestroysNothingThatItFinds(t *testing.T) {
	t.Parallel()
	for _, theirs := range []string{"etcd/default/member/snap/db", "admin.yaml"} {
		config := newConfig(t, "m")
		path := filepath.Join(config.DataDir, theirs)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("precious"), 0o600)))
		complains(t, is(curator.Start(limit(t), config)).err, "empty folder")
		equal(t, "precious", string(is(os.ReadFile(path)).ok(t)))
	}
}

func TestAMemberThatIsCutOffEndsItsStreamsAndCatchesUp(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithMembers(3)), limit(t)
	c.StartAgent(agent.Config{Name: "n"})
	cutOff := c.Leader()
	conn := plain(t, c.AdminConfig(), cutOff.Endpoint())
	stream := is(v1.NewCuratorServiceClient(conn).Watch(ctx, watchAll)).ok(t)
	cursor := backlog(t, stream).Cursor

	cutOff.Partition()
	is(v1.NewManagementServiceClient(conn).GetNode(ctx, &v1.GetNodeRequest{Id: "n"})).refused(t, fault.NotServing, "")
	is(collect(stream, nil)).refused(t, fault.NotServing, "quorum")
	settle(t, c.Admin(), "n", "during", "partition")

	// The cursor is good on any member, and plain clients are served by leader and follower alike.
	cutOff.Heal()
	allHealthy(t, c.Admin(), "curatord-1", "curatord-2", "curatord-3")
	for _, m := range c.Members() {
		conn := plain(t, c.AdminConfig(), m.Endpoint())
		resumed := backlog(t, is(v1.NewCuratorServiceClient(conn).Watch(ctx, &v1.WatchRequest{Kind: watchAll.Kind, Cursor: cursor})).ok(t))
		equal(t, []string{"n"}, names(resumed.Nodes))
		is(v1.NewManagementServiceClient(conn).SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "n", Upsert: pairs("via", m.Name())})).ok(t)
	}
	becomes(t, "every node is healthy", 4, func() int {
		return len(is(c.Admin().ListNodes(ctx, &v1.ListNodesRequest{Filter: `health == "HEALTHY"`})).ok(t))
	})
}

func TestTheLeaderLogsAMemberThatFallsSilent(t *testing.T) {
	t.Parallel()
	var log testenv.Buffer
	c := curatortest.New(t, curatortest.WithMembers(3), curatortest.WithHeartbeat(200*time.Millisecond, 2*time.Second),
		curatortest.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	logs := func(text string) { becomes(t, text, true, func() bool { return strings.Contains(log.String(), text) }) }
	c.Members()[2].Stop()
	logs(`cluster status" name=curatord-3`)
	c.Members()[2].Start()
	logs(`is back" name=curatord-3`)
}

func TestAfterAColdStartOnlyAFreshHeartbeatMakesANodeHealthy(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t)
	running := c.StartAgent(agent.Config{Name: "n"})
	running.Stop()
	c.Members()[0].Stop()
	c.Members()[0].Start()
	if n := get(t, c.Admin(), "n"); n.Health == v1.Health_HEALTH_HEALTHY || n.HeartbeatAge != nil {
		t.Errorf("got %v", n.Health)
	}
	running.Start()
	becomes(t, "it is healthy", v1.Health_HEALTH_HEALTHY, func() v1.Health { return get(t, c.Admin(), "n").Health })
}

func TestSeveralMembersShareAnExternalEtcd(t *testing.T) {
	t.Parallel()
	etcd, ctx := consensustest.ExternalServer(t), limit(t)
	config := func(name, prefix string) curator.Config {
		c := newConfig(t, name)
		c.Etcd = externalEtcd(etcd, prefix)
		return c
	}
	first := config("a", "/fleet")
	a, adminConfig := found(t, first)
	admin := dial(t, adminConfig)
	_, neighbour := found(t, config("other", "/fleet2"))

	second := config("b", "/fleet")
	complains(t, is(curator.Start(ctx, second)).err, "join it with --ticket")
	for complaint, wrong := range map[string]curator.Config{"another cluster": config("x", "/fleet2"), "uses an external etcd": newConfig(t, "x")} {
		wrong.Ticket = ticket(t, admin, memberRole)
		complains(t, is(curator.Start(ctx, wrong)).err, complaint)
	}
	b := join(t, admin, second)
	expect(t, admin, "n", 500, unlabelled)
	admin = dial(t, adminConfig)
	allHealthy(t, admin, "a", "b")

	must(t, a.Stop())
	complains(t, is(curator.Start(ctx, curator.Config{DataDir: first.DataDir})).err, "give --etcd-endpoints")
	settle(t, admin, "n-0", "after", "handover")
	removeMember(t, admin, "a").ok(t)
	removeMember(t, admin, b.Name()).refused(t, fault.WrongState, "last member")
	stopsAsRemoved(t, start(t, first))

	equal(t, []string{"other"}, names(is(dial(t, neighbour).ListNodes(ctx, nil)).ok(t)))
	raw := consensustest.Connect(t, etcd).Client
	equal(t, 1, len(is(raw.MemberList(ctx)).ok(t).Members))
	is(raw.Get(ctx, "any", clientv3.WithRev(1))).ok(t) // nothing was compacted
	for _, kv := range is(raw.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithKeysOnly())).ok(t).Kvs {
		if !slices.Contains([]string{"fleet", "fleet2"}, strings.Split(string(kv.Key), "/")[1]) {
			t.Errorf("the key %s lies outside both prefixes", kv.Key)
		}
	}
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		testenv.Unavailable(t, "no IPv6 loopback: "+err.Error())
	}
	must(t, probe.Close())
	config := func(name string) curator.Config {
		return curator.Config{Name: name, DataDir: t.TempDir(), Listen: "[::1]:0", PeerListen: strings.Replace(testenv.FreeAddr(t), "127.0.0.1", "[::1]", 1)}
	}
	_, adminConfig := found(t, config("a"))
	admin := dial(t, adminConfig)
	b := join(t, admin, config("b"))
	allHealthy(t, admin, "a", "b")
	n := is(v1.NewManagementServiceClient(plain(t, adminConfig, b.Endpoint())).GetNode(limit(t), &v1.GetNodeRequest{Id: "b"})).ok(t).Node
	equal(t, "::1", n.Status.ExternalAddress)
}
