package agent_test

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (m *machine) joinMesh(address string, prefixes ...string) *machine {
	m.cfg.WireGuardConfig, m.cfg.Address, m.cfg.Prefixes = m.path("wg/curator.conf"), address, nil
	for _, p := range prefixes {
		m.cfg.Prefixes = append(m.cfg.Prefixes, netip.MustParsePrefix(p))
	}
	return m
}

func (m *machine) publicKey() string {
	m.t.Helper()
	return m.await("a WireGuard key", func(n *curatorv1.Node) bool { return n.GetClusternet() != nil }).GetClusternet().GetWireguardPubkey()
}

// awaitPeers waits until the file that the mesh hook last saw has exactly these sections.
func (m *machine) awaitPeers(want string) {
	m.t.Helper()
	testenv.Eventually(m.t, "the peers", func() error {
		if _, got, ok := strings.Cut(m.read("applied"), "ListenPort = 51820\n"); !ok || got != want {
			return fmt.Errorf("they are %q, want %q", got, want)
		}
		return nil
	})
}

func TestMeshFile(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t, curatortest.WithNetworks("10.192.0.0/11", "fd00::/16"))
	a := newMachine(t, cluster).joinMesh("192.0.2.1", "10.192.1.0/24")
	a.hook("mesh", `echo >>runs; cp "$CURATOR_WIREGUARD_CONFIG" next; mv next applied`)

	a.ok(os.Mkdir(a.path("wg"), 0o700))
	a.write("wg/curator.conf", "[Interface]\nPrivateKey = mine\n", 0o644)
	a.start().failsSaying("not written by curator-agent")
	a.ok(os.Remove(a.cfg.WireGuardConfig))
	runA := a.boot()
	a.awaitPeers("")
	keyA := a.publicKey()

	t.Log("a prefix that is taken is logged, and the node is published once it is free")
	b := newMachine(t, cluster).joinMesh("2001:db8::2", "fd00:2::/64", "10.192.2.0/24")
	b.cfg.WireGuardPort = 4242
	squatter := newMachine(t, cluster).joinMesh("192.0.2.3", "10.192.2.128/25")
	runSquatter := squatter.boot()
	squatter.publicKey()
	runB := b.boot()
	b.awaitLog("10.192.2.0/24")
	runSquatter.stop()
	squatter.cfg.WireGuardConfig, squatter.cfg.Prefixes = "", nil
	runSquatter = squatter.boot()
	peerB := func(key string) string {
		return "\n[Peer]\nPublicKey = " + key + "\nEndpoint = [2001:db8::2]:4242\nAllowedIPs = 10.192.2.0/24, fd00:2::/64\n"
	}
	keyB := b.publicKey()
	a.awaitPeers(peerB(keyB))

	t.Log("what is nothing to WireGuard leaves the file alone, and so do an outage and a restart")
	file, err := os.Stat(a.cfg.WireGuardConfig)
	a.ok(err)
	runs := a.read("runs")
	b.label("rack", "r4")
	b.must(b.ops.HoldNode(t.Context(), &curatorv1.HoldNodeRequest{Id: b.name, Hold: &curatorv1.Hold{Name: "drain"}}))
	b.decommission()
	a.awaitCalls("Heartbeat", 3)
	b.must(b.ops.CancelDecommission(t.Context(), &curatorv1.CancelDecommissionRequest{Id: b.name}))
	b.must(b.ops.ReleaseNode(t.Context(), &curatorv1.ReleaseNodeRequest{Id: b.name, Hold: "drain"}))
	cluster.Members()[0].Stop()
	cluster.Members()[0].Start()
	a.awaitLog("connected to the cluster")
	a.awaitCalls("Heartbeat", 3)
	runA.stop()
	if a.read("runs") != runs {
		t.Error("the mesh hook ran for no change")
	}
	a.ok(os.Remove(a.path("applied")))
	a.boot()
	a.awaitPeers(peerB(keyB)) // the hook runs once after a start, for a machine that has rebooted
	if now, err := os.Stat(a.cfg.WireGuardConfig); err != nil || !now.ModTime().Equal(file.ModTime()) || now.Mode() != 0o600 || a.publicKey() != keyA {
		t.Errorf("the file or the key has changed, or the file is not private: %v, %v", now, err)
	}

	t.Log("a changed key leaves one complete peer")
	resp, err := b.ops.ReplaceNode(t.Context(), &curatorv1.ReplaceNodeRequest{Id: b.name})
	b.ok(err)
	_ = runB.wait()
	b.ok(os.RemoveAll(b.cfg.StateDir))
	b.cfg.Ticket = resp.GetTicket()
	runB = b.boot()
	if b.publicKey() == keyB {
		t.Fatal("the replacement has the old key")
	}
	a.awaitPeers(peerB(b.publicKey()))

	t.Log("a decommissioned node drops out, and keeps no copy of its key, even where it no longer writes")
	b.awaitText("wg/curator.conf", keyA)
	b.decommission()
	squatter.decommission()
	runB.succeeds()
	runSquatter.succeeds()
	a.awaitPeers("")
	for _, m := range []*machine{b, squatter} {
		m.wantNoKeys()
		if left, err := os.ReadDir(m.path("wg")); err != nil || len(left) > 0 {
			t.Errorf("%s has left %v (%v)", m.name, left, err)
		}
	}
}

