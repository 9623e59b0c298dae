package cli

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

type rotationView struct {
	// Step is empty if no rotation is under way.
	Step      string `json:"step" yaml:"step"`
	StartTime string `json:"start_time,omitempty" yaml:"start_time,omitempty"`
	StartedBy string `json:"started_by,omitempty" yaml:"started_by,omitempty"`
	CA        string `json:"ca" yaml:"ca"`
	NextCA    string `json:"next_ca,omitempty" yaml:"next_ca,omitempty"`
	// Ready says that a finish needs no force.
	Ready bool `json:"ready" yaml:"ready"`

	Members       []rotationMemberView `json:"members" yaml:"members"`
	MovedNodes    uint32               `json:"moved_nodes" yaml:"moved_nodes"`
	MovedUsers    uint32               `json:"moved_users" yaml:"moved_users"`
	PendingNodes  []pendingView        `json:"pending_nodes" yaml:"pending_nodes"`
	PendingUsers  []pendingView        `json:"pending_users" yaml:"pending_users"`
	OldTickets    []string             `json:"old_tickets" yaml:"old_tickets"`
	Admins        []rotationAdminView  `json:"admins" yaml:"admins"`
	MemberTickets []string             `json:"member_tickets" yaml:"member_tickets"`
	Operators     []string             `json:"operators" yaml:"operators"`
}

type rotationMemberView struct {
	Name string `json:"name" yaml:"name"`
	Step string `json:"step" yaml:"step"`
	Key  string `json:"key" yaml:"key"`
}

type pendingView struct {
	Name    string `json:"name" yaml:"name"`
	Reason  string `json:"reason" yaml:"reason"`
	Version string `json:"version,omitempty" yaml:"version,omitempty"`
}

type rotationAdminView struct {
	Name       string `json:"name" yaml:"name"`
	CreateTime string `json:"create_time" yaml:"create_time"`
	Founder    bool   `json:"founder" yaml:"founder"`
	SinceStart bool   `json:"added_since_start" yaml:"added_since_start"`
}

// pendingReason is a reason's name, and what to do about it for a node and for a user.
type pendingReason struct{ name, forNode, forUser string }

var pendingReasons = map[curatorv1.CARotation_Reason]pendingReason{
	curatorv1.CARotation_REASON_NOT_CONNECTED: {"not-connected", "start its agent", "run a current curatorctl whoami with its config file, or revoke it"},
	curatorv1.CARotation_REASON_MOVING:        {"moving", "wait; if it stays, its agent is too old", ""},
	curatorv1.CARotation_REASON_TOO_OLD:       {"too-old", "upgrade its agent", ""},
	curatorv1.CARotation_REASON_CANNOT_SAVE: {
		"cannot-save", "make its state folder writable", "run curatorctl whoami with a writable copy of its config file, and put that in its place",
	},
}

func viewRotation(r *curatorv1.CARotation) rotationView {
	pending := func(p *curatorv1.CARotation_Pending) pendingView {
		return pendingView{Name: p.GetName(), Reason: pendingReasons[p.GetReason()].name, Version: p.GetVersion()}
	}
	v := rotationView{
		Step: nodeview.RotationStepName(r.GetStep()), StartTime: nodeview.Time(r.GetStartTime()), StartedBy: r.GetStartedBy(),
		CA: hex.EncodeToString(r.GetCa()), NextCA: hex.EncodeToString(r.GetNextCa()),
		Members: convert(r.GetMembers(), func(m *curatorv1.CARotation_Member) rotationMemberView {
			return rotationMemberView{Name: m.GetName(), Step: nodeview.RotationStepName(m.GetStep()), Key: hex.EncodeToString(m.GetKey())}
		}),
		MovedNodes: r.GetMovedNodes(), MovedUsers: r.GetMovedUsers(),
		PendingNodes: convert(r.GetPendingNodes(), pending), PendingUsers: convert(r.GetPendingUsers(), pending),
		OldTickets: append([]string{}, r.GetOldTickets()...), MemberTickets: append([]string{}, r.GetMemberTickets()...),
		Operators: append([]string{}, r.GetOperators()...),
		Admins: convert(r.GetAdmins(), func(a *curatorv1.CARotation_Admin) rotationAdminView {
			since := r.GetStartTime() != nil && a.GetCreateTime().AsTime().After(r.GetStartTime().AsTime())
			return rotationAdminView{Name: a.GetName(), CreateTime: nodeview.Time(a.GetCreateTime()), Founder: a.GetFounder(), SinceStart: since}
		}),
	}
	v.Ready = r.GetStep() == stepMoveClients && len(membersBehind(v))+len(v.PendingNodes)+len(v.PendingUsers) == 0
	return v
}

