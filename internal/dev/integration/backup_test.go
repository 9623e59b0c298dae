package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func download(t *testing.T, c *client.Client, req *v1.BackupRequest) (file []byte, summary *v1.BackupSummary) {
	t.Helper()
	for _, part := range is(collect(c.Management().Backup(limit(t), req))).ok(t) {
		file, summary = append(file, part.Data...), part.Summary
	}
	return file, summary
}

// backedUp gives a sample a backup recipient, and one that was removed.
func (f *sampleFleet) backedUp() {
	for range 2 {
		config := &v1.ClusterConfig{BackupRecipients: []string{is(age.GenerateX25519Identity()).ok(f.t).Recipient().String()}}
		is(f.UpdateClusterConfig(f.ctx, &v1.UpdateClusterConfigRequest{Config: config, UpdateMask: mask("backup_recipients")})).ok(f.t)
	}
}

func TestADamagedEncryptedBackupIsRefusedWithNothingWritten(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, newConfig(t, "m"))
	admin, key := dial(t, adminConfig), is(age.GenerateX25519Identity()).ok(t)
	expect(t, admin, "n", 20, func(int) []*v1.Label { return numbered(100, "some-value-that-makes-it-large") })
	file, _ := download(t, admin, &v1.BackupRequest{Recipients: []string{key.Recipient().String()}})
	equal(t, false, bytes.Contains(file, []byte("PRIVATE KEY")))

	keyFile, dir := filepath.Join(t.TempDir(), "key"), t.TempDir()
	must(t, os.WriteFile(keyFile, []byte("\ufeff# saved on Windows\r\n "+key.String()+" \r\n"), 0o600))
	restore := func(file []byte) error {
		options := curator.RestoreOptions{IdentityFiles: []string{keyFile}}
		return is(curator.RestoreWith(limit(t), curator.Config{DataDir: dir + "/new", Name: "m"}, bytes.NewReader(file), options)).err
	}
	// After the header come a nonce and sealed chunks, each of which is valid by itself.
	const nonce, chunk = 16, 64<<10 + 16
	payload := bytes.Index(file, []byte("\n--- ")) + 49 + nonce
	places := []int{payload + chunk, payload + chunk + 1, len(file) - 1}
	for i := range payload + 2 {
		places = append(places, i)
	}
	for _, i := range places {
		flipped := slices.Clone(file)
		flipped[i] ^= 1
		complains(t, restore(flipped), "backup")
		complains(t, restore(file[:i]), "backup")
	}
	complains(t, restore(append(slices.Clone(file), '\n')), "damaged")
	equal(t, 0, len(is(os.ReadDir(dir)).ok(t)))
	must(t, restore(file))
}

func TestRecipientsThatAreRefused(t *testing.T) {
	t.Parallel()
	_, adminConfig := found(t, newConfig(t, "m"))
	m, key := dial(t, adminConfig).Management(), is(age.GenerateX25519Identity()).ok(t)
	public, postQuantum := key.Recipient().String(), is(age.GenerateHybridIdentity()).ok(t).Recipient().String()
	for _, c := range []struct {
		recipients []string
		says       string
	}{
		{[]string{key.String()}, "is a secret key"},
		{[]string{""}, "not an age public key"},
		{[]string{public[:30]}, "mistyped"},
		{[]string{public + "\n" + public}, "not an age public key"},
		{[]string{public, postQuantum}, "mix"},
		{slices.Repeat([]string{public}, 17), "the limit is 16"},
	} {
		result := is(collect(m.Backup(limit(t), &v1.BackupRequest{Recipients: c.recipients})))
		result.refused(t, fault.Invalid, c.says)
		equal(t, false, strings.Contains(result.err.Error(), key.String()))
	}
	is(collect(m.Backup(limit(t), &v1.BackupRequest{Encrypt: true}))).refused(t, fault.WrongState, "no backup recipients")
}

