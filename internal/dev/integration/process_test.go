package integration

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/child"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// process is a real program, which dies with the test.
type process struct {
	cmd  *exec.Cmd
	log  string
	done <-chan struct{}
}

func spawn(t *testing.T, args ...string) *process {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t, "curatord"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return launch(t, cmd)
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, log: filepath.Join(t.TempDir(), "log")}
	log := is(os.Create(p.log)).ok(t)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.done = is(child.Start(p.cmd, nil)).ok(t)
	must(t, log.Close())
	t.Cleanup(func() {
		p.end(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s ended with %v, and said:\n%s", p.cmd.Path, p.cmd.ProcessState, is(os.ReadFile(p.log)).value)
		}
	})
	return p
}

// end sends a signal, which may be 0 for none, and returns the exit code.
func (p *process) end(signal syscall.Signal) int {
	_ = p.cmd.Process.Signal(signal) // it may have ended already
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) says(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "curatord says "+text, func() error {
		if log := is(os.ReadFile(p.log)).ok(t); !bytes.Contains(log, []byte(text)) {
			return fmt.Errorf("it said %q", log)
		}
		return nil
	})
}

func memberFlags(t *testing.T, name string) (dir string, flags []string) {
	dir = t.TempDir()
	return dir, []string{"--name", name, "--data-dir", dir, "--listen", testenv.FreeAddr(t), "--peer-listen", testenv.FreeAddr(t)}
}

func adminOf(t *testing.T, p *process, dir string) *client.Client {
	t.Helper()
	p.says(t, "serving")
	return dial(t, is(client.LoadConfig(filepath.Join(dir, "admin.yaml"))).ok(t))
}

func TestKillingTheServerUnderWritesLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	dir, flags := memberFlags(t, "m")
	server := spawn(t, flags...)
	admin := adminOf(t, server, dir)
	runAgent(t, admin, "live")
	const writers = 16
	expect(t, admin, "n", writers, unlabelled)

	for round := range 3 {
		ctx, stop := context.WithCancel(limit(t))
		var wg sync.WaitGroup
		var total atomic.Int64
		acknowledged := make([]*v1.Node, writers)
		for w := range writers {
			wg.Go(func() {
				for i := 0; ; i++ {
					reply, err := admin.Management().SetNodeLabels(ctx, &v1.SetNodeLabelsRequest{Id: fmt.Sprint("n-", w), Upsert: pairs("i", fmt.Sprint(round, ".", i))})
					if err != nil {
						return
					}
					acknowledged[w] = reply.Node
					total.Add(1)
				}
			})
		}
		becomes(t, "writes are under way", true, func() bool { return total.Load() > 500 })
		server.end(syscall.SIGKILL)
		stop()
		wg.Wait()

		server = spawn(t, flags...)
		for _, want := range acknowledged {
			// Each writer may have had one more under way.
			if got := get(t, admin, want.Id); got.Version != want.Version+1 {
				equal(t, want.Version, got.Version)
				equal(t, nodeview.Labels(want), nodeview.Labels(got))
			}
		}
	}
	awaitHealthy(t, admin, "live")
}

func TestAStartThatIsKilledAtAnyPointGoesOn(t *testing.T) {
	t.Parallel()
	// Each try is killed a little later after its folder reaches a stage, until one gets through.
	killRepeatedly := func(dir string, first, later []string) *process {
		for _, stage := range []string{"member.json", "etcd", "etcd/*/*", "etcd/*/*/*"} {
			for _, delay := range []time.Duration{0, 30 * time.Millisecond} {
				p := spawn(t, first...)
				for deadline := time.Now().Add(time.Minute); len(is(filepath.Glob(filepath.Join(dir, stage))).ok(t)) == 0; time.Sleep(time.Millisecond) {
					if time.Now().After(deadline) {
						p.says(t, "it reached "+stage)
					}
				}
				time.Sleep(delay)
				p.end(syscall.SIGKILL)
				first = later
			}
		}
		return spawn(t, later...)
	}
	dir, flags := memberFlags(t, "a")
	admin := adminOf(t, killRepeatedly(dir, flags, flags), dir)

	dir, flags = memberFlags(t, "b")
	b := killRepeatedly(dir, append(flags, "--ticket", ticket(t, admin, memberRole)), []string{"--data-dir", dir})
	b.says(t, "serving")
	allHealthy(t, admin, "a", "b")

	removeMember(t, admin, "b").ok(t)
	equal(t, 1, b.end(0))
	b.says(t, "has been removed from the cluster")
}

