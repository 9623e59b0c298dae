package integration

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// firstRun is the run of the cloned agent that wrote the status.
const firstRun = 1

// lifelong is the term of all in a sample that can expire, so that no leader tidies it away.
var lifelong = durationpb.New(99 * 365 * 24 * time.Hour)

// sampleFleet fills a cluster, and saves in a sample what the cluster's callers would keep.
type sampleFleet struct {
	t      *testing.T
	ctx    context.Context
	sample sample
	admin  *client.Client
	v1.ManagementServiceClient
	config client.Config
	// open is a ticket that approves any number of workers.
	open string
}

// populate makes a record of every kind, with every field in use. Each node is named for what it shows.
func populate(t *testing.T, s sample, admin *client.Client, config client.Config) {
	f := &sampleFleet{t: t, ctx: limit(t), sample: s, admin: admin, ManagementServiceClient: admin.Management(), config: config}
	must(t, config.Save(s.path("configs", "admin.yaml")))
	is(f.FinalizeUpgrade(f.ctx, &v1.FinalizeUpgradeRequest{})).ok(t)
	f.settings()
	f.user("oncall", v1.UserRole_USER_ROLE_OPERATOR, nil)
	f.user("ci", v1.UserRole_USER_ROLE_VIEWER, lifelong)
	f.open = f.ticket("open", &v1.CreateTicketRequest{AutoApprove: true, Labels: pairs("zone", "a"), Roles: []v1.Role{workerRole}})
	f.arriving()
	f.serving()
	f.decommissioning()
	f.erased()
	f.maintained()
	f.scoped()
	f.backedUp()
	f.limited()
}

// loseANode leaves a node that is down, annotated and renamed, and a health log whose first page is trimmed.
func loseANode(t *testing.T, admin *client.Client, config client.Config) {
	ctx, m := limit(t), admin.Management()
	keepFor := func(age *durationpb.Duration) {
		is(m.UpdateClusterConfig(ctx, &v1.UpdateClusterConfigRequest{Config: &v1.ClusterConfig{HistoryMaxAge: age}, UpdateMask: mask("history_max_age")})).ok(t)
	}
	awaitLast := func(kind string) {
		becomes(t, "the last event of health", kind, func() string {
			kinds, _ := eventsOf(t, admin, "lost", &v1.ListEventsRequest{Kinds: []string{"health"}})
			return strings.Join(kinds[max(len(kinds)-1, 0):], "")
		})
	}
	lost := newClaimant(t, config, "lost")
	awaitLast("down")
	keepFor(durationpb.New(time.Nanosecond))
	awaitLast("")
	keepFor(lifelong)
	is(lost.Heartbeat(ctx, &v1.HeartbeatRequest{})).ok(t)
	awaitLast("down")
	is(m.ImportMachines(ctx, &v1.ImportMachinesRequest{Source: "lab", Machines: []*v1.ImportMachinesRequest_Machine{
		{Name: "lost", Annotations: []*v1.Annotation{{Key: "ticket", Value: "https://example.org/?id=1"}}},
	}})).ok(t)
	is(m.RenameNode(ctx, &v1.RenameNodeRequest{Id: "lost", Name: "renamed"})).ok(t)
}

func (f *sampleFleet) erased() {
	erased, erasing := newClaimant(f.t, f.config, "erased", "A"), newClaimant(f.t, f.config, "erasing", "A", "B")
	for _, c := range []*claimant{erased, erasing} {
		c.request(false)
		c.begin()
	}
	erased.claim(succeeded, erased.report("A")).ok(f.t)

	report := erasing.report("A", "C!")
	report.Erasure.Disks[1].Disk.Model, report.Erasure.Disks[1].Disk.Transport = "a newcomer", "sata"
	erasing.claim(failure, report).ok(f.t)
	erasing.attest("certificate 1", "B").ok(f.t)
	is(erasing.ReportEraseProgress(f.ctx, &v1.ReportEraseProgressRequest{Disks: []*v1.DiskProgress{{Disk: diskOf("A"), Phase: v1.DiskProgress_PHASE_DONE}}})).ok(f.t)

	attested := newClaimant(f.t, f.config, "attested", "A")
	attested.request(true)
	attested.attest("certificate 2").ok(f.t)
}

