//go:build !race

package compat

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestScopesAndCascadesOverWhatTheReleaseStored(t *testing.T) {
	t.Parallel()
	s := newSite(t, released)
	for _, line := range []string{
		"user add alice --role admin --out earlier.yaml", "user add innocent --role viewer --out innocent.yaml --config earlier.yaml",
		"ticket create --config earlier.yaml", "user revoke alice",
		"user add alice --role admin --out alice.yaml", "user add between --role admin --out between.yaml --config alice.yaml",
		"user add carol --role operator --out carol.yaml --config between.yaml",
		"ticket create --config between.yaml", "ticket create --config carol.yaml", "user revoke between",
		"user add dave --role admin --out dave.yaml", "user add erin --role viewer --out erin.yaml --config dave.yaml",
		"user add kube --role operator --out kube.yaml", "node hold m1 kubernetes --config kube.yaml",
	} {
		s.ctl(released, line)
	}
	// That leader would ignore each of these flags.
	s.ctlFails(today, "user add narrow --role operator --allow label --out narrow.yaml", "too old")
	s.ctlFails(today, "user revoke alice --dry-run", "too old")
	s.ctlFails(today, "user revoke alice --cascade", "too old")

	s.restartMember(today, "m1")
	said := s.ctl(today, "user revoke alice --cascade")
	if !strings.Contains(said, "user carol revoked") || strings.Count(said, "\nticket ") != 2 || strings.Contains(said, "innocent") {
		t.Errorf("the cascade said:\n%s", said)
	}

	s.ctl(today, "user update kube --allow hold")
	s.ctlFails(today, "node release m1 kubernetes --config kube.yaml", "--own-hold kubernetes")
	s.ctl(today, "user update kube --own-hold kubernetes")
	s.ctl(today, "node release m1 kubernetes --config kube.yaml")

	// Without history, any user who is younger than dave may be his.
	s.ctl(today, "cluster config --history-max-age 1ms")
	c, err := client.DialFile(s.path("m1/admin.yaml"))
	must(t, err)
	defer c.Close()
	testenv.Eventually(t, "history no longer tells", func() error {
		plan, err := c.Management().RevokeUser(t.Context(), &curatorv1.RevokeUserRequest{Name: "dave", Cascade: true, DryRun: true})
		if err == nil && (len(plan.Users) > 0 || !slices.Equal(plan.UnknownMaker, []string{"erin", "kube"})) {
			return fmt.Errorf("the plan is %v", plan)
		}
		return err
	})
}
