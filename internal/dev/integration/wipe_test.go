package integration

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// lone is a cluster of one member that can be taken back in time.
type lone struct {
	v1.ManagementServiceClient
	t           *testing.T
	config      curator.Config
	server      *curator.Server
	adminConfig client.Config
	admin       *client.Client
}

func newLone(t *testing.T, heartbeatTimeout time.Duration) *lone {
	t.Parallel()
	l := &lone{t: t, config: newConfig(t, "m")}
	l.config.HeartbeatInterval, l.config.HeartbeatTimeout = 100*time.Millisecond, heartbeatTimeout
	l.config.HostRoot = testenv.HostRoot(t, "MEMBER")
	l.server, l.adminConfig = found(t, l.config)
	l.connect()
	return l
}

func (l *lone) connect() {
	l.admin = dial(l.t, l.adminConfig)
	l.ManagementServiceClient = l.admin.Management()
}

// restart stops the member, and starts it on the folder that meanwhile returns.
func (l *lone) restart(meanwhile func(dataDir string) string) {
	must(l.t, l.server.Stop())
	l.config.DataDir = meanwhile(l.config.DataDir)
	l.server = start(l.t, l.config)
	must(l.t, l.server.WaitReady(limit(l.t)))
	l.connect()
}

func (l *lone) restore(backup []byte) (result curator.Restored) {
	l.restart(func(string) string {
		config := l.config
		config.DataDir = l.t.TempDir()
		result = is(curator.Restore(limit(l.t), config, bytes.NewReader(backup))).ok(l.t)
		return config.DataDir
	})
	return result
}

// enrol returns the client of a node in service that has no agent.
func (l *lone) enrol(name string, roles ...v1.Role) v1.CuratorServiceClient {
	c := dial(l.t, withKey(l.adminConfig, identity.NewKey())).Curator()
	is(c.Register(limit(l.t), &v1.RegisterRequest{Name: name, Ticket: ticket(l.t, l.admin, roles...)})).ok(l.t)
	is(c.Commit(limit(l.t), &v1.CommitRequest{})).ok(l.t)
	return c
}

// machine returns the config of an agent that counts its clean-ups.
func (l *lone) machine(name, ticket string, wipes *atomic.Int32) agent.Config {
	return agent.Config{
		Name: name, Ticket: ticket, StateDir: l.t.TempDir(), HostRoot: testenv.HostRoot(l.t, rand.Text()),
		Decommission: func(context.Context, *v1.Node) error { wipes.Add(1); return nil },
	}
}

func TestARestoreSuspendsTicketsThatMayBeSpent(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	create := func(req *v1.CreateTicketRequest) *v1.CreateTicketResponse { return is(l.CreateTicket(ctx, req)).ok(t) }
	open, limited, member := create(&v1.CreateTicketRequest{}), create(&v1.CreateTicketRequest{MaxUses: 1}), create(&v1.CreateTicketRequest{Roles: []v1.Role{memberRole}})
	register := func(name string, ticket *v1.CreateTicketResponse, member *v1.RegisterRequest_Member) result[*v1.RegisterResponse] {
		return is(dial(t, withKey(l.adminConfig, identity.NewKey())).Curator().Register(ctx, &v1.RegisterRequest{Name: name, Ticket: ticket.Ticket, Member: member}))
	}
	operator, key := l.adminConfig, identity.NewKey()
	added := is(l.AddUser(ctx, &v1.AddUserRequest{Name: "oncall", Role: v1.UserRole_USER_ROLE_OPERATOR, PublicKey: key.Public()})).ok(t)
	operator.Certificate, operator.Key = added.CertificatePem, string(key.PEM())

	equal(t, 2, len(l.restore(takeBackup(t, l.admin)).SuspendedTickets))
	equal(t, 2, len(l.restore(takeBackup(t, l.admin)).SuspendedTickets))
	register("a", open, nil).ok(t)
	register("b", limited, nil).refused(t, fault.BadTicket, "suspended")
	register("c", member, idleMember(t)).refused(t, fault.BadTicket, "suspended")

	oncall := dial(t, operator).Management()
	is(oncall.ResumeTicket(ctx, &v1.ResumeTicketRequest{Id: member.Info.Id})).refused(t, fault.Denied, "admin")
	equal(t, false, is(oncall.ResumeTicket(ctx, &v1.ResumeTicketRequest{Id: limited.Info.Id})).ok(t).Info.Suspended)
	register("b", limited, nil).ok(t)
	register("d", limited, nil).refused(t, fault.BadTicket, "used up")
}

