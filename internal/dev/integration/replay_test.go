package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// saveEvents returns a file with all events, as curatorctl writes them.
func saveEvents(t *testing.T, c *client.Client) (path string) {
	var lines bytes.Buffer
	for _, part := range is(collect(c.Management().ListEvents(limit(t), &v1.ListEventsRequest{}))).ok(t) {
		for _, e := range part.Events {
			must(t, nodeview.NewJSONEncoder(&lines).Encode(nodeview.EventFrom(e)))
		}
	}
	path = filepath.Join(t.TempDir(), "events.jsonl")
	must(t, os.WriteFile(path, lines.Bytes(), 0o600))
	return path
}

func (l *lone) addUser(name string, role v1.UserRole) client.Config {
	key := identity.NewKey()
	is(l.AddUser(limit(l.t), &v1.AddUserRequest{Name: name, Role: role, PublicKey: key.Public()})).ok(l.t)
	return withKey(l.adminConfig, key)
}

func (l *lone) setScope(user string, scope *v1.Scope) {
	is(l.UpdateUser(limit(l.t), &v1.UpdateUserRequest{Name: user, Scope: scope, UpdateMask: mask("scope")})).ok(l.t)
}

func TestARestoreKeepsNarrowerRightsAndSoDoesASecondOne(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	l.enrol("web")
	narrowed := l.addUser("narrowed", v1.UserRole_USER_ROLE_OPERATOR)
	leaver := dial(t, l.addUser("leaver", v1.UserRole_USER_ROLE_OPERATOR))
	tickets := []string{ticket(t, dial(t, narrowed)), ticket(t, leaver)}
	file := takeBackup(t, l.admin)
	for _, name := range []string{"narrowed", "leaver"} {
		l.setScope(name, &v1.Scope{Allow: []v1.UserAction{v1.UserAction_USER_ACTION_LABEL}})
	}
	is(l.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "leaver"})).ok(t)

	// The second restore has only the history of the first.
	for round := range 2 {
		options := curator.RestoreOptions{EventFiles: []string{saveEvents(t, l.admin)}}
		l.restart(func(string) string {
			l.config.DataDir = t.TempDir()
			report := is(curator.RestoreWith(ctx, l.config, bytes.NewReader(file), options)).ok(t)
			equal(t, 4, len(report.Applied)) // two updates, a revocation and the feature level
			equal(t, round, len(report.Warnings))
			return l.config.DataDir
		})
		c := dial(t, narrowed)
		label(t, c, "web", "still", "allowed")
		is(c.Management().DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "web"})).refused(t, fault.Denied, "--allow label")
		equal(t, 2, is(l.GetClusterInfo(ctx, &v1.GetClusterInfoRequest{})).ok(t).FeatureLevel)
		for _, encoded := range tickets {
			stranger := dial(t, withKey(l.adminConfig, identity.NewKey())).Curator()
			complains(t, is(stranger.Register(ctx, &v1.RegisterRequest{Name: "x", Ticket: encoded})).err, "ticket")
		}
	}
}

