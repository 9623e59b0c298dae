//go:build !race

package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/internal/dev/kubetest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

var mixes = map[string]struct{ server, tools build }{
	"released tools":  {today, released},
	"released server": {released, today},
}

func TestTheMainJob(t *testing.T) {
	t.Parallel()
	for name, mix := range mixes {
		t.Run(name, func(t *testing.T) {
			bin := t.TempDir()
			for name, from := range map[string]build{"curatord": mix.server, "curatorctl": mix.tools, "curator-agent": mix.tools} {
				must(t, os.Symlink(from(t, name), filepath.Join(bin, name)))
			}
			env := []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "API=" + testenv.FreeAddr(t), "PEER=" + testenv.FreeAddr(t)}
			testscript.Run(t, testscript.Params{Files: []string{"../integration/testdata/job.txtar"}, Setup: func(e *testscript.Env) error {
				e.Vars = append(e.Vars, env...)
				return nil
			}})
		})
	}
}

func TestCuratorKube(t *testing.T) {
	t.Parallel()
	kube := kubetest.New(t)
	nodes := kube.Admin().CoreV1().Nodes()
	for name, mix := range mixes {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, mix.server)
			s.startAgent(mix.tools, "web", s.ctl(mix.tools, "ticket create --auto-approve --label rack=r4"))
			_, err := nodes.Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, metav1.CreateOptions{})
			must(t, err)
			pass := func(controller build, more ...string) string {
				return run(t, s.dir, controller(t, "curator-kube"), append([]string{"--config", "m1/admin.yaml", "--kubeconfig", kube.Kubeconfig(), "--once", "--timeout", "2m"}, more...)...)
			}

			pass(mix.tools)
			if kn, err := nodes.Get(t.Context(), "web", metav1.GetOptions{}); err != nil || kn.Labels["curator.internal/rack"] != "r4" {
				t.Fatalf("the Node is %v (%v)", kn, err)
			}
			// Each build takes the other's hold for its own.
			for _, controller := range []build{today, released} {
				if plan := pass(controller, "--dry-run"); !strings.Contains(plan, "web: It agrees with its record.") {
					t.Fatalf("the plan is %q", plan)
				}
			}
			s.ctl(mix.tools, "node decommission web")
			s.ctlFails(mix.tools, "node decommission web --force", `"kubernetes"`)
			s.wantWiped()
			pass(mix.tools)
			s.wait("web")
			s.wantWiped("web")
			if _, err := nodes.Get(t.Context(), "web", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				t.Fatalf("the Node is still there: %v", err)
			}
		})
	}
}

func TestANewCommandSaysThatTheServerIsTooOld(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	for _, line := range []string{
		"cluster upgrade", "cluster upgrade --finalize", "cluster protect", "cluster freeze --reason test", "budget list", "budget set all --max-out 1",
		"node maintenance start m1", "node reboot m1",
	} {
		s.ctlFails(today, line, "the server is too old")
	}
}

func TestAReleasedAgentObeysABudget(t *testing.T) {
	t.Parallel()
	s := newSite(t, today)
	s.ctl(today, "budget set all --max-wipes 1 --window 1h")
	for _, name := range []string{"first", "second"} {
		s.startAgent(released, name, s.ctl(released, "ticket create --auto-approve"))
		s.ctl(released, "node decommission "+name)
	}
	s.wait("first")
	s.ctlFails(released, "node decommission second --wait --timeout 3s", "budget")
	s.wantWiped("first")
	s.ctl(released, "node release second budget")
	s.wait("second")
	s.wantWiped("first", "second")

	// A leader of that release would ignore the budget.
	s.stop("m1")
	fails(t, "newer", s.dir, released(t, "curatord"), s.flags["m1"]...)
}
