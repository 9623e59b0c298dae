//go:build !race

package compat

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/kubetest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The pod has no kubelet, so its drain never ends, and only an operator can get the machine past the hold.
func TestAnOverrideCountsWhicheverLeaderTookIt(t *testing.T) {
	kube := kubetest.New(t)
	core := kube.Admin().CoreV1()
	for name, leader := range map[string]build{"today": today, "released": released} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, today)
			s.startAgent(today, name, s.ctl(today, "ticket create --auto-approve"))
			s.stop(name)
			_, err := core.Nodes().Create(t.Context(), &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
			}, metav1.CreateOptions{})
			must(t, err)
			_, err = core.Pods("default").Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: name},
				Spec:       corev1.PodSpec{NodeName: name, Containers: []corev1.Container{{Name: "c", Image: "c"}}},
			}, metav1.CreateOptions{})
			must(t, err)
			pass := func() {
				// An unfinished drain ends the pass with an error.
				_, err := output(t, s.dir, today(t, "curator-kube"), "--config", "m1/admin.yaml", "--kubeconfig", kube.Kubeconfig(), "--once", "--timeout", "2m")
				t.Log("curator-kube:", err)
			}
			get := func() *curatorv1.Node {
				c, err := client.DialFile(s.path("m1/admin.yaml"))
				must(t, err)
				defer c.Close()
				got, err := c.Management().GetNode(t.Context(), &curatorv1.GetNodeRequest{Id: name})
				must(t, err)
				return got.GetNode()
			}

			pass()
			s.ctl(today, "node decommission "+name)
			if len(get().GetHolds()) != 1 {
				t.Fatal("the controller placed no hold")
			}
			s.restartMember(leader, "m1")
			s.ctl(today, "node release "+name+" kubernetes")
			s.restartMember(today, "m1")
			if d := get().GetDecommission(); d.GetReleasedHoldsComplete() && len(d.GetReleasedHolds()) == 0 {
				t.Error("the list of released holds claims to be complete, and lacks the one that was released")
			}
			pass()
			if holds := get().GetHolds(); len(holds) > 0 {
				t.Errorf("the controller undid the override: %v", holds)
			}
		})
	}
}

func TestAMemberThatRegisteredBeforeTheUpgradeCanJoinAfterIt(t *testing.T) {
	for name, first := range map[string]struct{ leader, joiner build }{
		"all new":    {today, today},
		"old leader": {released, today},
		"old joiner": {today, released},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, first.leader)
			flags := []string{
				"--name", "m2", "--data-dir", "m2", "--listen", testenv.FreeAddr(t), "--peer-listen", testenv.FreeAddr(t),
				"--ticket", s.ctl(today, "ticket create --role consensus-member"),
			}
			await := func(p *process, endings ...string) string {
				testenv.Eventually(t, "m2 gets on", func() error {
					for _, ending := range endings {
						if strings.Contains(p.log.String(), ending) {
							return nil
						}
					}
					return fmt.Errorf("it said %q", p.log)
				})
				return p.log.String()
			}
			p := s.launch("m2", first.joiner(t, "curatord"), flags...)
			await(p, "waiting for an admin")
			must(t, p.cmd.Process.Kill())
			<-p.done

			s.restartMember(today, "m1")
			s.awaitUpgrade(`all members: +2\n`)
			s.ctl(today, "cluster upgrade --finalize")
			s.ctl(today, "node approve m2")
			if said := await(s.launch("m2", today(t, "curatord"), flags...), "serving", "cannot join"); strings.Contains(said, "cannot join") {
				t.Errorf("today's curatord was refused: %s", said)
			}
		})
	}
}

func TestAJoinerThatWasRolledBackGetsNoVote(t *testing.T) {
	s := newSite(t, today)
	flags := []string{
		"--name", "m2", "--data-dir", "m2", "--listen", testenv.FreeAddr(t), "--peer-listen", testenv.FreeAddr(t),
		"--ticket", s.ctl(today, "ticket create --role consensus-member"),
	}
	p := s.launch("m2", today(t, "curatord"), flags...)
	s.ctl(today, "node wait m2 --for state=NEW")
	must(t, p.cmd.Process.Kill())
	<-p.done
	s.ctl(today, "cluster upgrade --finalize")
	s.ctl(today, "node approve m2")
	fails(t, "run a newer curatord", s.dir, released(t, "curatord"), flags...)
	s.ctl(today, "ticket create --timeout 20s")
}

func TestFinalizingWaitsForAMemberThatWasRolledBackAndIsDown(t *testing.T) {
	s := newSite(t, today)
	builds := map[string]build{"m1": today, "m2": released, "m3": today}
	for _, name := range []string{"m2", "m3"} {
		s.addMember(builds[name], name, "--ticket", s.ctl(today, "ticket create --auto-approve --role consensus-member"))
	}
	s.lead("m2", builds)
	s.restartMember(released, "m3")
	s.stop("m3")
	s.restartMember(today, "m2")
	s.awaitUpgrade(`m2 +\S+ +2`)
	s.ctlFails(today, "cluster upgrade --finalize", "m3")
}
