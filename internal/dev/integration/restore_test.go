package integration

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func takeBackup(t testing.TB, admin *client.Client) (file []byte) {
	t.Helper()
	for _, part := range is(collect(admin.Management().Backup(limit(t), &v1.BackupRequest{}))).ok(t) {
		file = append(file, part.Data...)
	}
	return file
}

// runAgent runs an agent that must never clean up, and returns where its result goes.
func runAgent(t *testing.T, admin *client.Client, name string) <-chan error {
	config := agent.Config{Name: name, StateDir: t.TempDir(), Ticket: ticket(t, admin), Decommission: func(context.Context, *v1.Node) error {
		t.Errorf("%s was wiped", name)
		return nil
	}}
	ended, done := make(chan error, 1), make(chan struct{})
	go func() { defer close(done); ended <- agent.Run(t.Context(), config) }()
	t.Cleanup(func() { <-done })
	awaitHealthy(t, admin, name)
	return ended
}

func awaitHealthy(t *testing.T, admin *client.Client, name string) {
	t.Helper()
	becomes(t, name+" is healthy", true, func() bool {
		got, _ := admin.Management().GetNode(limit(t), &v1.GetNodeRequest{Id: name})
		return got.GetNode().GetHealth() == v1.Health_HEALTH_HEALTHY && got.GetNode().GetStatus() != nil
	})
}

func TestARestoreUndoesLaterChangesAndEveryoneFromBeforeWorksOn(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t, "m"), limit(t)
	server, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	m := admin.Management()
	runAgent(t, admin, "old")
	label(t, admin, "old", "when", "before")
	// The request must wait for nothing at the moment of the backup, or the restore's own hold would prove nothing.
	leaving := dial(t, withKey(adminConfig, identity.NewKey())).Curator()
	is(leaving.Register(ctx, &v1.RegisterRequest{Name: "leaving", Ticket: ticket(t, admin)})).ok(t)
	is(leaving.Commit(ctx, &v1.CommitRequest{})).ok(t)
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "leaving"})).ok(t)
	file := takeBackup(t, admin)

	is(m.CancelDecommission(ctx, &v1.CancelDecommissionRequest{Id: "leaving"})).ok(t)
	lostVersion := label(t, admin, "old", "when", "after").Version
	late := runAgent(t, admin, "late")
	cache := follow(t, dial(t, adminConfig), client.CacheOptions{})
	cursor := backlog(t, is(admin.Curator().Watch(ctx, watchAll)).ok(t)).Cursor
	must(t, server.Stop())

	complains(t, is(curator.Restore(ctx, config, bytes.NewReader(file))).err, "empty folder")
	config.DataDir = t.TempDir()
	restored := is(curator.Restore(ctx, config, bytes.NewReader(file))).ok(t)
	equal(t, curator.Restored{ClusterName: "default", Nodes: 3, Endpoints: []string{config.Listen}, Held: []string{"leaving"}}, restored)
	start(t, config)

	equal(t, "before", nodeview.Labels(get(t, admin, "old"))["when"])
	for i := range 50 { // until the revisions have passed the cursor's
		label(t, admin, "old", "when", fmt.Sprint(i))
		is(m.SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: "old", ExpectedVersion: lostVersion})).refused(t, fault.StaleVersion, "")
	}
	equal(t, true, backlog(t, is(admin.Curator().Watch(ctx, &v1.WatchRequest{Kind: watchAll.Kind, Cursor: cursor})).ok(t)).StartOver)
	becomes(t, "the cache starts over", []string{"leaving", "m", "old"}, func() []string { return names(cache.List()) })
	is(leaving.BeginDecommission(ctx, &v1.BeginDecommissionRequest{})).refused(t, fault.Held, "restored")
	awaitHealthy(t, admin, "old")
	complains(t, <-late, agent.ErrUnknownIdentity.Error())
	join(t, admin, newConfig(t, "second"))
	allHealthy(t, admin, "m", "second")
}