func (f *sampleFleet) settings() {
	set := func(config *v1.ClusterConfig, paths ...string) {
		is(f.UpdateClusterConfig(f.ctx, &v1.UpdateClusterConfigRequest{Config: config, UpdateMask: mask(paths...)})).ok(f.t)
	}
	// Once history has been trimmed, its first page is no longer number 0.
	set(&v1.ClusterConfig{HistoryMaxBytes: 4 << 10}, "history_max_bytes")
	for i := range 8 {
		label(f.t, f.admin, sampleMember, "step", fmt.Sprint(i))
	}
	becomes(f.t, "history is trimmed", true, func() bool { return len(readRecords(f.t, f.admin).History.Entries) < 8 })
	set(&v1.ClusterConfig{
		Networks: []string{"10.64.0.0/12", "fd00:64::/32"}, HeartbeatInterval: durationpb.New(7 * time.Second), HeartbeatTimeout: durationpb.New(time.Minute),
		HistoryMaxAge: lifelong, HistoryMaxBytes: 8 << 20,
	}, "networks", "heartbeat_interval", "heartbeat_timeout", "history_max_age", "history_max_bytes")
}

func (f *sampleFleet) user(name string, role v1.UserRole, ttl *durationpb.Duration) {
	key, config := identity.NewKey(), f.config
	added := is(f.AddUser(f.ctx, &v1.AddUserRequest{Name: name, Role: role, PublicKey: key.Public(), Ttl: ttl})).ok(f.t)
	config.Certificate, config.Key = added.CertificatePem, string(key.PEM())
	must(f.t, config.Save(f.sample.path("configs", name+".yaml")))
}

func (f *sampleFleet) ticket(name string, req *v1.CreateTicketRequest) string {
	req.Ttl = lifelong
	encoded := is(f.CreateTicket(f.ctx, req)).ok(f.t).Ticket
	f.sample.write(f.t, []byte(encoded), "tickets", name)
	return encoded
}

// register returns the client and the config of a new machine.
func (f *sampleFleet) register(req *v1.RegisterRequest) (v1.CuratorServiceClient, client.Config) {
	config := withKey(f.config, identity.NewKey())
	m := dial(f.t, config).Curator()
	is(m.Register(f.ctx, req)).ok(f.t)
	return m, config
}

func (f *sampleFleet) enrol(name string) (v1.CuratorServiceClient, client.Config) {
	m, config := f.register(&v1.RegisterRequest{Name: name, Ticket: f.open})
	is(m.Commit(f.ctx, &v1.CommitRequest{})).ok(f.t)
	return m, config
}

func (f *sampleFleet) enrolAndSave(name string) v1.CuratorServiceClient {
	m, config := f.enrol(name)
	must(f.t, config.Save(f.sample.path("configs", name+".yaml")))
	return m
}

func (f *sampleFleet) arriving() {
	var machines []*v1.ImportMachinesRequest_Machine
	for i, name := range []string{"expected", "standby", "up"} {
		machines = append(machines, &v1.ImportMachinesRequest_Machine{
			Name: name, ExternalId: fmt.Sprint("asset-", i), InstanceType: "large", Address: fmt.Sprint("192.0.2.", 10+i),
			Labels: pairs("rack", "r4"), Capacity: []*v1.Capacity{{Name: "cpu", Quantity: "8"}},
		})
	}
	is(f.ImportMachines(f.ctx, &v1.ImportMachinesRequest{Source: "sheet", Machines: machines})).ok(f.t)
	f.register(&v1.RegisterRequest{Name: "new", Ticket: f.ticket("used-up", &v1.CreateTicketRequest{MaxUses: 1})})
	f.register(&v1.RegisterRequest{Name: "standby", Ticket: f.open})
	is(f.UpdateNodeRoles(f.ctx, &v1.UpdateNodeRolesRequest{Id: "standby", Add: []v1.Role{v1.Role_ROLE_KUBERNETES_CONTROLLER}})).ok(f.t)
}