func TestARestoreKeepsLaterDecisions(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	const operator = v1.UserRole_USER_ROLE_OPERATOR
	l.addUser("kept", operator)
	is(l.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "kept"})).ok(t)
	kept, left := l.addUser("kept", operator), l.addUser("left", operator)
	revoked, spent := is(l.CreateTicket(ctx, &v1.CreateTicketRequest{})).ok(t), is(l.CreateTicket(ctx, &v1.CreateTicketRequest{MaxUses: 1})).ok(t)
	shutOut := map[string]client.Config{"left": left}
	for _, name := range []string{"deleted", "replaced", "rotated", "cancelled", "forced", "rejected"} {
		shutOut[name] = withKey(l.adminConfig, identity.NewKey())
		c := dial(t, shutOut[name]).Curator()
		is(c.Register(ctx, &v1.RegisterRequest{Name: name, Ticket: ticket(t, l.admin)})).ok(t)
		if name != "rejected" {
			is(c.Commit(ctx, &v1.CommitRequest{})).ok(t)
		}
	}
	var wipes atomic.Int32
	machine, ended := l.machine("wiped", ticket(t, l.admin), &wipes), make(chan error, 1)
	go func() { ended <- agent.Run(t.Context(), machine) }()
	awaitHealthy(t, l.admin, "wiped")
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "cancelled"})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "forced", Force: true})).ok(t)
	l.setBudget(&v1.Budget{MaxWipes: atMost(9), Window: durationpb.New(time.Hour)})
	file := takeBackup(t, l.admin)

	is(l.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "left"})).ok(t)
	shutOut["left again"] = l.addUser("left", operator)
	is(l.RevokeTicket(ctx, &v1.RevokeTicketRequest{Id: revoked.Info.Id})).ok(t)
	is(dial(t, withKey(l.adminConfig, identity.NewKey())).Curator().Register(ctx, &v1.RegisterRequest{Name: "late", Ticket: spent.Ticket})).ok(t)
	is(l.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "deleted", Force: true})).ok(t)
	is(l.RejectNode(ctx, &v1.RejectNodeRequest{Id: "rejected"})).ok(t)
	is(l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "replaced"})).ok(t)
	is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "forced"})).ok(t)
	is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "cancelled"})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "cancelled"})).ok(t)
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "wiped"})).ok(t)
	must(t, <-ended)
	rotating, next := dial(t, shutOut["rotated"]).Curator(), identity.NewKey()
	becomes(t, "the key is rotated", true, func() bool {
		return is(rotating.RotateKey(ctx, &v1.RotateKeyRequest{PublicKey: next.Public(), RunId: 1})).err == nil
	})
	shutOut["rotated again"] = withKey(l.adminConfig, next)
	// The only admin's config was stolen.
	shutOut["admin"] = l.adminConfig
	l.adminConfig = is(curator.IssueAdmin(ctx, l.config.DataDir, "admin")).ok(t)
	l.connect()
	options := curator.RestoreOptions{EventFiles: []string{saveEvents(t, l.admin)}, DryRun: true}

	config := l.config
	config.DataDir = filepath.Join(t.TempDir(), "new")
	dry := is(curator.RestoreWith(ctx, config, bytes.NewReader(file), options)).ok(t)
	equal(t, 0, len(is(os.ReadDir(filepath.Dir(config.DataDir))).ok(t)))
	tickets := []string{"ticket " + revoked.Info.Id + ": revoked", "ticket " + spent.Info.Id + ": used 1 of 1"}
	slices.Sort(tickets)
	equal(t, append([]string{
		"user admin: revoked", "user left: revoked", "node cancelled: decommission cancelled", "node deleted: deleted",
		"node forced: held, since its forced decommission was cancelled", "node rejected: deleted",
		"node replaced: key revoked", "node rotated: key revoked", "node wiped: decommissioned and its key revoked, since its clean-up had finished",
	}, tickets...), dry.Applied)
	if want := []string{"admin-config", "not requested again", "only held", "replace replaced", "replace rotated", "attest wiped"}; !slices.EqualFunc(dry.Warnings, want, strings.Contains) {
		t.Errorf("got the warnings %q", dry.Warnings)
	}
	equal(t, []string{"forced"}, dry.Held)
	delete(shutOut, "cancelled")
	delete(shutOut, "forced")

	options.DryRun = false
	for _, etcd := range []curator.ExternalEtcd{{}, externalEtcd(consensustest.ExternalServer(t), "/replayed/")} {
		l.restart(func(string) string {
			l.config.DataDir, l.config.Etcd = t.TempDir(), etcd
			// As if a first run had been cut off just before its last step.
			is(curator.RestoreWith(ctx, l.config, bytes.NewReader(file), options)).ok(t)
			saved := is(os.ReadFile(l.config.DataDir + "/member.json")).ok(t)
			must(t, os.WriteFile(l.config.DataDir+"/member.json", bytes.Replace(saved, []byte(`"member"`), []byte(`"restoring"`), 1), 0o600))
			equal(t, dry, is(curator.RestoreWith(ctx, l.config, bytes.NewReader(file), options)).ok(t))
			return l.config.DataDir
		})
		for who, config := range shutOut {
			equal(t, fmt.Sprint(who, fault.UnknownIdentity), fmt.Sprint(who, fault.ReasonOf(is(dial(t, config).WhoAmI(ctx)).err)))
		}
		is(dial(t, kept).WhoAmI(ctx)).ok(t)
		l.adminConfig = is(curator.IssueAdmin(ctx, l.config.DataDir, "admin")).ok(t)
		l.connect()

		stranger := dial(t, withKey(l.adminConfig, identity.NewKey())).Curator()
		is(stranger.Register(ctx, &v1.RegisterRequest{Name: "x", Ticket: revoked.Ticket})).refused(t, fault.BadTicket, "revoked")
		is(stranger.Register(ctx, &v1.RegisterRequest{Name: "x", Ticket: spent.Ticket})).refused(t, fault.BadTicket, "used up")
		equal(t, "UP", state(t, l.admin, "cancelled"))
		equal(t, 0, len(get(t, l.admin, "cancelled").Holds))
		equal(t, "DECOMMISSIONED", state(t, l.admin, "forced"))
		equal(t, true, nodeview.Unconfirmed(get(t, l.admin, "wiped")))
		becomes(t, "the budget counts the wipes, and the one that is pending", []string{"deleted", "forced", "replaced", "wiped"}, func() (counted []string) {
			for _, user := range is(l.ListBudgets(ctx, &v1.ListBudgetsRequest{})).ok(t).Budgets[0].Wipes.Users {
				counted = append(counted, user.Name)
			}
			return slices.Sorted(slices.Values(counted))
		})
		kinds, _ := eventsOf(t, l.admin, "deleted", &v1.ListEventsRequest{Kinds: []string{"delete"}})
		equal(t, 1, len(kinds))

		// Each way out that the warnings name works.
		is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "forced"})).ok(t)
		is(l.AttestNode(ctx, &v1.AttestNodeRequest{Id: "wiped", Note: "saved receipt"})).ok(t)
		is(stranger.Register(ctx, &v1.RegisterRequest{Ticket: is(l.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "rotated"})).ok(t).Ticket})).ok(t)
	}
	equal(t, int32(1), wipes.Load())
}

