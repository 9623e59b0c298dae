package integration

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/ecdh"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/store"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// sample is a folder that one release wrote; see testdata/README.md. Every address and path in it belonged to another
// machine, so each is replaced before use.
type sample string

// sampleMember is the name of its one member.
const sampleMember = "keeper"

func (s sample) path(name ...string) string { return filepath.Join(string(s), filepath.Join(name...)) }

func (s sample) read(t *testing.T, name ...string) []byte {
	t.Helper()
	return is(os.ReadFile(s.path(name...))).ok(t)
}

func (s sample) dial(t *testing.T, endpoint, config string) *client.Client {
	t.Helper()
	return dial(t, is(client.LoadConfig(s.path("configs", config+".yaml"))).ok(t), client.WithEndpoints(endpoint))
}

func TestEverySampleOpensWhole(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(fmt.Sprint("testdata/format-", store.Format)); err != nil {
		t.Errorf("the current format has no sample; see testdata/README.md: %v", err)
	}
	for _, dir := range is(filepath.Glob("testdata/format-*")).ok(t) {
		s := sample(dir)
		t.Run(filepath.Base(dir)+"/backup", func(t *testing.T) { t.Parallel(); s.checkBackup(t) })
		t.Run(filepath.Base(dir)+"/folder", func(t *testing.T) { t.Parallel(); s.checkFolder(t) })
	}
}

// sampleConfig sets all four addresses, or a data folder would supply those that it remembers.
func sampleConfig(t *testing.T) curator.Config {
	config := newConfig(t, sampleMember)
	config.Advertise, config.PeerAdvertise = config.Listen, config.PeerListen
	return config
}

func (s sample) checkBackup(t *testing.T) {
	config := sampleConfig(t)
	is(curator.Restore(limit(t), config, bytes.NewReader(s.read(t, "fleet.backup")))).ok(t)
	s.check(t, config, true)
}

func (s sample) checkFolder(t *testing.T) { s.check(t, s.unpackFolder(t), false) }

func (s sample) unpackFolder(t *testing.T) curator.Config {
	config, archive := sampleConfig(t), s.read(t, "member.zip")
	must(t, os.CopyFS(config.DataDir, is(zip.NewReader(bytes.NewReader(archive), int64(len(archive)))).ok(t)))
	return config
}

func (s sample) check(t *testing.T, config curator.Config, restored bool) {
	must(t, start(t, config).WaitReady(limit(t)))
	admin := s.dial(t, config.Listen, "admin")
	s.checkRecords(t, admin, restored)
	checkBudgets(t, admin)
	s.checkSecrets(t, admin, config.Listen, restored)
	s.checkAgents(t, admin, config.Listen)
}

// records is all that the API shows of a cluster, without what depends on the moment of asking.
type records struct {
	Cluster  *v1.GetClusterInfoResponse
	Nodes    *v1.ListNodesResponse
	Tickets  *v1.ListTicketsResponse
	Users    *v1.ListUsersResponse
	History  *v1.ListHistoryResponse
	Receipts *v1.ListReceiptsResponse
}

func newRecords() records {
	return records{&v1.GetClusterInfoResponse{}, &v1.ListNodesResponse{}, &v1.ListTicketsResponse{}, &v1.ListUsersResponse{}, &v1.ListHistoryResponse{}, &v1.ListReceiptsResponse{}}
}

func (r records) files() map[string]proto.Message {
	return map[string]proto.Message{
		"cluster.json": r.Cluster, "nodes.json": r.Nodes, "tickets.json": r.Tickets, "users.json": r.Users, "history.json": r.History, "receipts.json": r.Receipts,
	}
}

func readRecords(t *testing.T, admin *client.Client) records {
	r, m, ctx := newRecords(), admin.Management(), limit(t)
	r.Cluster = is(m.GetClusterInfo(ctx, &v1.GetClusterInfoRequest{})).ok(t)
	r.Cluster.Members = nil
	r.Users = is(m.ListUsers(ctx, &v1.ListUsersRequest{})).ok(t)
	r.Nodes.Nodes = is(admin.ListNodes(ctx, &v1.ListNodesRequest{WithFacts: true})).ok(t)
	for _, n := range r.Nodes.Nodes {
		n.Health, n.HeartbeatAge, n.LastSeen, n.DownSince, n.HealthRemembered = 0, nil, nil, nil, false
	}
	for _, part := range is(collect(m.ListTickets(ctx, &v1.ListTicketsRequest{}))).ok(t) {
		proto.Merge(r.Tickets, part)
	}
	for _, part := range is(collect(m.ListHistory(ctx, &v1.ListHistoryRequest{}))).ok(t) {
		proto.Merge(r.History, part)
	}
	for _, part := range is(collect(m.ListReceipts(ctx, &v1.ListReceiptsRequest{WithSuperseded: true}))).ok(t) {
		proto.Merge(r.Receipts, part)
	}
	return r
}

