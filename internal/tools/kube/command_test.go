package kube

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func worksAsACommand(w *world) {
	binary, dir := testenv.Binary(w.t, component), w.t.TempDir()
	kubeconfig, operator, viewer := filepath.Join(dir, "kubeconfig"), filepath.Join(dir, "operator.yaml"), filepath.Join(dir, "viewer.yaml")
	w.check(w.WriteKubeconfig(kubeconfig, w.token))
	w.check(w.operator.Save(operator))
	w.check(w.cluster.User("oncall", curatorv1.UserRole_USER_ROLE_VIEWER).Save(viewer))
	// start returns a function that waits for the command to exit with that code.
	start := func(args ...string) (cmd *exec.Cmd, wait func(code int) (stdout, stderr string)) {
		cmd = exec.CommandContext(w.ctx, binary, append([]string{"--config", operator, "--kubeconfig", kubeconfig}, args...)...)
		var out, log strings.Builder
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + dir}, &out, &log
		w.check(cmd.Start())
		return cmd, func(code int) (string, string) {
			w.t.Helper()
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != code {
				w.t.Fatalf("%q ended with %v, want exit status %d:\n%s", args, err, code, &log)
			}
			return out.String(), log.String()
		}
	}
	run := func(code int, args ...string) (stdout, stderr string) {
		w.t.Helper()
		_, wait := start(args...)
		return wait(code)
	}
	w.machine("web")
	w.label("web", "zone=z1")
	w.machine("old")
	w.addPod("app", "old")
	w.decommission("old")
	w.addNode(bareNode("stranger"))
	settings := []string{"--once", "--map", "zone=topology.kubernetes.io/zone", "--provider-scheme", "metal", "--label-prefix", "example.com"}

	version := w.node("web").ResourceVersion
	plan, _ := run(0, append(settings, "--dry-run")...)
	w.contains(plan, "old: It is being decommissioned", "old: Pod default/app", "stranger: It has no record", "metal://", "example.com/cluster=")
	w.expect("a dry run writes nothing", w.node("web").ResourceVersion == version && w.hold("web") == nil && !w.evicted("app") && w.events("web", "Sync") == nil)
	viewed, _ := run(0, append(settings, "--dry-run", "--config", viewer)...)
	w.expect("a viewer sees the same", viewed == plan)

	_, log := run(1, settings...)
	w.contains(log, "Error: work is left on 1 node", "default/app (terminating)")
	event := w.events("web", "Sync")[0]
	w.contains(plan, "web: "+event+"\n")
	w.contains(log, strings.ReplaceAll(event, `"`, `\"`))
	w.expect("the label is renamed", w.node("web").Labels["topology.kubernetes.io/zone"] == "z1")
	w.endPods("app")
	run(0, settings...)

	w.machine("heron")
	w.addPod("db", "heron")
	w.cluster.AddNode("crane", nil)
	w.addNode(bareNode("crane.lab.example.org"))
	run(0, settings...)
	w.deleteRecords("heron")
	w.patchNode("crane.lab.example.org", `{"status":{"volumesAttached":[{"name":"vol-7","devicePath":""}]}}`, "status")
	w.decommission("crane")
	_, log = run(1, settings...)
	w.t.Log(log)
	w.contains(log, "crane.lab.example.org: It is drained, but has 1 volume still attached: vol-7.", "runs 1 pod (default/db)")
	run(0, append(settings, "--delete-undrained", "--volume-timeout", "0", "--ignore-stuck-volumes")...)
	w.expect("the overrides delete both", w.node("heron") == nil && w.node("crane.lab.example.org") == nil && w.hold("crane") == nil)

	w.machine("cloud")
	run(0, append(settings, "--no-provider-id")...)
	w.expect("--no-provider-id sets none", w.node("cloud").Spec.ProviderID == "" && w.hold("cloud") != nil)

	_, log = run(1, "--config", viewer)
	w.contains(log, "operator role")
	must(w.manage.UpdateUser(w.ctx, &curatorv1.UpdateUserRequest{
		Name: "oncall", Role: curatorv1.UserRole_USER_ROLE_OPERATOR, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"role", "scope"}},
		Scope: &curatorv1.Scope{Allow: []curatorv1.UserAction{curatorv1.UserAction_USER_ACTION_LABEL}},
	}))
	_, log = run(1, "--config", viewer, "--once")
	w.contains(log, "the action hold")
	_, log = run(2, "--map", "zone")
	w.contains(log, "KEY=K8S_KEY")

	addr := testenv.FreeAddr(w.t)
	leads := func() bool {
		resp, err := http.DefaultClient.Do(must(http.NewRequestWithContext(w.ctx, http.MethodGet, "http://"+addr+"/metrics", nil)))
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return strings.Contains(string(must(io.ReadAll(resp.Body))), "\ncurator_kube_leader 1\n")
	}
	cmd, wait := start("--metrics-listen", addr)
	w.until("it leads", leads)
	w.check(cmd.Process.Signal(syscall.SIGTERM))
	wait(0)

	_, wait = start("--metrics-listen", addr)
	w.until("it leads again", leads)
	must(w.manage.RevokeUser(w.ctx, &curatorv1.RevokeUserRequest{Name: component}))
	_, log = wait(1)
	w.contains(log, "Error: watch curator")
}