func (f *sampleFleet) serving() {
	t := f.t
	hooks, runs := changedHook(t)
	stop := keepRunning(t, agent.Config{
		Name: "up", Ticket: f.open, StateDir: f.sample.path("agents", "up"), Labels: map[string]string{"disk": "ssd"}, Address: "192.0.2.12", HooksDir: hooks,
		HostRoot:        testenv.HostRoot(t, "serial-up"),
		WireGuardConfig: filepath.Join(t.TempDir(), "curator.conf"), Prefixes: []netip.Prefix{netip.MustParsePrefix("10.64.3.0/24"), netip.MustParsePrefix("fd00:64:3::/64")},
	})
	awaitHealthy(t, f.admin, "up")
	becomes(t, "the agent joins the mesh", true, func() bool { return get(t, f.admin, "up").Clusternet != nil })
	label(t, f.admin, "up", "team", "storage")
	is(f.UpdateNode(f.ctx, &v1.UpdateNodeRequest{
		Node: &v1.Node{Name: "up", Capacity: []*v1.Capacity{{Name: "memory", Quantity: "32Gi"}}}, UpdateMask: mask("capacity.memory"),
	})).ok(t)
	is(f.PruneMachines(f.ctx, &v1.PruneMachinesRequest{Source: "sheet", Ids: []string{"up"}})).ok(t)
	becomes(t, "the agent saves that its hook has run", true, func() bool {
		return strings.Contains(runs(), "storage") && bytes.Contains(f.sample.read(t, "agents", "up", "state.json"), []byte(`"applied"`))
	})
	must(t, stop())

	// Its disk has been copied, and it has moved and seen the cluster go back in time.
	doubted, _ := f.enrol("doubted")
	board := &v1.Hardware{SystemUuid: "6f1c2a34-9d1e-4b7a-8c55-0e2f7a9b1c3d", SystemSerial: "SN-1", DeviceTreeSerial: "a3f1c2d4", MacAddresses: []string{"00:00:5e:00:53:01"}}
	is(doubted.ReportHardware(f.ctx, &v1.ReportHardwareRequest{Hardware: &v1.Hardware{SystemSerial: "SN-2"}, Remembered: board})).ok(t)
	for i, address := range []string{"192.0.2.20", "192.0.2.21"} {
		status := &v1.NodeStatus{ExternalAddress: address, CleanupHook: v1.CleanupHook_CLEANUP_HOOK_PRESENT}
		is(doubted.UpdateStatus(f.ctx, &v1.UpdateStatusRequest{Status: status, RunId: uint64(i+1) << 32, Hardware: board})).ok(t)
	}
	is(doubted.ReportRollback(f.ctx, &v1.ReportRollbackRequest{RollbackId: "r1", Sign: v1.RollbackSign_ROLLBACK_SIGN_OLDER_VERSION})).ok(t)

	f.enrol("rotating")
	is(f.RequestKeyRotation(f.ctx, &v1.RequestKeyRotationRequest{Id: "rotating"})).ok(t)
	f.enrolAndSave("replaced")
	f.sample.write(t, []byte(is(f.ReplaceNode(f.ctx, &v1.ReplaceNodeRequest{Id: "replaced", Ttl: lifelong})).ok(t).Ticket), "tickets", "replacement")

	cloned := f.enrolAndSave("cloned")
	is(cloned.UpdateStatus(f.ctx, &v1.UpdateStatusRequest{RunId: firstRun, Status: &v1.NodeStatus{ExternalAddress: "2001:db8::7", BootId: []byte("boot")}})).ok(t)
	f.flagClone("cloned", cloned)
}