// namespace is a network namespace that lasts as long as the test. It has no name, so nothing can be left behind.
type namespace struct {
	t   *testing.T
	pid string
}

func newNamespace(t *testing.T) namespace {
	holder := exec.Command(testenv.Require(t, "unshare"), "--net", "sh", "-c", "echo; read -r _")
	stdin, _ := holder.StdinPipe()
	ready, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = stdin.Close(); _ = holder.Wait() })
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		testenv.Unavailable(t, "this test needs the right to make network namespaces")
	}
	return namespace{t, strconv.Itoa(holder.Process.Pid)}
}

func (ns namespace) command(script string) *exec.Cmd {
	return exec.Command("nsenter", "--net", "--target", ns.pid, "sh", "-ec", script)
}

func (ns namespace) try(script string) error {
	if out, err := ns.command(script).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", script, err, out)
	}
	return nil
}

// The agents run beside the cluster. Their hooks load the file into a real WireGuard in each namespace.
func TestPingThroughTunnel(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"wg", "wireguard-go", "ip", "ping", "nsenter"} {
		testenv.Require(t, program)
	}
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		testenv.Unavailable(t, "this test needs /dev/net/tun")
	}
	spaces := []namespace{newNamespace(t), newNamespace(t)}
	cluster := newCluster(t)
	if err := spaces[0].try("ip link add name wire type veth peer name wire netns " + spaces[1].pid); err != nil {
		t.Fatal(err)
	}
	var last *machine
	for i, ns := range spaces {
		m := newMachine(t, cluster)
		outer, inner, device := fmt.Sprint("192.0.2.", i+1), fmt.Sprintf("10.192.%d.1", i+1), "wg"+ns.pid // its control socket is global
		tunnel := ns.command(fmt.Sprintf("LOG_LEVEL=verbose exec wireguard-go --foreground %s >%q 2>&1", device, m.path("tunnel.log")))
		m.ok(tunnel.Start())
		t.Cleanup(func() { _ = tunnel.Process.Signal(syscall.SIGTERM); _ = tunnel.Wait() })
		// wg cannot be used to ask: it deletes a socket that is bound but does not listen yet, which ends wireguard-go.
		m.awaitText("tunnel.log", "UAPI listener started")
		m.ok(ns.try(fmt.Sprintf("ip addr add %s/24 dev wire; ip link set wire up; ip addr add %s/11 dev %s; ip link set %[3]s up", outer, inner, device)))

		m.hook("mesh", fmt.Sprintf(`nsenter --net --target %s wg syncconf %s "$CURATOR_WIREGUARD_CONFIG"`, ns.pid, device))
		m.spawn("--address", outer, "--wireguard-config", m.path("wg.conf"), "--prefix", fmt.Sprintf("10.192.%d.0/24", i+1))
		last = m
	}

	// A handshake that comes too early is repeated only after five seconds.
	for _, ns := range spaces {
		testenv.Eventually(t, "a peer", func() error { return ns.try("wg show wg" + ns.pid + " allowed-ips | grep 10.192") })
	}
	const ping = "ping -c 1 -W 1 10.192.2.1"
	testenv.Eventually(t, "a ping through the tunnel", func() error { return spaces[0].try(ping) })
	last.decommission()
	last.until("the decommissioned node to be cut off", func() bool {
		return spaces[0].try(`test -z "$(wg show wg`+spaces[0].pid+` peers)"`) == nil
	})
	if spaces[0].try(ping) == nil {
		t.Error("the decommissioned node still answers")
	}
}