// addDerived adds what today's API says of any data, and the release that wrote a sample may not have said.
func (r records) addDerived() {
	r.Cluster.FeatureLevel, r.Cluster.SupportedFeatureLevel = max(r.Cluster.FeatureLevel, 1), store.Format
	for _, n := range r.Nodes.Nodes {
		if slices.Contains([]string{"failing", "hookless", "forced-confirmed", "wiped"}, n.Name) {
			n.Decommission.Begun = true
		}
		if d := n.Decommission; d != nil && d.Outcome == v1.Outcome_OUTCOME_UNSPECIFIED {
			d.Outcome = map[v1.Cleanup]v1.Outcome{
				v1.Cleanup_CLEANUP_DONE: v1.Outcome_OUTCOME_HOOK_ONLY, v1.Cleanup_CLEANUP_NO_HOOK: v1.Outcome_OUTCOME_NOTHING_RUN,
				v1.Cleanup_CLEANUP_UNCONFIRMED: v1.Outcome_OUTCOME_UNCONFIRMED,
			}[d.Cleanup]
		}
	}
	outcomes := map[string]v1.Cleanup{"done": v1.Cleanup_CLEANUP_DONE, "no-hook": v1.Cleanup_CLEANUP_NO_HOOK, "unconfirmed": v1.Cleanup_CLEANUP_UNCONFIRMED}
	for _, entry := range r.History.Entries {
		for _, change := range entry.Changes {
			if change.Kind == "cleanup" && entry.Cleanup == v1.Cleanup_CLEANUP_UNSPECIFIED {
				entry.Cleanup = outcomes[change.NewValue]
			}
		}
	}
}

func (s sample) checkRecords(t *testing.T, admin *client.Client, restored bool) {
	want, got := newRecords(), readRecords(t, admin)
	for name, message := range want.files() {
		if _, err := os.Stat(s.path("want", name)); err != nil && name == "receipts.json" {
			want.Receipts = got.Receipts // the sample is older than receipts, so any are late ones
			continue
		}
		must(t, protojson.Unmarshal(s.read(t, "want", name), message))
	}
	want.addDerived()
	equal(t, names(want.Nodes.Nodes), names(got.Nodes.Nodes))
	for i, n := range got.Nodes.Nodes {
		was := want.Nodes.Nodes[i]
		if restored {
			was.Version = max(was.Version+1, n.Version) // it must have grown
			was.RestoredVersion = max(was.RestoredVersion+1, n.RestoredVersion)
		}
		if n.Name == sampleMember { // it reports itself at each start
			was.Status, was.Hardware, was.Version = n.Status, n.Hardware, max(was.Version, n.Version)
		}
		if !restored {
			continue
		}
		if n.Name == sampleMember {
			was.KeyFingerprint = n.KeyFingerprint
		}
		if slices.Contains([]string{"held", "failing", "erasing", "forced", "overridden", "waiting", "draining", "rebooting"}, n.Name) { // their requests are yet to be carried out
			held := len(n.Holds)
			n.Holds = slices.DeleteFunc(n.Holds, func(h *v1.Hold) bool { return h.Name == "restored" })
			equal(t, held-1, len(n.Holds))
			if was.Decommission != nil {
				was.Decommission.RequestVersion = n.Version
			}
		}
	}
	if restored {
		equal(t, "restored", got.History.Entries[0].Changes[0].NewValue)
		got.History.Entries = got.History.Entries[1:]
		if want.History.Entries[0].Changes[0].Kind == "backup" { // a backup is entered after it is taken
			want.History.Entries = want.History.Entries[1:]
		}
		for _, ticket := range want.Tickets.Tickets {
			ticket.Suspended = ticket.ReplacesNodeId != "" // the only one with a use left and a limit
		}
	}
	equal(t, want, got)
}

