package agent_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestOutage(t *testing.T) {
	t.Parallel()
	// No heartbeat falls due by itself, so a healthy node has sent one because it connected.
	cluster := curatortest.New(t, curatortest.WithHeartbeat(time.Hour, 2*time.Hour))
	early, late := newMachine(t, cluster), newMachine(t, cluster)
	early.hook("changed", "[ -e fixed ] && echo ok >applied")
	early.boot()
	early.awaitLog("a hook failed")

	cluster.Members()[0].Stop()
	late.start()
	late.awaitLog("cannot reach the cluster")
	early.awaitLog("cannot reach the cluster")
	early.write("fixed", "", 0o600)
	early.awaitText("applied", "ok")

	cluster.Members()[0].Start()
	early.awaitHealthy()
	late.awaitHealthy()
}

func TestARenamedNodeStartsUnderItsNewName(t *testing.T) {
	t.Parallel()
	m := newMachine(t, newCluster(t))
	r := m.boot()
	m.must(m.ops.RenameNode(t.Context(), &curatorv1.RenameNodeRequest{Id: m.name, Name: "renamed"}))
	m.name = "renamed"
	m.awaitText("state/state.json", `"name": "renamed"`)
	r.stop()
	m.boot()
	m.awaitLog("node=renamed")
}

func TestARebuiltClusterIsExplained(t *testing.T) {
	t.Parallel()
	old, rebuilt := newCluster(t), newCluster(t)
	m := newMachine(t, old)
	m.boot().stop()
	old.Members()[0].Stop()
	m.write("state/state.json", strings.ReplaceAll(m.read("state/state.json"), old.Members()[0].Endpoint(), rebuilt.Members()[0].Endpoint()), 0o600)
	m.cfg.Ticket = ""
	m.start()
	m.awaitLog("is enrolled in another cluster")
	m.awaitLog("empty " + m.cfg.StateDir)
}

func TestRemembersMembersThatTheTicketLacks(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, curatortest.WithMembers(3))
	m, first := newMachine(t, cluster), cluster.Members()[2]
	ticket, err := identity.ParseTicket(m.cfg.Ticket)
	m.ok(err)
	ticket.Endpoints = []string{first.Endpoint()}
	m.cfg.Ticket = ticket.Encode()
	m.boot().stop()

	first.Stop()
	m.cfg.Ticket = ""
	r := m.boot()
	m.decommission()
	r.succeeds()
}

func TestRestore(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	moved, failing, cleaned, lost := newMachine(t, cluster), newMachine(t, cluster), newMachine(t, cluster), newMachine(t, cluster)
	moved.cfg.Address = "192.0.2.1"
	failing.wipeHook("await go; exit 1")
	cleaned.wipeHook("await go")
	lost.wipeHook("")
	runMoved, runCleaned := moved.boot(), cleaned.boot()
	failing.boot()

	var backup bytes.Buffer
	stream, err := moved.ops.Backup(t.Context(), &curatorv1.BackupRequest{})
	for err == nil {
		var part *curatorv1.BackupResponse
		part, err = stream.Recv()
		backup.Write(part.GetData())
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}

	runMoved.stop()
	moved.joinMesh("192.0.2.2", "10.192.1.0/24").boot()
	key := moved.publicKey()
	runLost := lost.boot()
	for _, m := range []*machine{failing, cleaned} {
		m.decommission()
		m.awaitText("wipes", "\n")
	}

	member := cluster.Members()[0]
	member.Stop()
	for _, m := range []*machine{failing, cleaned} {
		m.awaitLog("cannot reach the cluster")
		m.write("go", "", 0o600)
	}
	cleaned.awaitText("state/state.json", "CLEANUP_DONE")
	failing.awaitLog("the clean-up failed")
	dir := filepath.Join(filepath.Dir(cluster.ConfigFile()), member.Name())
	moved.ok(os.RemoveAll(dir))
	moved.must(curator.Restore(t.Context(), curator.Config{DataDir: dir, Name: member.Name()}, &backup))
	member.Start()

	t.Log("what a node wrote since the backup is written again")
	moved.await("the new address", func(n *curatorv1.Node) bool {
		return n.GetStatus().GetExternalAddress() == "192.0.2.2" && n.GetClusternet().GetWireguardPubkey() == key
	})

	t.Log("a node that the backup lacks stops")
	runLost.failsWith(agent.ErrUnknownIdentity)
	lost.wantWipes(0)

	t.Log("a failed clean-up is not tried again on a node that is UP")
	failing.awaitText("state/node.json", `"state":"UP"`)
	failing.awaitCalls("Heartbeat", 20)
	failing.wantWipes(1)

	t.Log("a machine that is cleaned up does not pass for healthy, and confirms when it is asked again")
	cleaned.awaitLog("its record is UP again")
	cleaned.await("a time-out", func(n *curatorv1.Node) bool { return n.GetHealth() == curatorv1.Health_HEALTH_HEARTBEAT_TIMEOUT })
	cleaned.decommission()
	runCleaned.succeeds()
	cleaned.wantCleanup(cleanupDone)
	cleaned.wantWipes(1)
}

// Ten thousand agents must fit in one process. This test is not parallel, since it counts for the whole process.
func TestAnIdleAgentIsCheap(t *testing.T) {
	const agents = 20
	cluster := curatortest.New(t)
	count := func() (goroutines, files int) {
		open, _ := os.ReadDir("/dev/fd")
		return runtime.NumGoroutine(), len(open)
	}
	goroutinesBefore, filesBefore := count()
	var m *machine
	for range agents {
		m = newMachine(t, cluster)
		m.cfg.HooksDir = ""
		m.boot()
		for method, want := range map[string]int64{"Register": 1, "WhoAmI": 0, "UpdateStatus": 1, "UpdateClusternet": 0} {
			if got := m.count(method).Load(); got != want {
				t.Errorf("%d calls of %s, want %d", got, method, want)
			}
		}
	}
	// These include the member's side: its socket, and its goroutines for the connection and the watch.
	goroutines, files := count()
	goroutines, files = (goroutines-goroutinesBefore)/agents, (files-filesBefore)/agents
	t.Logf("an agent costs %d goroutines and %d files", goroutines, files)
	if goroutines > 18 || files > 3 {
		t.Error("that is too many")
	}
}
