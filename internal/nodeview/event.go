package nodeview

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Entry is one entry of history.
type Entry struct {
	// Time has fractions of a second.
	Time     string   `json:"time" yaml:"time"`
	Actor    string   `json:"actor" yaml:"actor"`
	NodeID   string   `json:"node_id,omitempty" yaml:"node_id,omitempty"`
	NodeName string   `json:"node_name,omitempty" yaml:"node_name,omitempty"`
	Changes  []Change `json:"changes" yaml:"changes"`

	DownSince string `json:"down_since,omitempty" yaml:"down_since,omitempty"`
	LastSeen  string `json:"last_seen,omitempty" yaml:"last_seen,omitempty"`
}

// Change is one value that changed.
type Change struct {
	Kind     string `json:"kind" yaml:"kind"`
	Key      string `json:"key" yaml:"key"`
	OldValue string `json:"old_value" yaml:"old_value"`
	NewValue string `json:"new_value" yaml:"new_value"`
}

// EntryFrom returns the view of an entry.
func EntryFrom(e *curatorv1.HistoryEntry) Entry {
	v := Entry{
		Time: e.GetTime().AsTime().Format(time.RFC3339Nano), Actor: e.GetActor(), NodeID: e.GetNodeId(), NodeName: e.GetNodeName(),
		Changes: []Change{}, DownSince: Time(e.GetDownSince()), LastSeen: Time(e.GetLastSeen()),
	}
	for _, c := range e.GetChanges() {
		v.Changes = append(v.Changes, Change{Kind: c.GetKind(), Key: c.GetKey(), OldValue: c.GetOldValue(), NewValue: c.GetNewValue()})
	}
	return v
}

// Event is one line of "curatorctl events -o json".
type Event struct {
	Kind string `json:"kind"`
	Entry
	// Summary is one printable line for people. Its words may change.
	Summary string `json:"summary"`

	PreviousState string          `json:"previous_state,omitempty"`
	State         string          `json:"state,omitempty"`
	Cleanup       string          `json:"cleanup,omitempty"`
	RevokedKey    string          `json:"revoked_key,omitempty"` // in hex
	Users         []UserChange    `json:"users,omitempty"`
	Tickets       []TicketChange  `json:"tickets,omitempty"`
	CARotation    *RotationChange `json:"ca_rotation,omitempty"`

	RemovedBackupRecipients []string `json:"removed_backup_recipients,omitempty"`

	ClusterID string   `json:"cluster_id"`
	Position  Position `json:"position"`
	Cursor    string   `json:"cursor"`
}

// Position is where an event is kept. The API's message says how it shows a gap.
type Position struct {
	Epoch string `json:"epoch"` // in hex
	// Log is "changes" or "health".
	Log   string `json:"log"`
	Page  uint64 `json:"page"`
	Index uint32 `json:"index"`
	Last  bool   `json:"last"`
}

// UserChange is a user that an event has "created", "changed" or "deleted".
type UserChange struct {
	Name   string `json:"name"`
	Action string `json:"action"`
	// Rights are the new ones of a user who was changed and keeps their key.
	Rights *Rights `json:"rights,omitempty"`
}

// Rights are what a user may do, and until when.
type Rights struct {
	Role       string   `json:"role"`
	ExpireTime string   `json:"expire_time,omitempty"`
	Selector   string   `json:"selector,omitempty"`
	Allow      []string `json:"allow,omitempty"`
	OwnHolds   []string `json:"own_holds,omitempty"`
}

func rightsOf(u *curatorv1.User) *Rights {
	if u == nil {
		return nil
	}
	return &Rights{
		Role: lowerName(u.GetRole(), "USER_ROLE_"), ExpireTime: Time(u.GetExpireTime()),
		Selector: u.GetScope().GetSelector(), Allow: ActionNames(u.GetScope().GetAllow()), OwnHolds: u.GetScope().GetOwnHolds(),
	}
}

// TicketChange is the same for a ticket.
type TicketChange struct {
	ID     string `json:"id"`
	Action string `json:"action"`
	Uses   uint32 `json:"uses,omitempty"`
}

// RotationChange is the step that a rotation of the CA has reached, such as "finished". The fingerprints are in hex.
type RotationChange struct {
	Step   string `json:"step"`
	CA     string `json:"ca"`
	NextCA string `json:"next_ca,omitempty"`
}

