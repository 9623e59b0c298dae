package integration

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// machine is a key that the test enrols step by step.
type machine struct {
	v1.CuratorServiceClient
	t    *testing.T
	name string
}

func newMachine(t *testing.T, c *curatortest.Cluster, name string) machine {
	return machine{c.Dial(withKey(c.AdminConfig(), identity.NewKey())).Curator(), t, name}
}

func (m machine) register(ticket string, keysAndValues ...string) result[*v1.RegisterResponse] {
	return is(m.Register(limit(m.t), &v1.RegisterRequest{Ticket: ticket, Name: m.name, Labels: pairs(keysAndValues...)}))
}

var cleanupDone = &v1.ReportCleanupRequest{Result: &v1.ReportCleanupRequest_Success{Success: v1.Cleanup_CLEANUP_DONE}}

func TestEveryTransitionFromEveryState(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m, word := c.Admin().Management(), c.Ticket(&v1.CreateTicketRequest{})
	steps := map[string]func(machine) error{
		"register": func(n machine) error { return n.register(word).err },
		"approve":  func(n machine) error { return is(m.ApproveNode(ctx, &v1.ApproveNodeRequest{Id: n.name})).err },
		"reject":   func(n machine) error { return is(m.RejectNode(ctx, &v1.RejectNodeRequest{Id: n.name})).err },
		"commit":   func(n machine) error { return is(n.Commit(ctx, &v1.CommitRequest{})).err },
		"request":  func(n machine) error { return is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: n.name})).err },
		"force": func(n machine) error {
			return is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: n.name, Force: true})).err
		},
		"dry-run": func(n machine) error {
			return is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: n.name, DryRun: true})).err
		},
		"cancel": func(n machine) error {
			return is(m.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: n.name})).err
		},
		"begin":  func(n machine) error { return is(n.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).err },
		"finish": func(n machine) error { return is(n.ReportCleanup(ctx, cleanupDone)).err },
		"delete": func(n machine) error { return is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: n.name})).err },
		"drop": func(n machine) error {
			return is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: n.name, Force: true})).err
		},
	}
	life := []string{"register", "approve", "commit", "request", "begin", "finish"}
	letters := map[string]byte{"EXPECTED": 'E', "NEW": 'N', "STANDBY": 'S', "UP": 'U', "DECOMMISSION_REQUESTED": 'R', "DECOMMISSIONING": 'G', "DECOMMISSIONED": 'D'}
	// What each step makes of E N S U R G D. A dot is a refusal, and x a deletion.
	const from = "ENSURGD"
	for step, want := range map[string]string{
		"register": "NNSURGD",
		"approve":  ".SSU...",
		"reject":   ".EE....",
		"commit":   "..UURG.",
		"request":  "...RRGD",
		"force":    "...DDDD",
		"dry-run":  "...URGD",
		"cancel":   "...UU..",
		"begin":    "....GG.",
		"finish":   ".....DD",
		"delete":   "xxx...x",
		"drop":     "xxxxxxx",
	} {
		expect(t, c.Admin(), step, len(from), unlabelled)
		got := []byte(strings.Repeat("x", len(from)))
		for i := range got {
			n := newMachine(t, c, fmt.Sprint(step, "-", i))
			for _, earlier := range life[:i] {
				must(t, steps[earlier](n))
			}
			refusal := steps[step](n)
			if after, err := m.GetNode(ctx, &v1.GetNodeRequest{Id: n.name}); err == nil {
				got[i] = letters[nodeview.StateName(after.Node.State)]
			}
			if reason := client.Reason(refusal); got[i] == from[i] && (reason == fault.WrongState || i == 0 && reason == fault.UnknownIdentity) {
				got[i] = '.'
			} else {
				must(t, refusal)
			}
		}
		equal(t, step+" "+want, step+" "+string(got))
	}
}

