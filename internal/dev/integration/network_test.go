package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/consensus/embedded"
	"github.com/nodecurator/nodecurator/internal/wait"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// line is a proxy in front of one port, which can be slow, or silent as behind a firewall.
type line struct {
	address string
	// delay is added in each direction.
	delay atomic.Int64
	// silentFor, if set, holds up the connections whose TLS greeting contains it.
	silentFor atomic.Pointer[string]
}

func newLine(t *testing.T, target string) *line {
	l := &line{address: testenv.FreeAddr(t)}
	listener := is(net.Listen("tcp", l.address)).ok(t)
	ctx, stop := context.WithCancel(context.Background())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	running.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			running.Go(func() { l.serve(ctx, caller, target) })
		}
	})
	return l
}

func (l *line) serve(ctx context.Context, caller net.Conn, target string) {
	var pumps sync.WaitGroup
	defer pumps.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = caller.Close() })
	greeting := make([]byte, 16<<10)
	size, _ := caller.Read(greeting) // the pump meets the same error
	greeting = greeting[:size]
	wait.Sleep(ctx, 2*time.Duration(l.delay.Load())) // for TCP's own handshake
	callee, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	pumps.Go(func() { l.pump(ctx, caller, callee, greeting); hangUp() })
	l.pump(ctx, callee, io.MultiReader(bytes.NewReader(greeting), caller), greeting)
}

func (l *line) pump(ctx context.Context, to io.Writer, from io.Reader, greeting []byte) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		buffer := make([]byte, 32<<10)
		for size, err := from.Read(buffer); err == nil; size, err = from.Read(buffer) {
			select {
			case packets <- packet{bytes.Clone(buffer[:size]), time.Now().Add(time.Duration(l.delay.Load()))}:
			case <-ctx.Done():
			}
		}
	}()
	for p := range packets {
		wait.Sleep(ctx, time.Until(p.due))
		for text := l.silentFor.Load(); text != nil && bytes.Contains(greeting, []byte(*text)) && wait.Sleep(ctx, 20*time.Millisecond); {
			text = l.silentFor.Load()
		}
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}

// remote is a member that everyone reaches through lines.
type remote struct {
	curator.Config
	api, peer *line
	server    *curator.Server
}

// threeRemotes returns the members, the leader first, and the path of their admin's config.
func threeRemotes(t *testing.T, etcd curator.ExternalEtcd) (all []*remote, admin *client.Client, configFile string) {
	for _, name := range []string{"a", "b", "c"} {
		m := &remote{Config: newConfig(t, name)}
		m.api, m.peer = newLine(t, m.Listen), newLine(t, m.PeerListen)
		m.Advertise, m.PeerAdvertise, m.MetricsListen, m.Etcd = m.api.address, m.peer.address, testenv.FreeAddr(t), etcd
		m.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("member", name)
		if all = append(all, m); admin != nil {
			m.server = join(t, admin, m.Config)
			continue
		}
		var config client.Config
		m.server, config = found(t, m.Config)
		admin, configFile = dial(t, config), filepath.Join(m.DataDir, "admin.yaml")
	}
	allHealthy(t, admin, "a", "b", "c")
	is(admin.Curator().WhoAmI(limit(t), &v1.WhoAmIRequest{})).ok(t) // which tells it of the others
	leader := clusterInfo(t, admin).Leader
	for i, m := range all {
		if m.Name == leader {
			all[0], all[i] = m, all[0]
		}
	}
	return all, admin, configFile
}

func clusterInfo(t testing.TB, c *client.Client) *v1.GetClusterInfoResponse {
	t.Helper()
	return is(c.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t)
}

// problemOf returns what the status says is wrong with a member.
func problemOf(t testing.TB, c *client.Client, name string) string {
	t.Helper()
	for _, m := range clusterInfo(t, c).Members {
		if m.Name == name {
			return m.Problem
		}
	}
	return "it is not listed"
}

