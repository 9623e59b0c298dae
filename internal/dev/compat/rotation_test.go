//go:build !race

package compat

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestReleasedProgramsAndARotationOfTheCA(t *testing.T) {
	t.Parallel()
	s := newSite(t, today)
	awaitStatus := func(pattern string) {
		t.Helper()
		testenv.Eventually(t, "the status matches "+pattern, func() error {
			if status := s.ctl(today, "cluster rotate-ca status"); !regexp.MustCompile(pattern).MatchString(status) {
				return fmt.Errorf("it is %q", status)
			}
			return nil
		})
	}
	restart := func(tools build, name, ticket string) {
		t.Helper()
		s.stop(name)
		s.ctl(today, "node wait "+name+" --for health=HEARTBEAT_TIMEOUT")
		s.startAgent(tools, name, ticket)
	}
	oldTicket := s.ctl(released, "ticket create --auto-approve")
	for _, name := range []string{"upgraded", "left"} {
		s.startAgent(released, name, oldTicket)
	}

	// They work until the finish, even with a config file that today's curatorctl has moved.
	s.ctl(today, "cluster rotate-ca start")
	awaitStatus(`left +too-old .*\nupgraded +too-old`)
	restart(released, "left", oldTicket)
	s.ctl(released, "node label left during=rotation")
	restart(today, "upgraded", oldTicket)
	awaitStatus(`Nodes moved: +1 of 2`)
	s.ctl(today, "cluster rotate-ca finish --force")

	// An agent that is rolled back keeps the new CA, and its stale ticket does nothing once it is upgraded again.
	restart(released, "upgraded", oldTicket)
	restart(today, "upgraded", oldTicket)
	newTicket := s.ctl(released, "ticket create --auto-approve")
	restart(today, "left", newTicket)
	s.startAgent(released, "new", newTicket)
	s.ctl(released, "node decommission new --wait")
	s.wantWiped("new")
}

// The released curatord writes member.json before it sees the feature level, and would drop the keys that it does not know.
func TestARollbackDuringARotationLosesNoKey(t *testing.T) {
	t.Parallel()
	s := newSite(t, today)
	s.ctl(today, "cluster rotate-ca start")
	s.stop("m1")
	before, err := os.ReadFile(s.path("m1/member.json"))
	must(t, err)
	fails(t, "run a newer curatord", s.dir, released(t, "curatord"), s.flags["m1"]...)
	after, err := os.ReadFile(s.path("m1/member.json"))
	must(t, err)
	if !bytes.Equal(before, after) {
		t.Errorf("member.json had %d keys, and has %d", bytes.Count(before, []byte("BEGIN PRIVATE")), bytes.Count(after, []byte("BEGIN PRIVATE")))
	}
	s.startMember(today, "m1")
	s.ctl(today, "cluster rotate-ca finish")
}