func TestTheActionBackupGivesOnlyWhatAnAdminCanRead(t *testing.T) {
	l, ctx := newLone(t, time.Minute), limit(t)
	ours, theirs := is(age.GenerateX25519Identity()).ok(t), is(age.GenerateX25519Identity()).ok(t)
	our, their := ours.Recipient().String(), theirs.Recipient().String()
	nightly := dial(t, l.addUser("nightly", v1.UserRole_USER_ROLE_VIEWER))
	try := func(req *v1.BackupRequest) result[[]*v1.BackupResponse] {
		return is(collect(nightly.Management().Backup(ctx, req)))
	}
	try(&v1.BackupRequest{}).refused(t, fault.Denied, "the action backup")
	l.setScope("nightly", &v1.Scope{Allow: []v1.UserAction{v1.UserAction_USER_ACTION_BACKUP}})
	try(&v1.BackupRequest{}).refused(t, fault.WrongState, "no backup recipients")
	try(&v1.BackupRequest{Recipients: []string{their}}).refused(t, fault.Denied, "only to the recipients")

	set := &v1.UpdateClusterConfigRequest{Config: &v1.ClusterConfig{BackupRecipients: []string{our}}, UpdateMask: mask("backup_recipients")}
	is(nightly.Management().UpdateClusterConfig(ctx, set)).refused(t, fault.Denied, "admin")
	is(l.UpdateClusterConfig(ctx, set)).ok(t)
	try(&v1.BackupRequest{Recipients: []string{our, their}}).refused(t, fault.Denied, "only to the recipients")
	for _, req := range []*v1.BackupRequest{{}, {Encrypt: true}, {Recipients: []string{our}}} {
		file, summary := download(t, nightly, req)
		equal(t, []string{our}, summary.Recipients)
		is(age.Decrypt(bytes.NewReader(file), ours)).ok(t)
		is(nightly.Management().ConfirmBackup(ctx, &v1.ConfirmBackupRequest{TakeTime: summary.TakeTime})).ok(t)
	}
	kinds, _ := eventsOf(t, l.admin, "", &v1.ListEventsRequest{Kinds: []string{"backup"}})
	equal(t, 3, len(kinds))
	equal(t, true, bytes.HasPrefix(takeBackup(t, l.admin), []byte("curator backup 1\n")))

	l.setScope("nightly", nil)
	try(&v1.BackupRequest{}).refused(t, fault.Denied, "the action backup")
}

func TestOnlyACompletedBackupCountsAndItCountsEverywhere(t *testing.T) {
	t.Parallel()
	a, b, ctx := newConfig(t, "a"), newConfig(t, "b"), limit(t)
	a.MetricsListen, b.MetricsListen = testenv.FreeAddr(t), testenv.FreeAddr(t)
	first, adminConfig := found(t, a)
	admin := dial(t, adminConfig)
	second := join(t, admin, b)
	last := func(member curator.Config) func() int64 {
		return func() int64 {
			_, metrics := fetch(t, member, "/metrics")
			_, value, _ := strings.Cut(metrics, "\ncurator_last_backup_timestamp_seconds ")
			seconds := -1.0
			_, _ = fmt.Sscan(value, &seconds)
			return int64(seconds)
		}
	}
	confirm := func(at time.Time) {
		is(admin.Management().ConfirmBackup(ctx, &v1.ConfirmBackupRequest{TakeTime: timestamppb.New(at)})).ok(t)
	}
	file, summary := download(t, admin, &v1.BackupRequest{})
	equal(t, 0, last(a)())

	yesterday := time.Now().Add(-24 * time.Hour)
	confirm(yesterday)
	confirm(yesterday.Add(-time.Hour))
	becomes(t, "a follower has it", yesterday.Unix(), last(b))
	must(t, first.Stop())
	must(t, second.Stop())
	first, second = start(t, a), start(t, b)
	becomes(t, "it outlasts a restart", yesterday.Unix(), last(a))

	must(t, first.Stop())
	must(t, second.Stop())
	a.DataDir = t.TempDir()
	is(curator.Restore(ctx, a, bytes.NewReader(file))).ok(t)
	must(t, start(t, a).WaitReady(ctx))
	equal(t, summary.TakeTime.Seconds, last(a)())
	admin = dial(t, adminConfig)
	confirm(time.Now().Add(time.Hour))
	equal(t, true, last(a)() <= time.Now().Unix())
}

func TestBackupsWithTheRealCommands(t *testing.T) {
	t.Parallel()
	path := []string{filepath.Dir(testenv.Binary(t, "curatord")), filepath.Dir(testenv.Binary(t, "curatorctl")), filepath.Dir(testenv.Require(t, "age")), os.Getenv("PATH")}
	config := curatortest.New(t).ConfigFile()
	testscript.Run(t, testscript.Params{Files: []string{"testdata/backups.txtar"}, Setup: func(e *testscript.Env) error {
		e.Vars = append(e.Vars, "PATH="+strings.Join(path, ":"), "CURATOR_CONFIG="+config)
		return nil
	}})
}
