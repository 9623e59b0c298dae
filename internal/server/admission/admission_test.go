package admission

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

type fleet struct {
	pending int
	level   node.FeatureLevel
}

func (f fleet) Count(state node.State) int {
	if state == node.Pending {
		return f.pending
	}
	return 0
}

func (f fleet) FeatureLevel() node.FeatureLevel { return f.level }

func (fleet) Members() []*node.Node         { return nil }
func (fleet) Policy() *budget.Policy        { return &budget.Policy{} }
func (fleet) BudgetRecords() budget.Records { return budget.Records{} }

// conflict says whether another agent was heard.
type conflict bool

func (c conflict) HasConflictingAgent(string, uint64) bool { return bool(c) }

func (conflict) HasListened(string, uint64) bool { return true }

func (conflict) IsHealthy(string) bool { return true }

// newLeader has heard no other agent yet.
type newLeader struct{ conflict }

func (newLeader) HasListened(string, uint64) bool { return false }

func record(state node.State, key byte, roles ...node.Role) *node.Node {
	n := node.New("web-1", time.Unix(1, 0))
	n.State, n.Key, n.Roles = state, []byte{key}, roles
	return n
}

func TestCheck(t *testing.T) {
	var (
		operator  = Caller{Kind: User, Name: "oncall", Role: storagev1.UserRole_USER_ROLE_OPERATOR}
		admin     = Caller{Kind: User, Name: "admin", Role: storagev1.UserRole_USER_ROLE_ADMIN}
		agent     = Caller{Kind: Node, Name: "web-1", Key: identity.Fingerprint{1}}
		enrolling = Caller{Kind: Enrolling, Name: "web-1"}

		up, another          = record(node.Up, 1), record(node.Up, 2)
		pending              = record(node.Pending, 1)
		requested, cleaning  = record(node.Requested, 1), record(node.Decommissioning, 1)
		member, futureMember = record(node.Up, 1, node.ConsensusMember), record(node.Standby, 1, node.ConsensusMember)
	)
	for name, c := range map[string]struct {
		request       Request
		before, after *node.Node
		fleet         fleet
		want          fault.Reason
	}{
		"an operator edits a member":        {Request{Caller: operator}, member, member, fleet{}, fault.None},
		"nobody edits":                      {Request{}, up, up, fleet{}, fault.Denied},
		"a ticket is good only to enrol":    {Request{Caller: enrolling}, up, up, fleet{}, fault.Denied},
		"a node edits itself":               {Request{Caller: agent}, up, up, fleet{}, fault.None},
		"a node edits another":              {Request{Caller: agent}, another, another, fleet{}, fault.Denied},
		"a node deletes itself":             {Request{Caller: agent}, up, nil, fleet{}, fault.Denied},
		"an operator makes a member":        {Request{Caller: operator}, up, member, fleet{}, fault.Denied},
		"an operator asks for the role":     {Request{Caller: operator, Action: AddMember}, member, member, fleet{}, fault.Denied},
		"an operator approves a member":     {Request{Caller: operator, Action: Approve}, futureMember, futureMember, fleet{}, fault.Denied},
		"an operator replaces a member":     {Request{Caller: operator, Action: Replace}, member, member, fleet{}, fault.Denied},
		"an operator deletes a member":      {Request{Caller: operator, QuorumChecked: true}, member, nil, fleet{}, fault.Denied},
		"an admin deletes a member":         {Request{Caller: admin, QuorumChecked: true}, member, nil, fleet{}, fault.None},
		"an old member enrols":              {Request{Caller: enrolling, Action: Enrol}, nil, futureMember, fleet{level: 1}, fault.None},
		"an old member enrols too late":     {Request{Caller: enrolling, Action: Enrol}, nil, futureMember, fleet{level: 2}, fault.MemberTooOld},
		"an old member commits too late":    {Request{Caller: agent}, futureMember, member, fleet{level: 2}, fault.MemberTooOld},
		"the last node that may wait":       {Request{Caller: enrolling, Action: Enrol}, nil, pending, fleet{pending: 19_999}, fault.None},
		"one node too many waits":           {Request{Caller: enrolling, Action: Enrol}, nil, pending, fleet{pending: 20_000}, fault.EnrolmentThrottled},
		"a waiting node is edited":          {Request{Caller: operator}, pending, pending, fleet{pending: 20_000}, fault.None},
		"the only agent begins":             {Request{Caller: agent, Action: BeginCleanup, Heartbeats: conflict(false)}, requested, cleaning, fleet{}, fault.None},
		"one of two agents begins":          {Request{Caller: agent, Action: BeginCleanup, Heartbeats: conflict(true)}, requested, cleaning, fleet{}, fault.WrongState},
		"one of two agents begins again":    {Request{Caller: agent, Action: BeginCleanup, Heartbeats: conflict(true)}, cleaning, cleaning, fleet{}, fault.WrongState},
		"an agent begins without evidence":  {Request{Caller: agent, Action: BeginCleanup}, requested, cleaning, fleet{}, fault.WrongState},
		"a clean-up begins on the side":     {Request{Caller: agent, Heartbeats: conflict(false)}, requested, cleaning, fleet{}, fault.Denied},
		"an admin begins another's cleanup": {Request{Caller: admin, Action: BeginCleanup, Heartbeats: conflict(false)}, requested, cleaning, fleet{}, fault.Denied},
	} {
		err := Check(Write{Request: &c.request, Before: c.before, After: c.after, Fleet: c.fleet})
		if fault.ReasonOf(err) != c.want || (err == nil) != (c.want == fault.None) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}

	err := Check(Write{Request: &Request{Caller: admin}, Before: member, After: up, Fleet: fleet{}})
	if unchecked, ok := errors.AsType[*QuorumUnchecked](err); !ok || unchecked.NodeID != member.Id {
		t.Errorf("removing a member without a check of the quorum: %v", err)
	}
}

