package readiness

import (
	"cmp"
	"slices"
	"strings"
)

// Status is how one gate stands.
type Status string

// The statuses of a gate.
const (
	Passed Status = "passed"
	// Waiting can still turn into Passed.
	Waiting Status = "waiting"
	// Failed means that waiting would not help.
	Failed Status = "failed"
	// Pending means that an earlier gate is not passing.
	Pending Status = "pending"
	// Skipped means that the plan has no section for the gate.
	Skipped Status = "skipped"
)

// Report is how the site stands. Its lists are never nil, so that scripts can iterate over them.
type Report struct {
	// Ready is true once every gate has passed in the same poll.
	Ready bool `json:"ready"`
	// BlockedBy names the gate that is waiting or has failed.
	BlockedBy      string  `json:"blocked_by,omitempty"`
	TimedOut       bool    `json:"timed_out"`
	DryRun         bool    `json:"dry_run"`
	ElapsedSeconds float64 `json:"elapsed_seconds"`
	// Gates holds all six, in order.
	Gates []Gate `json:"gates"`
	// StillDown is what is not back but that the plan does not require, as far as the gates that ran can see.
	StillDown []Finding `json:"still_down"`
	// LabelChanges is what was written, or in a dry run would be.
	LabelChanges []LabelChange `json:"label_changes"`
}

// Gate is the latest result of one gate.
type Gate struct {
	Name     string    `json:"name"`
	Status   Status    `json:"status"`
	Summary  string    `json:"summary"`
	Blockers []Finding `json:"blockers"`
	Warnings []Finding `json:"warnings"`
}

// Finding says what is wrong with one thing. Its texts may come from other machines, so escape them for a terminal.
type Finding struct {
	// Kind is "node", "namespace", a Kubernetes kind such as "Deployment", or "curator" or "kubernetes" for the
	// service itself.
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Reason string `json:"reason"`
}

func (f Finding) String() string { return strings.TrimSpace(f.Kind+" "+f.Name) + ": " + f.Reason }

// LabelChange is one label that differed from the plan.
type LabelChange struct {
	Node string `json:"node"`
	Key  string `json:"key"`
	// Old is empty if the node lacked the key.
	Old   string `json:"old,omitempty"`
	Value string `json:"value"`
}

func (c LabelChange) String() string {
	text := c.Node + ": " + c.Key + "=" + c.Value
	if c.Old != "" {
		text += " (was " + c.Old + ")"
	}
	return text
}

// sorted returns a copy of findings that is in a stable order and not nil.
func sorted(findings []Finding) []Finding {
	findings = append([]Finding{}, findings...)
	slices.SortStableFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return findings
}