func TestNeitherOfTwoMachinesGetsLeaveBeforeTheCloneIsFlagged(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithHeartbeat(time.Minute, time.Hour)), limit(t)
	n := c.Dial(c.AddNode("n", nil).Config).Curator()
	is(c.Admin().Management().DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "n"})).ok(t)
	runs := []uint64{1<<32 | 1, 2<<32 | 1}
	for _, run := range runs {
		is(n.Heartbeat(ctx, &v1.HeartbeatRequest{RunId: run})).ok(t)
	}
	for _, run := range runs {
		is(n.BeginDecommission(ctx, &v1.BeginDecommissionRequest{RunId: run})).refused(t, fault.WrongState, "another machine")
	}
	equal(t, "DECOMMISSION_REQUESTED", state(t, c.Admin(), "n"))
}

func TestTickets(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	once := c.Ticket(&v1.CreateTicketRequest{MaxUses: 1, Labels: pairs("zone", "a"), Roles: []v1.Role{workerRole}})
	first, second := newMachine(t, c, "first"), newMachine(t, c, "second")

	registered := first.register(once, "zone", "b", "own", "yes").ok(t)
	equal(t, []string{"zone"}, registered.OverriddenLabels)
	equal(t, map[string]string{"zone": "a", "own": "yes"}, nodeview.Labels(registered.Node))
	equal(t, []string{"kubernetes-worker"}, nodeview.RoleNames(registered.Node))
	equal(t, registered.Node, first.register(once, "own", "changed").ok(t).Node)
	second.register(once).refused(t, fault.BadTicket, "used up")
	second.register(c.Ticket(&v1.CreateTicketRequest{Ttl: durationpb.New(time.Nanosecond)})).refused(t, fault.BadTicket, "expired")
	second.register(ticket(t, c.Admin(), memberRole)).refused(t, fault.BadTicket, "for a member")
	newMachine(t, c, "first").register(c.Ticket(nil)).refused(t, fault.Taken, "another machine")
	is(m.CreateTicket(ctx, &v1.CreateTicketRequest{MaxUses: 2, Roles: []v1.Role{memberRole}})).refused(t, fault.Invalid, "once")

	revoked := c.Ticket(nil)
	is(m.RevokeTicket(ctx, &v1.RevokeTicketRequest{Id: revoked})).ok(t)
	second.register(revoked).refused(t, fault.BadTicket, "revoked")
	listed := is(collect(m.ListTickets(ctx, &v1.ListTicketsRequest{}))).ok(t)[0].Tickets
	equal(t, []uint32{4, 1}, []uint32{uint32(len(listed)), listed[0].Uses})
	equal(t, 24*time.Hour, listed[0].ExpireTime.AsTime().Sub(listed[0].CreateTime.AsTime()))

	equal(t, nil, is(m.RejectNode(ctx, &v1.RejectNodeRequest{Id: "first"})).ok(t).Node)
	is(first.Commit(ctx, &v1.CommitRequest{})).refused(t, fault.UnknownIdentity, "rejected")

	for try := 0; client.Reason(second.register(revoked).err) != fault.EnrolmentThrottled; try++ {
		if try == 1000 {
			t.Fatal("failures are not limited")
		}
	}
	second.register(c.Ticket(nil)).ok(t)
}

func TestAReplacementTakesTheRecordOverAndShutsTheOldKeyOut(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Admin().Management()
	old := c.AddNode("db-1", map[string]string{"rack": "r1"})
	replace := func() string { return is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "db-1"})).ok(t).Ticket }

	voided, word := replace(), replace()
	is(c.Dial(old.Config).Curator().Heartbeat(ctx, &v1.HeartbeatRequest{})).refused(t, fault.UnknownIdentity, "replaced")
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "db-1"})).refused(t, fault.WrongState, "being replaced")
	successor := newMachine(t, c, "Any Name")
	successor.register(voided).refused(t, fault.BadTicket, "")
	n := successor.register(word, "ignored", "yes").ok(t).Node
	equal(t, []string{old.ID, "db-1", "UP"}, []string{n.Id, n.Name, nodeview.StateName(n.State)})
	equal(t, map[string]string{"rack": "r1"}, nodeview.Labels(n))
	newMachine(t, c, "third").register(word).refused(t, fault.BadTicket, "")

	word = replace()
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "db-1", Force: true})).ok(t)
	newMachine(t, c, "fourth").register(word).refused(t, fault.BadTicket, "")
}