// flagClone sends the heartbeats of two runs in turn.
func (f *sampleFleet) flagClone(name string, m v1.CuratorServiceClient) {
	becomes(f.t, "the clone is flagged", true, func() bool {
		for _, run := range []uint64{firstRun, firstRun + 1} {
			is(m.Heartbeat(f.ctx, &v1.HeartbeatRequest{RunId: run})).ok(f.t)
		}
		return get(f.t, f.admin, name).Cloned
	})
}

func (f *sampleFleet) decommissioning() {
	t := f.t
	request := func(name string, force bool) {
		is(f.DecommissionNode(f.ctx, &v1.DecommissionNodeRequest{Id: name, Force: force})).ok(t)
	}
	held, _ := f.enrol("held")
	is(f.HoldNode(f.ctx, &v1.HoldNodeRequest{Id: "held", Hold: &v1.Hold{Name: "storage", Reason: "2 volumes left – «rebuilding»", Owner: "ceph"}})).ok(t)
	is(f.HoldNode(f.ctx, &v1.HoldNodeRequest{Id: "held", Hold: &v1.Hold{Name: "network", Owner: "fabric"}})).ok(t)
	request("held", false)
	is(f.ReleaseNode(f.ctx, &v1.ReleaseNodeRequest{Id: "held", Hold: "network", Owner: "fabric"})).ok(t)
	f.flagClone("held", held)
	is(f.enrolAndSave("forced").UpdateClusternet(f.ctx, &v1.UpdateClusternetRequest{Clusternet: &v1.NodeClusterNetworking{
		WireguardPubkey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{7}, 32)),
	}})).ok(t)
	is(f.RequestKeyRotation(f.ctx, &v1.RequestKeyRotationRequest{Id: "forced"})).ok(t)
	request("forced", true)

	for _, end := range []struct {
		name   string
		force  bool
		report *v1.ReportCleanupRequest
	}{
		{"failing", false, &v1.ReportCleanupRequest{Result: &v1.ReportCleanupRequest_Error{Error: "exit status 1: the disk is busy"}}},
		{"hookless", false, &v1.ReportCleanupRequest{Result: &v1.ReportCleanupRequest_Success{Success: v1.Cleanup_CLEANUP_NO_HOOK}}},
		{"forced-confirmed", true, cleanupDone},
	} {
		m, _ := f.enrol(end.name)
		request(end.name, end.force)
		is(m.BeginDecommission(f.ctx, &v1.BeginDecommissionRequest{})).ok(t)
		is(m.ReportCleanup(f.ctx, end.report)).ok(t)
	}

	wiped := agent.Config{
		Name: "wiped", Ticket: f.open, StateDir: f.sample.path("agents", "wiped"), Address: "192.0.2.13", HostRoot: testenv.HostRoot(f.t, "serial-wiped"),
		Decommission: func(context.Context, *v1.Node) error { return nil },
	}
	stop := keepRunning(t, wiped)
	awaitHealthy(t, f.admin, "wiped")
	must(t, stop())
	request("wiped", false)
	must(t, agent.Run(f.ctx, wiped))

	f.enrol("deleted")
	is(f.DeleteNode(f.ctx, &v1.DeleteNodeRequest{Id: "deleted", Force: true})).ok(t)

	// It never joins etcd, whose log would make whoever opens the folder dial its address.
	former, _ := f.register(&v1.RegisterRequest{
		Name: "former-member", Member: idleMember(t), Ticket: f.ticket("member", &v1.CreateTicketRequest{AutoApprove: true, Roles: []v1.Role{memberRole}}),
	})
	is(former.Commit(f.ctx, &v1.CommitRequest{})).ok(t)
	removeMember(t, f.admin, "former-member").ok(t)
}
