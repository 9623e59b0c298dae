package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
)

// refusal starts a member that must not run, and returns what it said.
func refusal(t *testing.T, dir, cause string) string {
	t.Helper()
	p := spawn(t, "--data-dir", dir, "--lasting-exit-status", "78")
	p.says(t, cause)
	equal(t, 78, p.end(0))
	said := string(is(os.ReadFile(p.log)).ok(t))
	if strings.Contains(said, "goroutine ") {
		t.Fatal("it panicked")
	}
	return said
}

// countUp makes writes, and returns a check that the last of them is still there.
func countUp(t *testing.T, admin *client.Client, ref, key string) (kept func()) {
	t.Helper()
	const writes = 40
	for i := range writes {
		settle(t, admin, ref, key, fmt.Sprint(i+1))
	}
	return func() {
		t.Helper()
		equal(t, fmt.Sprint(writes), nodeview.Labels(get(t, admin, ref))[key])
	}
}

func TestAFollowerWithDamagedDataJoinsAgain(t *testing.T) {
	t.Parallel()
	first := newConfig(t, "a")
	_, config := found(t, first)
	admin := dial(t, config)
	join(t, admin, newConfig(t, "b"))
	dir, flags := memberFlags(t, "c")
	joinAnew := func() *process {
		p := spawn(t, append(flags, "--ticket", ticket(t, admin, memberRole))...)
		p.says(t, "serving")
		return p
	}
	follower, etcd := joinAnew(), filepath.Join(dir, "etcd")

	var revert func()
	for i, test := range []struct {
		cause  string
		damage func()
	}{
		{"the folder was reverted", func() { revert() }},
		{"the end of the log was lost", func() { consensustest.ShortenLog(t, etcd) }},
		{"it is cut short", func() { consensustest.TruncateDatabase(t, etcd) }},
	} {
		if i == 0 {
			follower.end(syscall.SIGTERM)
			revert = consensustest.Keep(t, dir)
			follower = spawn(t, "--data-dir", dir)
			follower.says(t, "serving")
		}
		kept := countUp(t, admin, "a", fmt.Sprint("round", i))
		follower.end(syscall.SIGTERM)
		test.damage()

		commands := regexp.MustCompile(`'curatorctl ([^']+)'`).FindAllStringSubmatch(refusal(t, dir, test.cause), -1)
		equal(t, 2, len(commands))
		complains(t, recoverFolder(t, dir), "join")
		for _, command := range commands {
			run(t, "", testenv.Binary(t, "curatorctl"), append(strings.Fields(command[1]), "--config", filepath.Join(first.DataDir, "admin.yaml"))...)
		}
		must(t, os.RemoveAll(dir))
		follower = joinAnew()
		allHealthy(t, admin, "a", "b", "c")
		kept()
	}
}

func recoverFolder(t *testing.T, dir string) error {
	t.Helper()
	p := spawn(t, "recover", "--data-dir", dir)
	if p.end(0) != 0 {
		return fmt.Errorf("%s", is(os.ReadFile(p.log)).ok(t))
	}
	return nil
}

func TestALoneMemberWithDamagedDataRecoversOrIsRestored(t *testing.T) {
	t.Parallel()
	dir, flags := memberFlags(t, "m")
	server, etcd := spawn(t, flags...), filepath.Join(dir, "etcd")
	admin := adminOf(t, server, dir)
	for i, damage := range []func(testing.TB, string){consensustest.ShortenLog, consensustest.GarbleLog} {
		kept := countUp(t, admin, "m", fmt.Sprint("round", i))
		server.end(syscall.SIGTERM)
		damage(t, etcd)
		refusal(t, dir, "This is the only member. Run curatord recover")
		must(t, recoverFolder(t, dir))
		server = spawn(t, "--data-dir", dir)
		kept()
	}

	kept, backup := countUp(t, admin, "m", "last"), filepath.Join(t.TempDir(), "backup")
	run(t, "", testenv.Binary(t, "curatorctl"), "--config", filepath.Join(dir, "admin.yaml"), "cluster", "backup", backup)
	server.end(syscall.SIGTERM)
	consensustest.TruncateDatabase(t, etcd)
	const wayOut = "If there is no other member, restore a backup"
	refusal(t, dir, wayOut)
	complains(t, recoverFolder(t, dir), wayOut)
	must(t, os.RemoveAll(dir))
	equal(t, 0, spawn(t, "restore", "--data-dir", dir, "--name", "m", backup).end(0))
	spawn(t, flags...).says(t, "serving")
	kept()
	allHealthy(t, admin, "m")
}

func TestTheOtherOfTwoMembersRecovers(t *testing.T) {
	t.Parallel()
	first, second := newConfig(t, "a"), newConfig(t, "b")
	a, config := found(t, first)
	admin := dial(t, config)
	b := join(t, admin, second)
	kept := countUp(t, admin, "a", "count")
	must(t, b.Stop())
	consensustest.ShortenLog(t, filepath.Join(second.DataDir, "etcd"))
	refusal(t, second.DataDir, "If they cannot get one, run curatord recover on one of them")
	must(t, a.Stop())
	must(t, recoverFolder(t, first.DataDir))
	start(t, first)
	kept()
	join(t, admin, newConfig(t, "b"))
	allHealthy(t, admin, "a", "b")
}