func membersBehind(v rotationView) (names []string) {
	for _, m := range v.Members {
		if m.Step != v.Step {
			names = append(names, m.Name)
		}
	}
	return names
}

// nextInRotation says what the rotation waits for.
func nextInRotation(v rotationView) string {
	switch behind := membersBehind(v); {
	case v.Step == "":
		return "No rotation is under way."
	case len(behind) > 0:
		return fmt.Sprintf("The step %s waits for %s. Start any member that is down, or remove it.", v.Step, strings.Join(behind, ", "))
	case v.Ready:
		return `All have moved. Bring each "config export" up to date, and then run: curatorctl cluster rotate-ca finish`
	case v.NextCA == "":
		return "The members are about to take the next step."
	}
	return `Nodes and users move to the new CA as they connect. Run "curatorctl cluster rotate-ca finish" once "status" shows that all have.`
}

func rotationSheet(v rotationView) *sheet {
	s := &sheet{}
	rows := [][]string{{"CA:", fmt.Sprintf("%.16s", v.CA)}}
	if v.Step != "" {
		rows = append(rows, []string{"Step:", v.Step}, []string{"Started:", v.StartTime + " by " + v.StartedBy})
	}
	if v.NextCA != "" {
		rows = append(rows, []string{"New CA:", fmt.Sprintf("%.16s", v.NextCA)},
			[]string{"Nodes moved:", fmt.Sprintf("%d of %d", v.MovedNodes, int(v.MovedNodes)+len(v.PendingNodes))},
			[]string{"Users moved:", fmt.Sprintf("%d of %d", v.MovedUsers, int(v.MovedUsers)+len(v.PendingUsers))})
	}
	s.fields("", rows...)
	s.WriteString("\n")
	if v.Step != "" {
		rows = [][]string{{"MEMBER", "STEP TAKEN", "KEY"}}
		for _, m := range v.Members {
			rows = append(rows, []string{m.Name, m.Step, fmt.Sprintf("%.16s", m.Key)})
		}
		s.section("", rows)
		s.WriteString("\n" + leftBehindSheet(v).String() + keyReadersSheet(v).String())
	}
	s.WriteString(nodeview.Printable(nextInRotation(v)) + "\n")
	return s
}

// leftBehindSheet says what a finish would leave behind, and what becomes of each.
func leftBehindSheet(v rotationView) *sheet {
	s, advice := &sheet{}, map[string]pendingReason{}
	for _, reason := range pendingReasons {
		advice[reason.name] = reason
	}
	if len(v.PendingNodes) > 0 {
		rows := [][]string{{"NODE NOT MOVED", "WHY", "AGENT", "WHAT TO DO"}}
		for _, p := range v.PendingNodes {
			rows = append(rows, []string{p.Name, p.Reason, p.Version, advice[p.Reason].forNode})
		}
		s.section("", rows)
		s.WriteString("After a forced finish, each trusts only the old CA until a current agent is started there with a new ticket.\n\n")
	}
	if len(v.PendingUsers) > 0 {
		rows := [][]string{{"USER NOT MOVED", "WHY", "WHAT TO DO"}}
		for _, p := range v.PendingUsers {
			rows = append(rows, []string{p.Name, p.Reason, advice[p.Reason].forUser})
		}
		s.section("", rows)
		s.WriteString("After a forced finish, each needs a new config file.\n\n")
	}
	if len(v.OldTickets) > 0 {
		fmt.Fprintf(s, "Finishing revokes the tickets of the old CA: %s\nReplace those in use with new ones from curatorctl ticket create.\n\n", strings.Join(v.OldTickets, ", "))
	}
	return s
}

// keyReadersSheet names all that could read the new CA's key.
func keyReadersSheet(v rotationView) *sheet {
	s := &sheet{}
	s.WriteString("These can read the new CA's key. Revoke any that may be stolen before a rotation starts, or abort it and start again:\n")
	for _, a := range v.Admins {
		note := ""
		if a.Founder {
			note = ", whose admin.yaml was written to the founder's data folder"
		} else if a.SinceStart {
			note = ", after this rotation began"
		}
		s.WriteString(nodeview.Printable(fmt.Sprintf("  admin %s, added %s%s", a.Name, a.CreateTime, note)) + "\n")
	}
	for _, id := range v.MemberTickets {
		s.WriteString(nodeview.Printable("  ticket "+id+", for a member") + "\n")
	}
	s.WriteString(nodeview.Printable("  members "+strings.Join(convert(v.Members, func(m rotationMemberView) string { return m.Name }), ", ")) + "\n\n")
	if len(v.Operators) > 0 {
		s.WriteString("These operators keep their rights through a rotation. After a theft, revoke any that you do not know:\n")
		s.WriteString(nodeview.Printable("  "+strings.Join(v.Operators, ", ")) + "\n\n")
	}
	return s
}
