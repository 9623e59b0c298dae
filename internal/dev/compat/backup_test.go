//go:build !race

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
)

func TestTheReleaseCannotEncryptAndItsBackupTakesLaterEvents(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	key, err := age.GenerateX25519Identity()
	must(t, err)
	must(t, os.Mkdir(s.path("out"), 0o700))
	s.ctlFails(today, "cluster backup out/backup --encrypt-to "+key.Recipient().String(), "too old to encrypt")
	s.ctlFails(today, "cluster backup out/backup --encrypt", "too old to encrypt")
	if left, _ := filepath.Glob(s.path("out/*")); len(left) > 0 {
		t.Errorf("it wrote %s", left)
	}

	s.startAgent(released, "web", s.ctl(released, "ticket create --auto-approve"))
	s.ctl(released, "user add leaver --role operator --out leaver.yaml")
	s.ctl(today, "cluster backup backup")
	s.stop("web")
	s.ctl(released, "user revoke leaver")
	s.ctl(released, "node replace web --yes")
	s.restartMember(today, "m1")
	must(t, os.WriteFile(s.path("events"), []byte(s.ctl(today, "events -o json")), 0o600))
	s.ctl(today, "cluster backup newer")
	s.stop("m1")

	got := run(t, s.dir, today(t, "curatord"), "restore", "--data-dir", "restored", "--name", "m1", "--events", "events", "backup")
	if !strings.Contains(got, "  user leaver: revoked\n  node web: key revoked\n") {
		t.Errorf("the restore said:\n%s", got)
	}
	// Neither the events nor a newer server's backup end the chance to roll back.
	run(t, s.dir, released(t, "curatord"), "restore", "--data-dir", "rolled-back", "--name", "m1", "newer")
	s.startMember(released, "m1", "--data-dir", "restored")
	s.ctlFails(released, "node list --config leaver.yaml", "not on record")
}