func TestABackupMovesAClusterToAnExternalEtcdAndBack(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t, "m0"), limit(t)
	server, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	expect(t, admin, "n", 400, func(int) []*v1.Label { return numbered(100, "some-value-that-makes-it-large") })
	fleet := func() (all []map[string]string) {
		for _, n := range is(admin.ListNodes(ctx, &v1.ListNodesRequest{Selector: "k0"})).ok(t) {
			all = append(all, map[string]string{n.Id: n.Name}, nodeview.Labels(n))
		}
		return all
	}
	want := fmt.Sprint(fleet())

	for i, etcd := range []curator.ExternalEtcd{externalEtcd(consensustest.ExternalServer(t), "/moved/"), {}} {
		file := takeBackup(t, admin)
		must(t, server.Stop())
		former := config.Name
		config.Name, config.DataDir, config.Etcd = fmt.Sprint("m", i+1), t.TempDir(), etcd
		is(curator.Restore(ctx, config, bytes.NewReader(file))).ok(t)
		// As if it had been cut off just before its last step, and run again.
		saved := is(os.ReadFile(config.DataDir + "/member.json")).ok(t)
		must(t, os.WriteFile(config.DataDir+"/member.json", bytes.Replace(saved, []byte(`"member"`), []byte(`"restoring"`), 1), 0o600))
		complains(t, is(curator.Start(ctx, config)).err, "run curatord restore again")
		is(curator.Restore(ctx, config, bytes.NewReader(file))).ok(t)
		if etcd.Prefix != "" {
			complains(t, is(curator.Restore(ctx, curator.Config{DataDir: t.TempDir(), Etcd: etcd}, bytes.NewReader(file))).err, "already holds a cluster")
		}
		server = start(t, config)
		must(t, server.WaitReady(ctx))
		equal(t, true, want == fmt.Sprint(fleet()))
		equal(t, "DECOMMISSIONED", state(t, admin, former))
		equal(t, 1, len(is(collect(admin.Management().ListHistory(ctx, &v1.ListHistoryRequest{Id: "n-7"}))).ok(t)))
	}
}

func TestADamagedBackupIsRefusedWithNothingWritten(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, newConfig(t, "m"))
	file := takeBackup(t, dial(t, adminConfig))
	dir := t.TempDir()
	refuse := func(damaged []byte) {
		t.Helper()
		complains(t, is(curator.Restore(limit(t), curator.Config{DataDir: dir + "/new"}, bytes.NewReader(damaged))).err, "backup")
		equal(t, 0, len(is(os.ReadDir(dir)).ok(t)))
	}
	for i := range file {
		flipped := slices.Clone(file)
		flipped[i] ^= 1
		refuse(flipped)
		refuse(file[:i])
	}
	refuse(append(slices.Clone(file), '\n'))
	refuse(bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n")))
}

func TestTheLastSurvivorRecoversAlone(t *testing.T) {
	t.Parallel()
	ctx, survivor, former := limit(t), newConfig(t, "b"), newConfig(t, "c")
	a, adminConfig := found(t, newConfig(t, "a"))
	admin := dial(t, adminConfig)
	b, c := join(t, admin, survivor), join(t, admin, former)
	runAgent(t, admin, "n")
	label(t, admin, "n", "kept", "yes")
	admin = dial(t, adminConfig, client.WithEndpoints(b.Endpoint()))
	backlog(t, is(admin.Curator().Watch(ctx, watchAll)).ok(t)) // b has it now

	complains(t, is(curator.Recover(ctx, survivor)).err, "another curatord is using")
	must(t, b.Stop())
	complains(t, is(curator.Recover(ctx, survivor)).err, "still have a quorum")
	must(t, a.Stop())
	must(t, c.Stop())
	is(curator.Recover(ctx, survivor)).ok(t)
	start(t, curator.Config{DataDir: survivor.DataDir})
	start(t, former) // by mistake, which must do no harm

	allHealthy(t, admin, "b")
	equal(t, map[string]string{"kept": "yes", "new": "yes"}, nodeview.Labels(label(t, admin, "n", "new", "yes")))
	equal(t, "DECOMMISSIONED", state(t, admin, "a"))
	awaitHealthy(t, admin, "n")
	join(t, admin, newConfig(t, "d"))
	allHealthy(t, admin, "b", "d")
}

func TestAfterARestoreAMemberJoinsUnderItsOldName(t *testing.T) {
	l := newLone(t, time.Minute)
	second := join(t, l.admin, newConfig(t, "second"))
	id, backup := get(t, l.admin, "second").Id, takeBackup(t, l.admin)
	must(t, second.Stop())
	l.restore(backup)

	stranger := dial(t, withKey(l.adminConfig, identity.NewKey())).Curator()
	is(stranger.Register(limit(t), &v1.RegisterRequest{Name: "second", Ticket: ticket(t, l.admin)})).refused(t, fault.Taken, "with curatorctl node delete")
	join(t, l.admin, newConfig(t, "second"))
	allHealthy(t, l.admin, "m", "second")
	equal(t, id, get(t, l.admin, "second").Id)
}
