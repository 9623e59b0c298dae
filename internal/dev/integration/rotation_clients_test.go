package integration

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/receipt"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAMachineThatMissedAForcedFinishComesBackWithATicket(t *testing.T) {
	t.Parallel()
	ctx, config := limit(t), quickConfig(t, "m")
	server, adminConfig := found(t, config)
	admin, file := dialFile(t, adminConfig)
	tickets := []string{ticket(t, admin)}
	off := newTestAgent(t, "off", tickets[0]).start(t)
	awaitHealthy(t, admin, "off")
	off.stop()
	before, oldBackup := get(t, admin, "off"), takeBackup(t, admin)

	// It misses two rotations.
	startRotation(t, admin)
	becomes(t, "it is down", v1.Health_HEALTH_HEARTBEAT_TIMEOUT, func() v1.Health { return get(t, admin, "off").Health })
	equal(t, v1.CARotation_REASON_NOT_CONNECTED, awaitStep(t, admin, moveClients, "off").PendingNodes[0].Reason)
	tickets = append(tickets, ticket(t, admin))
	finishRotation(t, admin, false).refused(t, fault.WrongState, "have not moved to the new CA: off.")
	revoked := finishRotation(t, admin, true).ok(t).Rotation.OldTickets
	equal(t, []string{is(identity.ParseTicket(tickets[0])).ok(t).ID()}, revoked)
	newcomer := dial(t, withKey(is(client.LoadConfig(file)).ok(t), identity.NewKey())).Curator()
	is(newcomer.Register(ctx, &v1.RegisterRequest{Name: "late", Ticket: tickets[0]})).refused(t, fault.BadTicket, "ask for a new one")
	becomes(t, "only the new CA's ticket is left", 1, func() int {
		return len(is(collect(admin.Management().ListTickets(ctx, &v1.ListTicketsRequest{}))).ok(t)[0].Tickets)
	})
	rotate(t, admin, "off")
	off.start(t).says(t, missedRotation)

	foreign := identity.NewSuccessorTicket(identity.NewKey().Fingerprint(), []string{config.Listen}, identity.NewKey().Fingerprint(), identity.Fingerprint{})
	off.config.Ticket = foreign.Encode()
	off.start(t).says(t, "ticket, which is for another cluster")
	off.config.Ticket = ticket(t, admin)
	off.start(t).says(t, connected)
	after := get(t, admin, "off")
	equal(t, []any{before.Id, before.KeyFingerprint}, []any{after.Id, after.KeyFingerprint})

	// No stale ticket takes it back, not even one for a CA that it has never trusted.
	for _, stale := range tickets {
		off.config.Ticket = stale
		off.start(t).says(t, "a CA that the cluster has left")
		off.says(t, connected)
		equal(t, rotationOf(t, admin).Ca, off.trusted(t))
	}

	// A cluster from before the rotations looks like a thief's, until it has a CA that is new to the machine.
	must(t, server.Stop())
	config.DataDir = t.TempDir()
	is(curator.Restore(ctx, config, bytes.NewReader(oldBackup))).ok(t)
	start(t, config)
	admin, _ = dialFile(t, adminConfig)
	off.config.Ticket = ticket(t, admin)
	off.start(t).says(t, missedRotation)
	rotate(t, admin, "off")
	off.config.Ticket = ticket(t, admin)
	off.start(t).says(t, connected)
}

func TestAnAbortBringsBackEvenThoseThatAreOff(t *testing.T) {
	t.Parallel()
	ctx := limit(t)
	_, adminConfig := found(t, quickConfig(t, "m"))
	admin, file := dialFile(t, adminConfig)
	m, old := admin.Management(), rotationOf(t, admin).Ca
	is(m.AbortCARotation(ctx, &v1.AbortCARotationRequest{})).refused(t, fault.WrongState, "no rotation")
	on, off, longOff := newTestAgent(t, "on", ticket(t, admin)), newTestAgent(t, "off", ticket(t, admin)), newTestAgent(t, "long-off", ticket(t, admin))
	for _, machine := range []*testAgent{on, off, longOff} {
		awaitHealthy(t, admin, machine.start(t).config.Name)
	}
	version := get(t, admin, "on").Version

	startRotation(t, admin)
	is(m.StartCARotation(ctx, &v1.StartCARotationRequest{})).refused(t, fault.WrongState, "under way")
	equal(t, awaitStep(t, admin, moveClients).NextCa, on.trusted(t))
	equal(t, version, get(t, admin, "on").Version)
	during := ticket(t, admin)
	off.stop()
	longOff.stop()
	is(m.AbortCARotation(ctx, &v1.AbortCARotationRequest{})).ok(t)

	late := newTestAgent(t, "late", during).start(t)
	awaitHealthy(t, admin, "late")
	for _, machine := range []*testAgent{on, off.start(t), late} {
		becomes(t, machine.config.Name+" moves back", old, func() []byte { return machine.trusted(t) })
	}
	becomes(t, "the config file moves back", adminConfig, func() client.Config {
		rotationOf(t, admin)
		return is(client.LoadConfig(file)).ok(t)
	})

	// Its earlier move does not count for the next rotation.
	startRotation(t, admin)
	awaitStep(t, admin, moveClients, "long-off")
	longOff.start(t)
	next := awaitStep(t, admin, moveClients).NextCa
	finishRotation(t, admin, false).ok(t)
	equal(t, next, longOff.trusted(t))
	becomes(t, "the moves are deleted", false, func() bool { return bytes.Contains(takeBackup(t, admin), []byte("data/moves/")) })
	equal(t, 2, bytes.Count(takeBackup(t, admin), []byte("BEGIN PRIVATE KEY"))) // of the CA and the peer CA
}