func TestARestoreKeepsAForcedNodeOutAndACancelledOneWhole(t *testing.T) {
	l, ctx := newLone(t, time.Second), limit(t)
	machines := map[string]client.Config{}
	for _, name := range []string{"stolen", "mistyped", "spared"} {
		machines[name] = withKey(l.adminConfig, identity.NewKey())
		c := dial(t, machines[name]).Curator()
		is(c.Register(ctx, &v1.RegisterRequest{Name: name, Ticket: ticket(t, l.admin)})).ok(t)
		is(c.Commit(ctx, &v1.CommitRequest{})).ok(t)
	}
	is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "spared", Force: true})).ok(t)
	file := takeBackup(t, l.admin)
	for _, name := range []string{"stolen", "mistyped"} {
		is(l.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: name, Force: true})).ok(t)
	}
	for _, name := range []string{"mistyped", "spared"} {
		is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: name})).ok(t)
	}
	options := curator.RestoreOptions{EventFiles: []string{saveEvents(t, l.admin)}}
	l.restart(func(string) string {
		l.config.DataDir = t.TempDir()
		is(curator.RestoreWith(ctx, l.config, bytes.NewReader(file), options)).ok(t)
		return l.config.DataDir
	})

	t.Run("forced", func(t *testing.T) {
		equal(t, fault.UnknownIdentity, fault.ReasonOf(is(dial(t, machines["stolen"]).WhoAmI(ctx)).err))
		equal(t, "DECOMMISSIONED", state(t, l.admin, "stolen"))
	})
	t.Run("forced and cancelled", func(t *testing.T) {
		is(dial(t, machines["mistyped"]).WhoAmI(ctx)).ok(t)
		equal(t, "UP", state(t, l.admin, "mistyped"))
	})
	// An operator may release "restored" on a whole group, for the decommissions that are still wanted.
	t.Run("cancelled", func(t *testing.T) {
		is(l.ReleaseNode(ctx, &v1.ReleaseNodeRequest{Id: "spared", Hold: nodeview.RestoredHold})).ok(t)
		machine := dial(t, machines["spared"]).Curator()
		begin := func() error { return is(machine.BeginDecommission(ctx, &v1.BeginDecommissionRequest{RunId: 1})).err }
		becomes(t, "the leader no longer listens for a clone", true, func() bool { return fault.ReasonOf(begin()) != fault.WrongState })
		complains(t, begin(), "was cancelled")
		is(l.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "spared"})).ok(t)
	})
}

func TestARestoreWarnsOfLaterRotations(t *testing.T) {
	t.Parallel()
	ctx := limit(t)
	_, config := found(t, quickConfig(t, "a"))
	admin, _ := dialFile(t, config)
	warns := func(backup []byte, text string) {
		t.Helper()
		options := curator.RestoreOptions{EventFiles: []string{saveEvents(t, admin)}, DryRun: true}
		warnings := is(curator.RestoreWith(ctx, newConfig(t, "b"), bytes.NewReader(backup), options)).ok(t).Warnings
		warnings = slices.DeleteFunc(warnings, func(w string) bool { return !strings.Contains(w, "rotat") })
		if got := strings.Join(warnings, "\n"); !strings.Contains(got, text) || text == "" && got != "" {
			t.Errorf("the warnings are %q, and should be about %q", got, text)
		}
	}
	before := takeBackup(t, admin)
	startRotation(t, admin)
	awaitStep(t, admin, moveClients)
	during := takeBackup(t, admin)
	warns(before, "that moved to it will not trust this cluster")
	warns(during, "")

	finishRotation(t, admin, false).ok(t)
	after := takeBackup(t, admin)
	warns(before, "that moved to the new CA will not trust this cluster")
	warns(during, "rotate-ca finish")
	warns(after, "")

	rotate(t, admin)
	warns(during, "that moved to the new CA will not trust this cluster")
	warns(after, "that moved to the new CA will not trust this cluster")
}