func TestOnlyTheOneAgentOnTheBoundHardwareDoesWhatCannotBeUndone(t *testing.T) {
	const boot, otherBoot = 7<<32 | 1, 8<<32 | 1
	original, other := &node.Hardware{SystemSerial: "A1"}, &node.Hardware{SystemSerial: "B2"}
	before := record(node.Requested, 1)
	before.Hardware, before.HardwareBoot = original, node.BootOf(boot)
	rotated := before.Clone()
	rotated.Key = []byte{2}
	for name, c := range map[string]struct {
		on                   *node.Hardware
		run                  uint64
		heard                Heartbeats
		status, irreversible fault.Reason
	}{
		"the original":                    {original, otherBoot, conflict(false), fault.None, fault.None},
		"the original, with a clone":      {original, boot, conflict(true), fault.None, fault.WrongState},
		"the original, to a new leader":   {original, boot, newLeader{}, fault.None, fault.WrongState},
		"a copy":                          {other, boot, conflict(false), fault.OtherHardware, fault.OtherHardware},
		"a copy with no identity":         {&node.Hardware{}, boot, conflict(false), fault.OtherHardware, fault.OtherHardware},
		"an older agent in the same boot": {nil, boot, conflict(false), fault.None, fault.None},
		"an older agent in another boot":  {nil, otherBoot, conflict(false), fault.None, fault.OtherHardware},
	} {
		check := func(what string, action Action, after *node.Node, want fault.Reason) {
			caller := Caller{Kind: Node, Key: identity.Fingerprint{1}, RunID: c.run, Hardware: c.on}
			err := Check(Write{Request: &Request{Caller: caller, Action: action, Heartbeats: c.heard}, Before: before, After: after, Fleet: fleet{}})
			if fault.ReasonOf(err) != want {
				t.Errorf("%s %s: got %v, want %v", name, what, err, want)
			}
		}
		check("reports its hardware", ReportHardware, before, fault.None)
		check("writes the status", Update, before, c.status)
		check("begins", BeginCleanup, before, c.irreversible)
		check("rotates", Update, rotated, c.irreversible)
	}
}

func TestAFeatureWaitsForEveryMember(t *testing.T) {
	current, old := record(node.Up, 1), record(node.Up, 2)
	current.Member, old.Member, old.Name = &storagev1.Node_Member{FeatureLevel: 2}, &storagev1.Node_Member{}, "laggard"
	if err := new(Request).CheckFeature(2, []*node.Node{current}); !errors.Is(err, ErrLevelsUnchecked) {
		t.Errorf("without asking the members: %v", err)
	}
	asked := &Request{LevelsChecked: true}
	if err := errors.Join(asked.CheckFeature(1, []*node.Node{current, old}), asked.CheckFeature(2, []*node.Node{current})); err != nil {
		t.Error(err)
	}
	if err := asked.CheckFeature(2, []*node.Node{current, old}); fault.ReasonOf(err) != fault.MemberTooOld || !strings.Contains(err.Error(), "on laggard is") {
		t.Errorf("got %v", err)
	}
}
