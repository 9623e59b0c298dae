package budget

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const unknown = curatorv1.Health_HEALTH_UNKNOWN

func TestEachGroupHasItsOwnPlaces(t *testing.T) {
	s := newSite(t, &storagev1.Budget{Selector: "!spare", Per: []string{"site", "rack"}, MaxOut: &limit{Count: 1}},
		"a site=x rack=1", "b site=x rack=1", "c site=x rack=1", "d site=y rack=1", "no-rack site=x", "no-site rack=1", "spare site=x rack=1 spare=yes")
	s.maintain("c", "b", "a", "d", "no-rack", "no-site", "spare")
	s.expect("b:MAX_OUT a:MAX_OUT no-site:MAX_OUT")
	s.node("c").EndMaintenance()
	s.expect("a:MAX_OUT no-site:MAX_OUT")
}

func TestWhatCountsAsOut(t *testing.T) {
	for reason, takeOut := range map[string]func(*site){
		"down":                 func(s *site) { s.setHealth("a", down) },
		"health not known yet": func(s *site) { s.setHealth("a", unknown) },
		"in maintenance":       func(s *site) { s.maintain("a") },
		"rebooting":            func(s *site) { s.reboot("a") },
		"about to clean up":    func(s *site) { s.decommission("a") },
		"draining": func(s *site) {
			s.must(s.node("a").Hold("kubernetes", "", "a controller", ""))
			s.maintain("a")
		},
		"cleaning up": func(s *site) {
			s.decommission("a")
			s.expect("")
			s.must(s.node("a").BeginDecommission())
		},
		"overdue": func(s *site) {
			s.must(s.node("a").StartMaintenance(node.MaintenanceRequest{For: time.Hour}, s.now))
			s.expect("")
			s.now = s.now.Add(2 * time.Hour)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			s := newSite(t, &storagev1.Budget{MaxOut: &limit{Count: 1}}, "a", "b")
			takeOut(s)
			s.decommission("b")
			s.expect("b:MAX_OUT")
			if got := nodeview.UsersInWords(s.forecast().GetWaits()[0].GetUse()); got != "a ("+reason+")" {
				t.Errorf("the budget is used by %s", got)
			}
		})
	}
}

func TestANodeThatIsDownUsesNothingMore(t *testing.T) {
	s := newSite(t, &storagev1.Budget{MaxOut: &limit{Count: 1}}, "a", "b", "c")
	s.maintain("a")
	s.expect("")
	s.setHealth("b", down)
	s.setHealth("c", down)
	s.maintain("b")
	s.decommission("c")
	s.expect("")
	// It would be wiped as one more machine that works.
	s.setHealth("c", healthy)
	s.expect("c:MAX_OUT")
}

func TestAPercentageIsRoundedDownAndAllowsOne(t *testing.T) {
	for size, want := range map[int]int{1: 1, 9: 1, 19: 1, 20: 2, 39: 3} {
		var names []string
		for i := range size {
			names = append(names, fmt.Sprint("n", i))
		}
		s := newSite(t, &storagev1.Budget{MaxOut: &limit{Percent: 10}}, names...)
		s.maintain(names...)
		if got := size - int(s.forecast().GetWaiting()); got != want {
			t.Errorf("%d of %d go, want %d", got, size, want)
		}
	}
}

func TestRelabellingGetsNoNodePast(t *testing.T) {
	s := newSite(t, &storagev1.Budget{Selector: "env=prod", Per: []string{"rack"}, MaxOut: &limit{Count: 1}}, "a env=prod rack=1", "b env=prod rack=1")
	s.maintain("a")
	s.decommission("b")
	s.expect("b:MAX_OUT")
	for _, change := range [][]string{{"b", "rack=2"}, {"b", "env-"}, {"a", "rack=3"}, {"a", "env-"}} {
		s.label(change[0], change[1])
		s.expect("b:MAX_OUT")
	}
	s.node("a").EndMaintenance()
	s.expect("")
}

func TestTheWindowSlidesAndOutlastsTheRecords(t *testing.T) {
	s := newSite(t, &storagev1.Budget{MaxWipes: &limit{Percent: 50}, Window: int64(time.Hour)}, "a", "b", "c", "d")
	s.decommission("a", "b", "c", "d")
	s.expect("c:MAX_WIPES d:MAX_WIPES")
	first := s.now
	s.wipe("a")
	s.now = first.Add(10 * time.Minute)
	s.wipe("b")
	s.nodes = s.nodes[2:]
	s.expect("c:MAX_WIPES d:MAX_WIPES")
	if f := s.forecast(); !f.Waits[0].NextTime.AsTime().Equal(first.Add(time.Hour)) || !f.EarliestFinish.AsTime().Equal(first.Add(70*time.Minute)) {
		t.Errorf("the forecast is %v", f)
	}
	if wait := s.ledger().ForcedVerdict(s.node("c")); wait == nil {
		t.Error("force gets past the window")
	}
	s.now = first.Add(time.Hour - 1)
	s.expect("c:MAX_WIPES d:MAX_WIPES")
	s.now = first.Add(70 * time.Minute)
	s.expect("d:MAX_WIPES") // half of the two that are left
}

