package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/nodecurator/nodecurator/internal/dev/bench"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// command returns a small benchmark, and the folder of its servers' data.
func command(t *testing.T, args string) (*exec.Cmd, string) {
	t.Helper()
	dir := t.TempDir()
	return exec.Command(testenv.Binary(t, "curator-bench"), append(strings.Fields(args), "--curatord", testenv.Binary(t, "curatord"), "--dir", dir)...), dir
}

// run returns the tables, and checks that nothing is left behind.
func run(t *testing.T, args string) string {
	t.Helper()
	cmd, dir := command(t, args+" --nodes 120 --writers 4 --runs 1 --duration 50ms")
	var progress bytes.Buffer
	cmd.Stderr = &progress
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &progress)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 || len(users(t, dir)) > 0 {
		t.Errorf("left behind: the files %v (%v) and the processes %v", left, err, users(t, dir))
	}
	return string(out)
}

// users returns the processes whose arguments name something in dir.
func users(t *testing.T, dir string) (pids []int) {
	t.Helper()
	all, err := procfs.AllProcs()
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range all {
		if args, _ := p.CmdLine(); strings.Contains(strings.Join(args, " "), dir+"/") {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func expect(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Errorf("the output lacks %q:\n%s", part, out)
		}
	}
}

func expectVerdicts(t *testing.T, out string, want int) {
	t.Helper()
	if got := strings.Count(out, " met") + strings.Count(out, " MISSED"); got != want {
		t.Errorf("%d verdicts, want %d:\n%s", got, want, out)
	}
}

const smallComparison = " --hot-writers 3 --watchers 5 --syncers 3 --burst 20 --samples 2"

func TestCompareWithKubernetes(t *testing.T) {
	t.Parallel()
	out := run(t, "--systems curator,kube,floor,baseline --baseline "+testenv.Binary(t, "curatord")+" --kube-apiserver "+testenv.Require(t, "kube-apiserver")+smallComparison)
	for _, row := range bench.Rows() {
		expect(t, out, "| "+row+" | curator |")
		if row != "streams" && row != "pipeline" {
			expect(t, out, "| "+row+" | kube |", "| "+row+" | baseline |")
		}
	}
	expect(t, out, "| writes | floor |", "| streams | floor |", "| pipeline | floor |", "| single | floor |", "| latency | floor |", "| burst | floor |", "| sync | floor |")
	expectVerdicts(t, out, len(bench.Rows()))
}

func TestOtherClusters(t *testing.T) {
	t.Parallel()
	out := run(t, "--systems external,three"+smallComparison)
	for _, row := range bench.Rows() {
		expect(t, out, "| "+row+" | external |", "| "+row+" | three |")
	}
	expectVerdicts(t, out, 0)
}

func TestScale(t *testing.T) {
	t.Parallel()
	out := run(t, "scale --fleets 20,10 --wide-fleets 60 --agents 5 --heartbeat 200ms --rest 400ms --failover-agents 6 --failover-heartbeat 200ms --stalled 2 --stalled-writes 200 --soak 200ms")
	expect(t, out, "| 10 | 10 |", "| 20 | 10 |", "| 60 | 128 of full length |", "5 agents", "6 agents join three members", "200 writes to 120 nodes", "### Overload", "| 200ms |")
	expectVerdicts(t, out, 22)
}

func TestProfiles(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	run(t, "--systems curator --only writes --profile "+dir)
	for _, name := range []string{"curatord-1.cpu", "curatord-1.heap", "bench.cpu", "bench.heap"} {
		if data, err := os.ReadFile(filepath.Join(dir, "curator.writes."+name+".pprof")); !bytes.HasPrefix(data, []byte("\x1f\x8b")) {
			t.Errorf("%s is not a gzipped profile: %.40q, %v", name, data, err)
		}
	}
}

func TestChildrenDieWithIt(t *testing.T) {
	t.Parallel()
	cmd, dir := command(t, "--systems external --only single --nodes 64 --duration 1m")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	children := func(want int) func() error {
		return func() error {
			if pids := users(t, dir); len(pids) != want {
				return fmt.Errorf("the children are %v", pids)
			}
			return nil
		}
	}
	testenv.Eventually(t, "etcd and curatord to start", children(2))
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "both to end", children(0))
}

func TestMistakes(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--only write":                   `--only has no "write"; choose from writes, streams`,
		"--systems etcd":                 `--systems has no "etcd"`,
		"--runs 0":                       "--runs must be more than 0",
		"--duration -1s":                 "--duration must be more than 0",
		"--nodes 10":                     "--writers 64 is more than --nodes 10",
		"--nodes 100":                    "--burst 400 is more than --nodes 100",
		"--in-flight 10001":              "--in-flight 10001 is more than --nodes 10000",
		"--systems baseline":             "give an earlier curatord with --baseline",
		"--kube-apiserver ./nonexistent": "leave kube out of --systems",
		"scale --fleets 1000,5":          "a fleet of 5 is smaller than --writers 64",
	} {
		cmd, _ := command(t, args)
		out, _ := cmd.CombinedOutput()
		expect(t, string(out), want)
		if cmd.ProcessState.ExitCode() != 2 {
			t.Errorf("%s: %v, want the exit code 2", args, cmd.ProcessState)
		}
	}
}