func TestTheUsualMistakesOfStartingAServer(t *testing.T) {
	t.Parallel()
	dir, flags := memberFlags(t, "a")
	server := spawn(t, flags...)
	admin := adminOf(t, server, dir)
	_, otherConfig := found(t, newConfig(t, "other"))
	fresh := func(more ...string) []string { _, flags := memberFlags(t, "b"); return append(flags, more...) }
	for _, test := range []struct {
		args   []string
		code   int
		saying string
	}{
		{fresh("--data-dir", dir), 1, "another curatord is using"},
		{fresh("--listen", flags[5]), 1, "another port with --listen"},
		{fresh("--peer-listen", flags[7]), 1, "another port with --peer-listen"},
		{fresh("--listen", "7835"), 1, "not HOST:PORT"},
		{fresh("--advertise", "0.0.0.0:7835"), 1, "others can dial"},
		{fresh("--ticket", ticket(t, admin)), 1, "for agents"},
		{fresh("--ticket", ticket(t, admin, memberRole)[:60]), 1, "cut short"},
		{fresh("--ticket", ticket(t, admin, memberRole), "--name", "a"), 1, "belongs to another machine"},
		{fresh("--cluster-network", "10.0.0.1/8"), 1, "write 10.0.0.0/8"},
		{fresh("--heartbeat-interval", "1m"), 1, "twice the interval"},
		{fresh("--label", "rack"), 2, "--label"},
		{fresh("--etcd-prefix", "/x"), 2, "--etcd-endpoints"},
		{[]string{"recover", "--data-dir", t.TempDir()}, 1, "not the data folder of a member"},
		{[]string{"restore", "--data-dir", t.TempDir(), filepath.Join(dir, "admin.yaml")}, 1, "not a backup"},
		{[]string{"restore"}, 2, "--help"},
	} {
		p := spawn(t, test.args...)
		p.says(t, test.saying)
		equal(t, test.code, p.end(0))
	}

	equal(t, 0, server.end(syscall.SIGTERM))
	equal(t, 1, strings.Count(string(is(os.ReadFile(server.log)).ok(t)), "\n")) // quiet when all is well
	equal(t, 0o600, is(os.Stat(filepath.Join(dir, "admin.yaml"))).ok(t).Mode().Perm())
	spawn(t, append(flags, "--ticket", ticket(t, dial(t, otherConfig), memberRole))...).says(t, "belongs to another cluster")

	state := filepath.Join(dir, "member.json")
	saved := is(os.ReadFile(state)).ok(t)
	must(t, os.WriteFile(state, bytes.Replace(saved, []byte(`"format": 1`), []byte(`"format": 3`), 1), 0o600))
	spawn(t, flags...).says(t, "run a newer curatord")
	must(t, os.WriteFile(state, saved, 0o600))
	must(t, os.RemoveAll(filepath.Join(dir, "etcd")))
	spawn(t, flags...).says(t, "has lost etcd's data")
}

func run(t *testing.T, stdin string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(limit(t), program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func TestGrpcurlWorksThroughReflection(t *testing.T) {
	t.Parallel()
	grpcurl, config, files := testenv.Require(t, "grpcurl"), newConfig(t, "m"), t.TempDir()
	found(t, config)
	run(t, "", testenv.Binary(t, "curatorctl"), "--config", filepath.Join(config.DataDir, "admin.yaml"), "config", "export", files)
	out := run(t, "", grpcurl, "-cacert", files+"/ca.pem", "-cert", files+"/cert.pem", "-key", files+"/key.pem",
		"-d", `{"id": "m", "upsert": [{"key": "via", "value": "grpcurl"}]}`, config.Listen, "curator.v1.ManagementService/SetNodeLabels")
	if !strings.Contains(out, `"value": "grpcurl"`) {
		t.Error(out)
	}
}

// fetch gets a page from a member's metrics port.
func fetch(t *testing.T, member curator.Config, path string) (int, string) {
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	reply := is(web.Get("http://" + member.MetricsListen + path)).ok(t) //nolint:bodyclose // it is, just below
	body := is(io.ReadAll(reply.Body)).ok(t)
	must(t, reply.Body.Close())
	return reply.StatusCode, string(body)
}

func TestMetricsProbesAndAlertRules(t *testing.T) {
	t.Parallel()
	config := newConfig(t, "a")
	config.MetricsListen = testenv.FreeAddr(t)
	_, adminConfig := found(t, config)
	admin := dial(t, adminConfig)
	code := func(path string) func() int { return func() int { code, _ := fetch(t, config, path); return code } }
	expect(t, admin, "some-node", 3, unlabelled)
	backlog(t, is(admin.Curator().Watch(limit(t), watchAll)).ok(t))

	_, metrics := fetch(t, config, "/metrics")
	for _, line := range []string{
		`curator_calls_total{code="OK",method="ImportMachines"} 1`, `curator_nodes{state="EXPECTED"} 3`, `curator_node_health{health="HEALTHY"} 1`,
		"curator_watchers 1", "curator_watch_lag_revisions 0", "curator_is_leader 1", "curator_commit_batch_size_count",
	} {
		if !strings.Contains(metrics, "\n"+line) || strings.Contains(metrics, "some-node") {
			t.Fatalf("want %s and no node's name in\n%s", line, metrics)
		}
	}
	equal(t, []int{200, 200, 404}, []int{code("/healthz")(), code("/readyz")(), code("/debug/pprof/")()})
	must(t, join(t, admin, newConfig(t, "b")).Stop())
	becomes(t, "the member without a quorum is not ready", 503, code("/readyz"))
	equal(t, 200, code("/healthz")())

	const rules = "../../../docs/deploy/alerts.yaml"
	for _, name := range regexp.MustCompile(`curator_\w+`).FindAllString(string(is(os.ReadFile(rules)).ok(t)), -1) {
		if !strings.Contains(metrics, "\n"+name) {
			t.Errorf("a rule uses %s, which is no metric", name)
		}
	}
	promtool := testenv.Require(t, "promtool")
	run(t, "", promtool, "test", "rules", "testdata/alerts.yaml")
	run(t, metrics, promtool, "check", "metrics")
}