func TestANewLeaderListensBeforeItApprovesWhatCannotBeUndone(t *testing.T) {
	l, ctx := newLone(t, time.Hour), limit(t)
	const run = 1<<32 | 1
	requested, forced, rotating := l.enrol("requested"), l.enrol("forced"), l.enrol("rotating")
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "requested"})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "forced", Force: true})).ok(t)
	l.restart(func(dir string) string { return dir })

	is(requested.BeginDecommission(ctx, &v1.BeginDecommissionRequest{RunId: run})).refused(t, fault.WrongState, "still listening")
	is(forced.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.WrongState, "still listening")
	is(rotating.RotateKey(ctx, &v1.RotateKeyRequest{PublicKey: identity.NewKey().Public(), RunId: run})).refused(t, fault.WrongState, "still listening")
}

func TestAForcedDecommissionCanBeStoppedUntilItBegins(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	mesh := func(key byte) *v1.NodeClusterNetworking {
		return &v1.NodeClusterNetworking{
			WireguardPubkey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{key}, 32)), Prefixes: []*v1.NodeClusterNetworking_Prefix{{Cidr: "10.192.3.0/24"}},
		}
	}
	force := func() { is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web", Force: true})).ok(t) }
	cancel := func() result[*v1.CancelDecommissionResponse] {
		return is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "web"}))
	}
	hold := func() result[*v1.HoldNodeResponse] {
		return is(l.HoldNode(ctx, &v1.HoldNodeRequest{Id: "web", Hold: &v1.Hold{Name: "wait"}}))
	}
	web := l.enrol("web", workerRole)
	is(web.UpdateClusternet(ctx, &v1.UpdateClusternetRequest{Clusternet: mesh(1)})).ok(t)
	before := get(t, l.admin, "web")

	force()
	after := cancel().ok(t).Node
	after.Version, after.Health = before.Version, before.Health
	equal(t, before, after)

	// Another node has taken the prefix meanwhile, which must not keep the machine from being saved.
	force()
	is(l.enrol("db").UpdateClusternet(ctx, &v1.UpdateClusternetRequest{Clusternet: mesh(2)})).ok(t)
	after = cancel().ok(t).Node
	equal(t, []string{"kubernetes-worker"}, nodeview.RoleNames(after))
	equal(t, nil, after.Clusternet)

	force()
	hold().ok(t)
	is(web.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.Held, "wait")
	is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "web"})).refused(t, fault.Held, "wait")
	is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "web", Hold: "wait"})).ok(t)
	becomes(t, "the agent begins", true, func() bool { return is(web.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).err == nil })
	cancel().refused(t, fault.WrongState, "too late")
	hold().refused(t, fault.WrongState, "")
}

func TestAHeldRecordSurvivesDeleteAndReject(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	pending := is(l.CreateTicket(ctx, &v1.CreateTicketRequest{})).ok(t).Ticket
	is(dial(t, withKey(l.adminConfig, identity.NewKey())).Curator().Register(ctx, &v1.RegisterRequest{Name: "web", Ticket: pending})).ok(t)
	is(l.HoldNode(ctx, &v1.HoldNodeRequest{Id: "web", Hold: &v1.Hold{Name: "kubernetes"}})).ok(t)
	is(l.RejectNode(ctx, &v1.RejectNodeRequest{Id: "web"})).ok(t)
	equal(t, "EXPECTED", state(t, l.admin, "web"))
	is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "web"})).refused(t, fault.Held, "kubernetes")
	is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "web", Force: true})).ok(t)
}

func TestANodeSaysWhichMembersRunOnItsMachine(t *testing.T) {
	l := newLone(t, time.Second)
	bootOnly := t.TempDir()
	must(t, os.CopyFS(bootOnly+"/proc", os.DirFS(l.config.HostRoot+"/proc")))
	for name, c := range map[string]struct {
		hostRoot string
		want     []string
	}{
		"same-boot": {bootOnly, []string{"m"}}, "same-hardware": {testenv.HostRoot(t, "MEMBER"), []string{"m"}}, "elsewhere": {testenv.HostRoot(t, "OTHER"), nil},
	} {
		keepRunning(t, agent.Config{Name: name, Ticket: ticket(t, l.admin), StateDir: t.TempDir(), HostRoot: c.hostRoot})
		awaitHealthy(t, l.admin, name)
		equal(t, c.want, is(l.GetNode(limit(t), &v1.GetNodeRequest{Id: name, WithHostedMembers: true})).ok(t).Node.HostedMembers)
	}
	listed := is(l.admin.ListNodes(limit(t), &v1.ListNodesRequest{Filter: `"m" in node.hosted_members`, WithHostedMembers: true})).ok(t)
	equal(t, []string{"same-boot", "same-hardware"}, names(listed))
	equal(t, []string{"m"}, listed[1].HostedMembers)
}