func TestOnlyWhatIsOnDiskCountsAsMoved(t *testing.T) {
	t.Parallel()
	ctx, config := limit(t), quickConfig(t, "m")
	_, adminConfig := found(t, config)
	admin, _ := dialFile(t, adminConfig)
	key := identity.NewKey()
	is(admin.Management().AddUser(ctx, &v1.AddUserRequest{Name: "kube", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: key.Public()})).ok(t)
	kubeConfig := withKey(adminConfig, key)
	kube, secret := dialFile(t, kubeConfig)
	must(t, os.Chmod(secret, 0o400))
	idle := is(client.DialFile(secret)).ok(t)
	defer idle.Close()
	cache := follow(t, kube, client.CacheOptions{})
	web := newTestAgent(t, "web", ticket(t, admin)).start(t)
	awaitHealthy(t, admin, "web")
	// A folder with something in it, where the agent's temporary file should go, fails its writes even for root.
	obstacle := filepath.Join(web.config.StateDir, ".state.json.tmp")
	must(t, os.MkdirAll(filepath.Join(obstacle, "full"), 0o700))

	startRotation(t, admin)
	becomes(t, "both say that they cannot save", true, func() bool {
		r := awaitStep(t, admin, moveClients, "web", "kube")
		return r.PendingNodes[0].Reason == v1.CARotation_REASON_CANNOT_SAVE && r.PendingUsers[0].Reason == v1.CARotation_REASON_CANNOT_SAVE
	})
	must(t, os.RemoveAll(obstacle))
	awaitStep(t, admin, moveClients, "kube")

	// A writable copy moves, and the running program takes that back until its own file is replaced.
	copied, original := dialFile(t, kubeConfig)
	is(copied.WhoAmI(ctx)).ok(t)
	must(t, copied.Close())
	is(kube.Curator().WhoAmI(ctx, &v1.WhoAmIRequest{})).ok(t)
	awaitStep(t, admin, moveClients, "kube")
	must(t, os.Chmod(original, 0o400))
	must(t, os.Rename(original, secret))
	is(kube.Curator().WhoAmI(ctx, &v1.WhoAmIRequest{})).ok(t)
	awaitStep(t, admin, moveClients)
	finishRotation(t, admin, false).ok(t)

	expect(t, admin, "after", 1, unlabelled)
	becomes(t, "the watch goes on", []string{"after-0", "m", "web"}, func() []string { return names(cache.List()) })
	// This one read the file before the rotation, and has made no call since.
	is(idle.WhoAmI(ctx)).ok(t)
}

func TestReceiptsOutlastRotations(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, quickConfig(t, "m"))
	admin, _ := dialFile(t, adminConfig)
	machines := map[string]*testAgent{}
	for _, name := range []string{"before", "during", "after"} {
		machines[name] = newTestAgent(t, name, ticket(t, admin)).start(t)
		awaitHealthy(t, admin, name)
	}
	retire := func(name string) {
		is(admin.Management().DecommissionNode(limit(t), &v1.DecommissionNodeRequest{Id: name})).ok(t)
		becomes(t, name+" is retired", "DECOMMISSIONED", func() string { return state(t, admin, name) })
	}
	retire("before")
	startRotation(t, admin)
	awaitStep(t, admin, moveClients)
	retire("during")
	finishRotation(t, admin, false).ok(t)
	rotate(t, admin)
	retire("after")

	reply := is(admin.Curator().GetCACertificate(limit(t), &v1.GetCACertificateRequest{})).ok(t)
	var cas []*x509.Certificate
	for _, text := range append(reply.FormerCertificatesPem, reply.CertificatePem) {
		cas = append(cas, is(identity.ParseCertificate([]byte(text))).ok(t))
	}
	signers := map[string]string{}
	for _, signed := range is(collect(admin.Management().ListReceipts(limit(t), &v1.ListReceiptsRequest{}))).ok(t)[0].Receipts {
		r := is(receipt.Verify(signed.File, cas)).ok(t)
		signers[r.Node.Name] = strings.TrimSpace(r.Cluster.CACertificate)
	}
	first, last := strings.TrimSpace(adminConfig.CA), strings.TrimSpace(reply.CertificatePem)
	equal(t, map[string]string{"before": first, "during": first, "after": last}, signers)
	equal(t, 3, len(cas))
}
