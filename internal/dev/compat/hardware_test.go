//go:build !race

package compat

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// A snapshot from before an upgrade has the older agent in it, which says nothing of its hardware.
func TestTheReleasedAgentCleansUpABoundNodeOnlyOnceItIsAccepted(t *testing.T) {
	t.Parallel()
	s := newSite(t, today)
	s.startAgent(today, "web", s.ctl(today, "ticket create --auto-approve"), "--host-root", testenv.HostRoot(t, "ORIGINAL"))
	s.stop("web")
	s.startAgent(released, "web", "")
	s.ctl(today, "node decommission web")
	testenv.Eventually(t, "the flag", func() error {
		if out := s.ctl(today, "node get web -o json"); !strings.Contains(out, "other_hardware") {
			return fmt.Errorf("the node is %s", out)
		}
		return nil
	})
	s.wantWiped()
	s.ctl(today, "node accept-hardware web")
	s.ctl(today, "node wait web --for state=DECOMMISSIONED")
	s.wantWiped("web")
}

func TestACopyIsNotWipedByTheReleasedServerEither(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	original := []string{"--host-root", testenv.HostRoot(t, "ORIGINAL")}
	s.startAgent(today, "web", s.ctl(today, "ticket create --auto-approve"), original...)
	s.stop("web")
	must(t, os.CopyFS(s.path("copy"), os.DirFS(s.path("web"))))
	s.ctl(today, "node decommission web")
	s.launch("copy", today(t, "curator-agent"), "--state-dir", "copy", "--hooks-dir", "hooks", "--host-root", testenv.HostRoot(t, "COPY"))
	for _, step := range []string{"first", "second"} {
		s.ctl(today, "node label web seen="+step)
		testenv.Eventually(t, "the copy sees the request", func() error {
			if text, _ := os.ReadFile(s.path("copy/node.json")); !strings.Contains(string(text), step) {
				return fmt.Errorf("it has %s", text)
			}
			return nil
		})
	}
	s.stop("copy")
	s.ctl(today, "node decommission web --cancel") // which shows that nothing has begun
	s.wantWiped()
}

// The release approves such a clean-up without a trace, and keeps no roles to bring back.
func TestWhatTheReleaseForcedCanBeHeldButNotCancelled(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	s.startAgent(today, "web", s.ctl(today, "ticket create --auto-approve"))
	s.stop("web")
	s.ctl(today, "node decommission web --force")
	s.restartMember(today, "m1")
	s.ctlFails(today, "node decommission web --cancel", "too late to cancel")
	s.ctl(today, "node hold web wait")
}
