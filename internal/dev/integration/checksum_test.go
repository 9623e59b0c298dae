package integration

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// changeOneByte turns the label env=production into env=prodUction in a stopped member's database.
func changeOneByte(t *testing.T, config curator.Config) {
	t.Helper()
	files := is(filepath.Glob(filepath.Join(config.DataDir, "etcd", "member", "snap", "db"))).ok(t)
	equal(t, 1, len(files))
	before := is(os.ReadFile(files[0])).ok(t)
	if !bytes.Contains(before, []byte("production")) {
		t.Fatal("the label is not in the database")
	}
	must(t, os.WriteFile(files[0], bytes.ReplaceAll(before, []byte("production"), []byte("prodUction")), 0o600))
}

func TestAMemberWithADamagedRecordNeitherServesNorLeads(t *testing.T) {
	t.Parallel()
	a, b, c := newConfig(t, "a"), newConfig(t, "b"), newConfig(t, "c")
	b.MetricsListen = testenv.FreeAddr(t)
	first, config := found(t, a)
	admin := dial(t, config)
	damaged := join(t, admin, b)
	join(t, admin, c)
	expect(t, admin, "n", 1, unlabelled)
	label(t, admin, "n-0", "env", "production")
	is(dial(t, config, client.WithEndpoints(b.Listen)).WhoAmI(limit(t))).ok(t) // it has caught up
	is(admin.Curator().WhoAmI(limit(t), &v1.WhoAmIRequest{})).ok(t)            // which tells it of the others
	must(t, damaged.Stop())
	changeOneByte(t, b)

	damaged = start(t, b)
	complains(t, damaged.WaitReady(limit(t)), "database is damaged")
	comesToSay(t, "/readyz", "503 this member's database is damaged", func() string { return readyz(t, b.MetricsListen) })
	comesToSay(t, "the status", "database is damaged", func() string { return problemOf(t, admin, "b") })

	// It still votes, so the last healthy member can lead.
	must(t, first.Stop())
	settle(t, admin, "n-0", "unrelated", "write")
	equal(t, "c", clusterInfo(t, admin).Leader)
	equal(t, "production", nodeview.Labels(get(t, admin, "n-0"))["env"])

	// The way out that it names works.
	must(t, start(t, a).WaitReady(limit(t)))
	testenv.Eventually(t, "it is removed", func() error { return removeMember(t, admin, "b").err })
	complains(t, damaged.Wait(), "removed")
	join(t, admin, newConfig(t, "d"))
	allHealthy(t, admin, "a", "c", "d")
}

func TestALoneMemberWithADamagedRecordCanBeRecoveredAsItIs(t *testing.T) {
	t.Parallel()
	var log testenv.Buffer
	config := newConfig(t, "m")
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	server, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	expect(t, admin, "n", 1, unlabelled)
	label(t, admin, "n-0", "env", "production")
	must(t, server.Stop())
	changeOneByte(t, config)

	server = start(t, config)
	complains(t, server.WaitReady(limit(t)), "curatord recover")
	must(t, server.Stop())
	is(curator.Recover(limit(t), config)).ok(t)
	comesToSay(t, "the log", "they are kept as they are", log.String)
	must(t, start(t, config).WaitReady(limit(t)))
	equal(t, "prodUction", nodeview.Labels(get(t, admin, "n-0"))["env"])
}