// RotationStepName returns a word such as "move-clients", or "" for no step.
func RotationStepName(step curatorv1.RotationStep) string { return lowerName(step, "ROTATION_STEP_") }

// EventFrom returns the view of an event.
func EventFrom(e *curatorv1.Event) Event {
	at := e.GetPosition()
	v := Event{
		Kind: e.GetKind(), Entry: EntryFrom(e.GetEntry()), Summary: summary(e),
		PreviousState: StateName(e.GetPreviousState()), State: StateName(e.GetState()), Cleanup: CleanupName(e.GetEntry().GetCleanup()),
		RevokedKey: hex.EncodeToString(e.GetRevokedKey()), ClusterID: e.GetClusterId(), Cursor: e.GetCursor(),
		Position: Position{Epoch: fmt.Sprintf("%016x", at.GetEpoch()), Log: "changes", Page: at.GetPage(), Index: at.GetIndex(), Last: at.GetLast()},
	}
	v.RemovedBackupRecipients = e.GetRemovedBackupRecipients()
	if at.GetHealth() {
		v.Position.Log = "health"
	}
	if r := e.GetCaRotation(); r != nil {
		v.CARotation = &RotationChange{Step: RotationStepName(r.GetStep()), CA: hex.EncodeToString(r.GetCa()), NextCA: hex.EncodeToString(r.GetNextCa())}
	}
	for _, u := range e.GetUsers() {
		v.Users = append(v.Users, UserChange{Name: u.GetName(), Action: lowerName(u.GetAction(), "ACTION_"), Rights: rightsOf(u.GetUpdated())})
	}
	for _, t := range e.GetTickets() {
		v.Tickets = append(v.Tickets, TicketChange{ID: t.GetId(), Action: lowerName(t.GetAction(), "ACTION_"), Uses: t.GetUses()})
	}
	return v
}

func summary(e *curatorv1.Event) string {
	const maxChanges = 3
	entry := e.GetEntry()
	name := entry.GetNodeName()
	switch e.GetKind() {
	case "down":
		return name + " is down"
	case "up":
		if since := entry.GetDownSince(); since != nil {
			return fmt.Sprintf("%s is back after %v", name, entry.GetTime().AsTime().Sub(since.AsTime()).Round(time.Second))
		}
		return name + " is back"
	case "reboot":
		return name + " has rebooted"
	case "backup":
		return entry.GetActor() + " took a backup"
	case "delete":
		return entry.GetActor() + " deleted " + name
	}
	var words []string
	for i, c := range entry.GetChanges() {
		if i == maxChanges {
			words = append(words, fmt.Sprintf("%d more", len(entry.GetChanges())-i))
			break
		}
		words = append(words, fmt.Sprintf("%.200s", ChangeInWords(c)))
	}
	return Printable(fmt.Sprintf("%s changed %s: %s", entry.GetActor(), cmp.Or(name, "the cluster"), strings.Join(words, "; ")))
}

// ChangeInWords returns a text such as "label rack: r4 -> r5", which may not be printable.
func ChangeInWords(c *curatorv1.Change) string {
	what := strings.TrimSpace(c.GetKind() + " " + c.GetKey())
	switch {
	case c.GetKind() == "health" || c.GetKind() == "backup":
		return what + ": " + c.GetNewValue()
	case c.GetKind() == "role" && c.GetNewValue() == "":
		return what + ": removed"
	case c.GetKind() == "role":
		return what + ": added"
	}
	return what + ": " + cmp.Or(c.GetOldValue(), "(none)") + " -> " + cmp.Or(c.GetNewValue(), "(none)")
}

// EventKinds are the kinds of events and of their changes.
var EventKinds = []string{
	"health", "down", "up", "reboot", "create", "delete", "state", "name", "label", "annotation", "capacity", "role", "hold", "instance", "key",
	"clone", "hardware", "disk", "cleanup", "attestation", "maintenance", "ticket", "user", "budget", "config", "cluster", "backup", "ca",
}

// CheckEventKind refuses a word that is none of [EventKinds], which would silently match nothing.
func CheckEventKind(kind string) error {
	if !slices.Contains(EventKinds, kind) {
		return fmt.Errorf("there is no kind of event %.40q; use %s", kind, strings.Join(EventKinds, ", "))
	}
	return nil
}
