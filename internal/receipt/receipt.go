package receipt

import (
	"slices"
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Receipt is what the cluster signs. Auditors depend on the keys, so they can be added to but never changed.
type Receipt struct {
	// Outcome is what [nodeview.OutcomeName] returns. Statement says the same in words.
	Outcome   string `json:"outcome"`
	Statement string `json:"statement"`
	IssueTime string `json:"issue_time"`
	// Late says that the decommission ended before IssueTime, under a leader that issued no receipts or in a restore.
	Late bool `json:"late,omitempty"`

	Node        Node   `json:"node"`
	RequestedBy string `json:"requested_by"`
	RequestTime string `json:"request_time"`
	Forced      bool   `json:"forced"`

	Disks        []Disk                  `json:"disks"`
	Excluded     []nodeview.ExcludedDisk `json:"excluded,omitempty"`
	Caveat       string                  `json:"caveat,omitempty"`
	Hook         *Hook                   `json:"hook,omitempty"`
	LastError    string                  `json:"last_error,omitempty"`
	Attestations []nodeview.Attestation  `json:"attestations,omitempty"`

	Hardware *nodeview.Hardware `json:"hardware,omitempty"`
	// Facts are those of the time of the request.
	Facts *nodeview.Facts `json:"facts,omitempty"`

	// Agent is nil if the agent has signed nothing.
	Agent   *Agent  `json:"agent,omitempty"`
	Cluster Cluster `json:"cluster"`
}

// Node is whom a receipt is about.
type Node struct {
	ID         string            `json:"id"`
	Name       string            `json:"name"`
	ExternalID string            `json:"external_id,omitempty"`
	Labels     map[string]string `json:"labels"`
}

// What became of a disk.
const (
	DiskErased = "erased"
	// DiskAttested rests on an operator's statement.
	DiskAttested = "attested"
	DiskFailed   = "failed"
	// DiskGone was in the facts, and the eraser did not find it.
	DiskGone = "gone"
	// DiskNotErased is any other that Curator did not erase. A hook may have.
	DiskNotErased = "not-erased"
)

// Disk is one disk, with what became of it.
type Disk struct {
	nodeview.Disk
	Result       string `json:"result"`
	Method       string `json:"method,omitempty"`
	Sanitization string `json:"sanitization,omitempty"`
	StartTime    string `json:"start_time,omitempty"`
	EndTime      string `json:"end_time,omitempty"`
	Verified     bool   `json:"verified"`
	Error        string `json:"error,omitempty"`
	Note         string `json:"note,omitempty"`
}

// Hook is the last run of the decommission hook.
type Hook struct {
	StartTime string `json:"start_time,omitempty"`
	EndTime   string `json:"end_time,omitempty"`
	Error     string `json:"error,omitempty"`
	Output    string `json:"output,omitempty"`
}

// Agent is the part that the agent has signed. The cluster's signature vouches that the key was the node's.
type Agent struct {
	Version string `json:"version,omitempty"`
	// PublicKey is in PKIX DER form.
	PublicKey []byte   `json:"public_key"`
	Report    Envelope `json:"report"`
}

// Cluster is who signs. Its certificate says which CA to ask for, and is no reason to trust the receipt.
type Cluster struct {
	ID            string `json:"id"`
	Name          string `json:"name"`
	CACertificate string `json:"ca_certificate"`
}

var statements = map[curatorv1.Outcome]string{
	curatorv1.Outcome_OUTCOME_ERASED:      "The agent erased and verified the disks that are marked as erased, and no others.",
	curatorv1.Outcome_OUTCOME_HOOK_ONLY:   "The site's own hook succeeded. Curator erased nothing, and does not know what the hook did.",
	curatorv1.Outcome_OUTCOME_NOTHING_RUN: "Nothing was run. The machine still holds its data.",
	curatorv1.Outcome_OUTCOME_ATTESTED:    "An operator states that the machine or its disks were destroyed by other means. Curator has not checked that.",
	curatorv1.Outcome_OUTCOME_UNCONFIRMED: "The node was written off, and its machine has confirmed no clean-up. It may still hold its data.",
	curatorv1.Outcome_OUTCOME_CANCELLED:   "The forced decommission was cancelled, and the node went back into service. No clean-up was reported.",
}

// lateSuccess is all that is known of a hook-only outcome under a leader that discards reports.
const lateSuccess = "The agent reported success to an older leader, which kept no report. Its hook or its eraser ran, and no erasure is on record."

// Evidence is what a receipt is made from.
type Evidence struct {
	Outcome curatorv1.Outcome
	Time    time.Time
	Late    bool
	// Node has its decommission, and the facts of the time of the request.
	Node     *curatorv1.Node
	Expected []*curatorv1.Disk
	// Report is what Signed holds. Both are nil if the agent has signed nothing.
	Report *curatorv1.CleanupReport
	Signed *curatorv1.SignedCleanupReport
}

// New returns a receipt that lacks only its cluster.
func New(e Evidence) *Receipt {
	n, erasure := nodeview.From(e.Node), e.Report.GetErasure()
	d := n.Decommission
	r := &Receipt{
		Outcome: nodeview.OutcomeName(e.Outcome), Statement: statements[e.Outcome], IssueTime: e.Time.UTC().Format(time.RFC3339), Late: e.Late,
		Node:        Node{ID: n.ID, Name: n.Name, ExternalID: n.ExternalID, Labels: n.Labels},
		RequestedBy: d.RequestedBy, RequestTime: d.RequestTime, Forced: d.Forced, LastError: d.LastError, Attestations: d.Attestations,
		Disks: e.disks(), Excluded: nodeview.ExcludedFrom(erasure.GetExcluded()), Caveat: erasure.GetCaveat(),
		Hardware: n.Hardware, Facts: n.Facts,
	}
	if e.Late && e.Outcome == curatorv1.Outcome_OUTCOME_HOOK_ONLY {
		r.Statement = lateSuccess
	}
	if r.Facts != nil {
		r.Facts.ErasePlan = nil // what was only meant to happen must not pass for what did
	}
	if h := e.Report.GetHook(); h != nil {
		r.Hook = &Hook{StartTime: nodeview.Time(h.GetStartTime()), EndTime: nodeview.Time(h.GetEndTime()), Error: h.GetError(), Output: h.GetOutput()}
	}
	if e.Signed != nil {
		r.Agent = agentPart(e.Signed, e.Report.GetAgentVersion())
	}
	return r
}

// disks lists those that the eraser took on, and then the other expected or attested ones.
func (e Evidence) disks() []Disk {
	erasure, attested := e.Report.GetErasure(), Attested(e.Node.GetDecommission())
	outstanding := Account(erasure, e.Expected, attested)
	wholeMachine := slices.ContainsFunc(e.Node.GetDecommission().GetAttestations(), func(a *curatorv1.Attestation) bool { return len(a.GetDisks()) == 0 })
	unerased := func(isOutstanding bool, otherwise string) string {
		if !isOutstanding || wholeMachine {
			return DiskAttested
		}
		return otherwise
	}

	disks := []Disk{}
	for _, d := range erasure.GetDisks() {
		disk := Disk{
			Disk: nodeview.DiskFrom(d.GetDisk()), Method: nodeview.MethodName(d.GetMethod()),
			StartTime: nodeview.Time(d.GetStartTime()), EndTime: nodeview.Time(d.GetEndTime()), Error: d.GetError(), Note: d.GetNote(),
		}
		switch isOutstanding := slices.Contains(outstanding.Unerased, d); {
		case Erased(d):
			disk.Result, disk.Sanitization, disk.Verified = DiskErased, nodeview.SanitizationName(d.GetSanitization()), true
		case d.GetError() != "":
			disk.Result = unerased(isOutstanding, DiskFailed)
		default:
			disk.Result = unerased(isOutstanding, DiskNotErased)
		}
		disks = append(disks, disk)
	}
	absent := DiskGone
	if erasure == nil {
		absent = DiskNotErased
	}
	found := Found(erasure)
	for _, d := range slices.Concat(Without(e.Expected, found), Without(Without(attested, found), e.Expected)) {
		disks = append(disks, Disk{Disk: nodeview.DiskFrom(d), Result: unerased(slices.Contains(outstanding.Gone, d), absent)})
	}
	return disks
}