func TestOnlyADecommissionIsDelayed(t *testing.T) {
	s := newSite(t, &storagev1.Budget{WipeDelay: int64(time.Minute)}, "a", "b")
	s.maintain("b")
	s.decommission("a")
	s.now = s.now.Add(time.Minute - 1)
	s.expect("a:WIPE_DELAY")
	s.now = s.now.Add(1)
	s.expect("")
}

func TestAFreezeStopsAllThatHasNotBegun(t *testing.T) {
	s := newSite(t, nil, "active", "draining", "rebooting", "wiping")
	s.must(s.node("draining").Hold("kubernetes", "", "a controller", ""))
	s.maintain("active", "draining")
	s.reboot("rebooting")
	s.decommission("wiping")
	s.expect("")
	s.must(Freeze(s.cluster, "an incident", "oncall", s.now))
	s.expect("draining:FROZEN rebooting:FROZEN wiping:FROZEN")
	s.cluster.Freeze = nil
	s.expect("")
}

func TestRebootsWithoutAMaxOutGoOneAtATime(t *testing.T) {
	s := newSite(t, &storagev1.Budget{WipeDelay: 1}, "a", "b", "c", "off")
	s.setHealth("off", down)
	s.reboot("off", "a", "b", "c")
	s.expect("off:AGENT b:ONE_AT_A_TIME c:ONE_AT_A_TIME")
	s.setHealth("a", down)
	s.expect("off:AGENT b:ONE_AT_A_TIME c:ONE_AT_A_TIME")
	s.node("a").EndMaintenance()
	s.expect("off:AGENT c:ONE_AT_A_TIME")
}

func TestTheOtherMembersKeepAQuorum(t *testing.T) {
	s := newSite(t, &storagev1.Budget{MaxOut: &limit{Count: 10}}, "a", "b", "c")
	for _, host := range []string{"a", "b", "c"} {
		s.addMember(host)
	}
	s.setHealth("member-on-c", down)
	s.reboot("a")
	s.maintain("b")
	s.expect("a:QUORUM b:QUORUM")
	s.setHealth("member-on-c", healthy)
	s.expect("b:QUORUM")
	s.external = true
	s.expect("")
}

func TestAHoldOfTheSameNameComesBack(t *testing.T) {
	s := newSite(t, &storagev1.Budget{WipeDelay: int64(time.Minute)}, "a")
	s.must(s.node("a").Hold(nodeview.BudgetHold, "ask finance", "", ""))
	s.decommission("a")
	s.expect("a:WIPE_DELAY")
	s.now = s.now.Add(time.Minute)
	s.expect("")
	if err := s.node("a").BeginDecommission(); !strings.Contains(fmt.Sprint(err), "ask finance") {
		t.Errorf("the clean-up begins with %v", err)
	}
}

func TestABadBudgetIsRefused(t *testing.T) {
	one := &curatorv1.BudgetLimit{Count: 1}
	for want, b := range map[string]*curatorv1.Budget{
		"would limit nothing": {},
		"go together":         {MaxWipes: one},
		"give that too":       {Per: []string{"rack"}, WipeDelay: durationpb.New(time.Second)},
		"names rack twice":    {Per: []string{"rack", "rack"}, MaxOut: one},
		"the limit is 4":      {Per: []string{"a", "b", "c", "d", "e"}, MaxOut: one},
		"from 1% to 100%":     {MaxOut: &curatorv1.BudgetLimit{Percent: 101}},
		"from 0 to a year":    {WipeDelay: durationpb.New(-time.Second)},
		"selector":            {Selector: "a=(", MaxOut: one},
		"the limit is 1024":   {Selector: strings.Join(slices.Repeat([]string{"a"}, 600), ","), MaxOut: one},
	} {
		if err := Update(&storagev1.Budget{Name: "b"}, b, Fields); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAForcedMachineThatStaysDeadCountsForOneWindowOnly(t *testing.T) {
	s := newSite(t, &storagev1.Budget{MaxWipes: &limit{Count: 1}, Window: int64(time.Hour)}, "dead", "b", "c")
	s.setHealth("dead", down)
	s.force("dead")
	s.decommission("b", "c")
	s.expect("b:MAX_WIPES c:MAX_WIPES")
	s.now = s.now.Add(time.Hour)
	s.expect("c:MAX_WIPES")
	// Its clean-up would count anew.
	s.wipe("b")
	s.setHealth("dead", unknown)
	s.expect("dead:MAX_WIPES c:MAX_WIPES")
}

// A forced node cannot report a hook that is added later, so only its agent can tell.
func TestAForcedNodeDoesNotWaitForAHookToBeReported(t *testing.T) {
	s := newSite(t, nil, "forced", "asked")
	s.cluster.Config = &storagev1.Cluster_Config{RequireCleanup: true}
	for _, n := range s.nodes {
		n.Status.CleanupHook = storagev1.CleanupHook_CLEANUP_HOOK_ABSENT
	}
	s.force("forced")
	s.decommission("asked")
	s.expect("asked:PROTECTED")
}

func TestForcedNodesThatComeBackDoNotWaitForEachOther(t *testing.T) {
	s := newSite(t, &storagev1.Budget{MaxOut: &limit{Count: 1}}, "a", "b", "c")
	s.force("a", "b")
	s.setHealth("a", unknown)
	s.setHealth("b", unknown)
	s.maintain("c")
	s.expect("b:MAX_OUT c:MAX_OUT")
	s.wipe("a")
	s.expect("c:MAX_OUT")
	s.setHealth("b", down)
	s.expect("")
}
