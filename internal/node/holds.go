package node

import (
	"fmt"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

const (
	maxHolds       = 16
	maxReasonBytes = 1 << 10
	restoredHold   = "restored"
	clonedHold     = "cloned"
	noSource       = storagev1.Source_SOURCE_UNSPECIFIED
)

// Hold places a hold, or changes its reason.
func (n *Node) Hold(name, reason string) error {
	if err := validateHoldName(name); err != nil {
		return err
	}
	if len(reason) > maxReasonBytes {
		return fault.Field("hold.reason", "the reason has %d bytes; the limit is %d", len(reason), maxReasonBytes)
	}
	if n.State == Decommissioning || n.State == Decommissioned {
		return n.wrongState("held", "a hold only keeps a decommission from starting")
	}
	if _, held := find(n.Holds, name); !held && len(n.Holds) >= maxHolds {
		return fault.New(fault.Limit, "%s has %d holds, which is the limit; release one first", n.Name, maxHolds)
	}
	n.Holds = put(n.Holds, name, reason, noSource)
	return nil
}

// Release lifts a hold, if the node has it.
func (n *Node) Release(name string) error {
	n.Holds = drop(n.Holds, name)
	return validateHoldName(name)
}

func validateHoldName(name string) error {
	if labels.ValidateKey(name) != nil {
		return fault.Field("hold", "hold name %.70q is not valid; %s", name, keyGrammar)
	}
	return nil
}

func (n *Node) checkNoHolds() error {
	if len(n.Holds) == 0 {
		return nil
	}
	held := make([]string, len(n.Holds))
	for i, h := range n.Holds {
		held[i] = fmt.Sprintf("%q", h.Key)
		if h.Value != "" {
			held[i] += fmt.Sprintf(" (%.100q)", h.Value)
		}
	}
	return fault.New(fault.Held, "%[1]s is waiting on hold %[2]s; when that is safe, run curatorctl node release %[1]s HOLD",
		n.Name, strings.Join(held, ", "))
}
