package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
	"github.com/nodecurator/nodecurator/internal/identity"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestAMoveThatAnotherProgramWroteIsDurableBeforeItCounts(t *testing.T) {
	// Neither cp, mv and ln sync, nor a client that is killed after its rename.
	t.Run("as a file", func(t *testing.T) {
		checkMoveIsDurable(t, func(from, to string) error { return os.WriteFile(to, is(os.ReadFile(from)).ok(t), 0o600) })
	})
	t.Run("as a link", func(t *testing.T) { checkMoveIsDurable(t, os.Symlink) })
}

func checkMoveIsDurable(t *testing.T, place func(from, to string) error) {
	t.Helper()
	root := t.TempDir()
	d, err := disk.Mount(root, disk.Strict)
	if err != nil {
		t.Skip(err)
	}
	defer func() { must(t, d.Unmount()) }()
	_, adminConfig := found(t, newConfig(t, "m"))
	admin, adminFile := dialFile(t, adminConfig)
	key, path := identity.NewKey(), filepath.Join(root, "config.yaml")
	is(admin.Management().AddUser(limit(t), &v1.AddUserRequest{Name: "user", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: key.Public()})).ok(t)
	config := withKey(adminConfig, key)
	must(t, config.Save(path))
	startRotation(t, admin)
	awaitStep(t, admin, moveClients, "user")

	config.NextCA = is(client.LoadConfig(adminFile)).ok(t).NextCA
	elsewhere := filepath.Join(t.TempDir(), "config.yaml")
	must(t, config.Save(elsewhere))
	must(t, place(elsewhere, path+".new"))
	must(t, os.Rename(path+".new", path))
	user := is(client.DialFile(path)).ok(t)
	is(user.WhoAmI(limit(t))).ok(t)
	must(t, user.Close())
	awaitStep(t, admin, moveClients)

	is(d.PowerCycle(func() bool { return false })).ok(t)
	equal(t, config.NextCA, is(client.LoadConfig(path)).ok(t).NextCA)
}