// checkSecrets uses what is stored but never shown.
func (s sample) checkSecrets(t *testing.T, admin *client.Client, endpoint string, restored bool) {
	ctx := limit(t)
	for _, name := range []string{"oncall", "ci", "forced"} {
		equal(t, name, is(s.dial(t, endpoint, name).WhoAmI(ctx)).ok(t).Name)
	}
	is(s.dial(t, endpoint, "replaced").WhoAmI(ctx)).refused(t, fault.UnknownIdentity, "")

	config := is(client.LoadConfig(s.path("configs", "admin.yaml"))).ok(t)
	register := func(ticket string) result[*v1.RegisterResponse] {
		stranger := dial(t, withKey(config, identity.NewKey()), client.WithEndpoints(endpoint))
		return is(stranger.Curator().Register(ctx, &v1.RegisterRequest{Name: "newcomer", Ticket: string(s.read(t, "tickets", ticket))}))
	}
	register("used-up").refused(t, fault.BadTicket, "")
	equal(t, map[string]string{"zone": "a"}, nodeview.Labels(register("open").ok(t).Node))
	if restored {
		register("replacement").refused(t, fault.BadTicket, "suspended")
		is(admin.Management().ResumeTicket(ctx, &v1.ResumeTicketRequest{Id: string(s.read(t, "tickets", "replacement"))})).ok(t)
	}
	equal(t, get(t, admin, "replaced").Id, register("replacement").ok(t).Node.Id)

	// One of its two roles came from its ticket.
	rejected := is(admin.Management().RejectNode(ctx, &v1.RejectNodeRequest{Id: "standby"})).ok(t).Node
	equal(t, []string{"kubernetes-controller"}, nodeview.RoleNames(rejected))

	// Of two clones, only the one that wrote the status can change it.
	clone := s.dial(t, endpoint, "cloned").Curator()
	is(clone.UpdateStatus(ctx, &v1.UpdateStatusRequest{RunId: firstRun, Status: &v1.NodeStatus{Version: "later"}})).ok(t)
	equal(t, "later", get(t, admin, "cloned").Status.Version)
}

// agentConfig returns the config of an agent on a copy of one of the sample's state folders.
func (s sample) agentConfig(t *testing.T, name, endpoint string) agent.Config {
	config := agent.Config{StateDir: t.TempDir(), HostRoot: testenv.HostRoot(t, "serial-"+name), Decommission: func(context.Context, *v1.Node) error {
		t.Errorf("%s was wiped", name)
		return nil
	}}
	must(t, os.CopyFS(config.StateDir, os.DirFS(s.path("agents", name))))
	var fields map[string]json.RawMessage
	must(t, json.Unmarshal(s.read(t, "agents", name, "state.json"), &fields))
	fields["endpoints"] = is(json.Marshal([]string{endpoint})).ok(t)
	delete(fields, "wireguard_files") // the agent would remove them
	must(t, os.WriteFile(filepath.Join(config.StateDir, "state.json"), is(json.Marshal(fields)).ok(t), 0o600))
	return config
}

func (s sample) checkAgents(t *testing.T, admin *client.Client, endpoint string) {
	ctx := limit(t)
	must(t, agent.Run(ctx, s.agentConfig(t, "wiped", endpoint)))
	must(t, ctx.Err()) // it has returned by itself

	config, before := s.agentConfig(t, "up", endpoint), get(t, admin, "up")
	hooks, runs := changedHook(t)
	config.HooksDir, config.WireGuardConfig = hooks, filepath.Join(t.TempDir(), "curator.conf")
	stop := keepRunning(t, config)
	awaitHealthy(t, admin, "up")
	testenv.Eventually(t, "the agent writes the WireGuard key that it had", func() error {
		text, err := os.ReadFile(config.WireGuardConfig)
		if err == nil {
			_, key, _ := strings.Cut(string(text), "PrivateKey = ")
			private := is(ecdh.X25519().NewPrivateKey(is(base64.StdEncoding.DecodeString(strings.Fields(key)[0])).ok(t))).ok(t)
			equal(t, before.Clusternet.WireguardPubkey, base64.StdEncoding.EncodeToString(private.PublicKey().Bytes()))
		}
		return err
	})
	equal(t, before.KeyFingerprint, get(t, admin, "up").KeyFingerprint)

	// The hook does not run again for what it has applied.
	label(t, admin, "up", "since", "opened")
	becomes(t, "the hook runs", true, func() bool { return strings.Contains(runs(), "opened") })
	must(t, stop())
	equal(t, 1, strings.Count(runs(), before.Id))
}

// changedHook returns a folder with a changed hook, and a function that returns the input of all its runs.
func changedHook(t *testing.T) (dir string, runs func() string) {
	dir = t.TempDir()
	log := filepath.Join(dir, "runs")
	must(t, os.WriteFile(log, nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "changed"), []byte("#!/bin/sh\ncat >> \"${0%/*}/runs\"\n"), 0o700))
	return dir, func() string { return string(is(os.ReadFile(log)).ok(t)) }
}

// keepRunning runs an agent until the test ends or stop is called.
func keepRunning(t *testing.T, config agent.Config) (stop func() error) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	var err error
	done := make(chan struct{})
	go func() { defer close(done); err = agent.Run(ctx, config) }()
	t.Cleanup(func() { <-done })
	return func() error { cancel(); <-done; return err }
}
