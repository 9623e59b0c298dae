package node

import (
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// State is where a node is in its life.
type State = storagev1.State

// The states, in the order of a life. Pending is called NEW outside.
const (
	Expected        = storagev1.State_STATE_EXPECTED
	Pending         = storagev1.State_STATE_NEW
	Standby         = storagev1.State_STATE_STANDBY
	Up              = storagev1.State_STATE_UP
	Requested       = storagev1.State_STATE_DECOMMISSION_REQUESTED
	Decommissioning = storagev1.State_STATE_DECOMMISSIONING
	Decommissioned  = storagev1.State_STATE_DECOMMISSIONED
)

// States lists them all.
var States = []State{Expected, Pending, Standby, Up, Requested, Decommissioning, Decommissioned}

// StateName returns the name that users know, such as "UP", or "" for no state.
func StateName(s State) string {
	if s == storagev1.State_STATE_UNSPECIFIED {
		return ""
	}
	return strings.TrimPrefix(s.String(), "STATE_")
}

// Active reports whether the node may watch the fleet, and is expected to send heartbeats.
func (n *Node) Active() bool {
	return n.State == Up || n.State == Requested || n.State == Decommissioning
}

// CheckDelete says whether the record may go.
func (n *Node) CheckDelete(force bool) error {
	switch {
	case force:
		return nil
	case n.HasRole(ConsensusMember):
		return fault.New(fault.WrongState, "%[1]s is a member; first run curatorctl node role remove consensus-member %[1]s", n.Name)
	case n.Active():
		return n.wrongState("deleted", "decommission it first, or use --force to drop the record and leave the machine as it is")
	case len(n.Roles) > 0:
		return fault.New(fault.WrongState, "%s has the role %s; remove its roles first, or use --force", n.Name, RoleName(n.Roles[0]))
	}
	return n.checkOnlyBudgetHolds()
}

func (n *Node) wrongState(verb, wayOut string) error {
	return fault.New(fault.WrongState, "%s is %s and cannot be %s: %s", n.Name, StateName(n.State), verb, wayOut)
}
