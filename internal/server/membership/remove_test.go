package membership

import (
	"fmt"
	"strings"
	"testing"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestARemovalNeedsAHealthyQuorumOfTheRest(t *testing.T) {
	// H is a healthy voter, d a dead one, and l a learner. The first is the one to remove.
	for _, c := range []struct {
		members            string
		embedded, external string
	}{
		{"H", "last member", "last member"},
		{"Hl", "last member", "last member"},
		{"lH", "", ""},
		{"HH", "", ""},
		{"HHH", "", ""},
		{"dHH", "", ""},
		{"HHd", "only 1 of 2", ""},
		{"HHdl", "only 1 of 2", ""},
		{"HHHd", "", ""},
		{"HHHdd", "only 2 of 4", ""},
		{"dHHHd", "", ""},
	} {
		var members []*curatorv1.Member
		for i, kind := range c.members {
			members = append(members, &curatorv1.Member{NodeId: fmt.Sprint(i), Voter: kind != 'l', Healthy: kind != 'd'})
		}
		for embedded, complaint := range map[bool]string{true: c.embedded, false: c.external} {
			if err := checkRemoval(members, "0", embedded); (err == nil) != (complaint == "") || !strings.Contains(fmt.Sprint(err), complaint) {
				t.Errorf("%s, embedded %v: %v", c.members, embedded, err)
			}
		}
	}
}