func readyz(t testing.TB, address string) string {
	t.Helper()
	request := is(http.NewRequestWithContext(limit(t), http.MethodGet, "http://"+address+"/readyz", nil)).ok(t)
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", string(is(io.ReadAll(reply.Body)).ok(t))))
}

func comesToSay(t testing.TB, what, text string, get func() string) {
	t.Helper()
	testenv.Eventually(t, what+" says "+text, func() error {
		if got := get(); !strings.Contains(got, text) {
			return fmt.Errorf("it says %q", got)
		}
		return nil
	})
}

func TestALeaderWhoseAPIIsBlockedHandsOver(t *testing.T) {
	t.Parallel()
	for name, etcd := range map[string]func(*testing.T) curator.ExternalEtcd{
		"embedded": func(*testing.T) curator.ExternalEtcd { return curator.ExternalEtcd{} },
		"external": func(t *testing.T) curator.ExternalEtcd { return externalEtcd(consensustest.ExternalServer(t), "") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, admin, _ := threeRemotes(t, etcd(t))
			blocked := all[0]
			blocked.api.silentFor.Store(new(""))
			settle(t, admin, "a", "written", "yes")
			if leader := clusterInfo(t, admin).Leader; leader == blocked.Name {
				t.Errorf("%s still leads", leader)
			}
			comesToSay(t, "the status", "its API does not answer", func() string { return problemOf(t, admin, blocked.Name) })
			for _, m := range all[1:] {
				comesToSay(t, "/readyz", "200 ok", func() string { return readyz(t, m.MetricsListen) })
			}
			blocked.api.silentFor.Store(nil)
			allHealthy(t, admin, "a", "b", "c")
		})
	}
}

func TestAFollowerThatCannotReachTheLeaderSaysSoAndLosesItsClients(t *testing.T) {
	t.Parallel()
	all, admin, configFile := threeRemotes(t, curator.ExternalEtcd{})
	cutOff := all[1]
	config := is(client.LoadConfig(configFile)).ok(t)
	config.Endpoints = []string{cutOff.Advertise}
	customer := dial(t, config)
	label(t, customer, "a", "written", "before")

	// A busy machine may cause an election, so the follower is cut off from both others.
	for _, m := range []*remote{all[0], all[2]} {
		m.api.silentFor.Store(new(embedded.PeerName(cutOff.PeerAdvertise)))
	}
	settle(t, customer, "a", "written", "after")
	comesToSay(t, "/readyz", "503 this member cannot reach the leader's API", func() string { return readyz(t, cutOff.MetricsListen) })
	comesToSay(t, "the status", "cannot reach the leader's API", func() string { return problemOf(t, admin, cutOff.Name) })

	for _, m := range all {
		m.api.silentFor.Store(nil)
	}
	allHealthy(t, admin, "a", "b", "c")
}

func TestTheStatusIsRightAtARoundTripOf600ms(t *testing.T) {
	t.Parallel()
	all, admin, configFile := threeRemotes(t, curator.ExternalEtcd{})
	curatorctl := testenv.Binary(t, "curatorctl")
	status := func() string {
		out, _ := exec.CommandContext(limit(t), curatorctl, "--config", configFile, "cluster", "status").CombinedOutput() // it says why it fails
		return string(out)
	}
	for _, m := range all {
		m.api.delay.Store(int64(300 * time.Millisecond))
		m.peer.delay.Store(int64(300 * time.Millisecond))
	}
	// After each commit a follower makes a read of its own, behind which the check of its quorum has to wait.
	for i := range 3 {
		label(t, admin, "a", "round", fmt.Sprint(i))
		if out := status(); strings.Count(out, " healthy\n") != 3 {
			t.Errorf("with all members up it says:\n%s", out)
		}
	}
	all[2].api.silentFor.Store(new(""))
	must(t, all[2].server.Stop())
	if out := status(); strings.Count(out, " healthy\n") != 2 || !strings.Contains(out, "unhealthy: it does not answer") {
		t.Errorf("with one member off it says:\n%s", out)
	}
}
