// Package admission is the one place that says whether a caller may make a change to a node now. The store calls
// [Check] for every node write, after the node's own rule has accepted it, so no handler can skip it.
//
// The package does no I/O and reads no clock. What is not in the record comes in as an argument.
package admission

import (
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/budget"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// Request is who asks for a write and for what, with the evidence that is not stored.
type Request struct {
	Caller Caller
	Action Action
	// Needs is what a user's scope must allow. Without it the write is refused to a user whom a scope restricts.
	Needs UserActions
	// AdmittedRole is the role that a user had when the call was let in.
	AdmittedRole storagev1.UserRole
	// TicketMaker is the user whose ticket an enrolment uses, with the rights that bind it.
	TicketMaker Caller

	// Heartbeats is what the leader has heard from agents. Without it no clean-up or rotation is approved.
	Heartbeats Heartbeats
	// QuorumChecked says that the caller holds the membership lock, and has found that the cluster can do without
	// the member that the write removes.
	QuorumChecked bool
	// LevelsChecked says that every member has just been asked for its feature level.
	LevelsChecked bool
	// Census is the fleet's size and health, a moment ago. Without it nothing is approved that a budget bears on.
	Census *budget.Census
}

// An Action names a request that the records before and after do not reveal, as when it changes nothing.
type Action int

// The actions.
const (
	// Update is any request without a rule of its own.
	Update Action = iota
	Enrol
	Approve
	AddMember
	Replace
	BeginCleanup
	BeginReboot
	RotateKey
	ReportHardware
)

// Heartbeats is what the leader knows of the agents that run under a node's identity.
type Heartbeats interface {
	// HasConflictingAgent reports whether another agent than this run may be alive.
	HasConflictingAgent(nodeID string, runID uint64) bool
	// HasListened reports whether the leader would have heard such an agent by now.
	HasListened(nodeID string, runID uint64) bool
	IsHealthy(nodeID string) bool
}

// Fleet is the rest of the records, as they are before the write.
type Fleet interface {
	Count(node.State) int
	FeatureLevel() node.FeatureLevel
	Members() []*node.Node
	Policy() *budget.Policy
	BudgetRecords() budget.Records
}

// Write is one change to one node. Before is nil for a new node, and After is nil for a deleted one.
type Write struct {
	*Request
	Before, After *node.Node
	Fleet         Fleet
}

// rules are asked in this order. Those that deny the caller come first, so that nobody is told to fix something else
// for a change that they may not make anyway.
var rules = []func(Write) error{
	knownCaller,
	ownRecordOnly,
	withinScope,
	withinTicketMakersScope,
	adminForMembers,
	ownAgentBeginsCleanup,
	adminReleasesBudgetHold,
	quorumBeforeRemoval,
	memberSupportsLevel,
	roomForPending,
	boundHardwareOnly,
	oneAgentOnly,
	deadMachinesOnly,
	protectedMachines,
	newRequestsQueue,
	forcedWithinBudget,
	turnsWithinBudget,
	rebootKeepsPlace,
	healthyAfterReboot,
}

// Check returns why a write is refused, or nil.
func Check(w Write) error {
	for _, rule := range rules {
		if err := rule(w); err != nil {
			return err
		}
	}
	return nil
}

// enters reports whether the write takes the node into a state.
func (w Write) enters(state node.State) bool {
	return w.After != nil && w.After.State == state && (w.Before == nil || w.Before.State != state)
}