func TestClusternetIsUniqueAndInsideTheNetworks(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithNetworks("10.192.0.0/11", "fd00::/16")), limit(t)
	m := c.Admin().Management()
	a, b := c.Dial(c.AddNode("a", nil).Config), c.Dial(c.AddNode("b", nil).Config)
	publish := func(as *client.Client, key byte, cidr string) result[*v1.UpdateClusternetResponse] {
		return is(as.Curator().UpdateClusternet(ctx, &v1.UpdateClusternetRequest{Clusternet: &v1.NodeClusterNetworking{
			WireguardPubkey: base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{key}, 32)), Prefixes: []*v1.NodeClusterNetworking_Prefix{{Cidr: cidr}},
		}}))
	}
	configure := func(networks ...string) result[*v1.UpdateClusterConfigResponse] {
		return is(m.UpdateClusterConfig(ctx, &v1.UpdateClusterConfigRequest{Config: &v1.ClusterConfig{Networks: networks}, UpdateMask: mask("networks")}))
	}
	publish(a, 1, "fd00:1::/48").ok(t)
	publish(a, 1, "fd00:1::/32").ok(t)
	publish(b, 1, "10.192.0.0/24").refused(t, fault.Taken, "WireGuard key")
	publish(b, 2, "fd00:1:2::/64").refused(t, fault.Taken, "overlaps one of a")
	publish(b, 2, "172.16.0.0/24").refused(t, fault.Invalid, "outside")
	configure("172.16.0.0/12").refused(t, fault.WrongState, "fd00:1::/32")
	configure("172.16.0.0/12", "fd00::/16").ok(t)
	publish(b, 2, "172.16.0.0/24").ok(t)

	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "a", Force: true})).ok(t)
	publish(a, 3, "fd00:9::/64").refused(t, fault.Denied, "DECOMMISSIONED")
	publish(b, 1, "fd00:1:2::/64").ok(t)
}

func TestHistorySaysWhoChangedWhat(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	c.AddNode("n", map[string]string{"rack": "r1"})
	oncall := c.Dial(c.User("oncall", v1.UserRole_USER_ROLE_OPERATOR))
	label(t, oncall, "n", "rack", "r2")
	is(oncall.Management().HoldNode(ctx, &v1.HoldNodeRequest{Id: "n", Hold: &v1.Hold{Name: "legal", Reason: "audit"}})).ok(t)
	is(oncall.Management().UpdateNodeRoles(ctx, &v1.UpdateNodeRolesRequest{Id: "n", Add: []v1.Role{workerRole}})).ok(t)
	is(c.Admin().Management().DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "n", Force: true})).ok(t)
	is(c.Admin().Management().RevokeUser(ctx, &v1.RevokeUserRequest{Name: "oncall"})).ok(t)

	read := func(req *v1.ListHistoryRequest) (lines []string) {
		for _, e := range is(collect(c.Admin().Management().ListHistory(ctx, req))).ok(t)[0].Entries {
			first := e.Changes[0]
			lines = append(lines, fmt.Sprintf("%s %s %s %.8s>%s", e.Actor, first.Kind, first.Key, first.OldValue, first.NewValue))
		}
		return lines
	}
	equal(t, []string{
		"user:admin state  UP>",
		"user:oncall role kubernetes-worker >true",
		"user:oncall hold legal >audit",
		"user:oncall label rack r1>r2",
		"node:n state  STANDBY>UP",
		"node:n state  >STANDBY",
	}, read(&v1.ListHistoryRequest{Id: "n"}))
	equal(t, []string{"user:admin user oncall operator>"}, read(&v1.ListHistoryRequest{Limit: 1}))
}
