package admission

import (
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
)

const maxPending = 20_000

func roomForPending(w Write) error {
	if w.enters(node.Pending) && w.Fleet.Count(node.Pending) >= maxPending {
		return fault.New(fault.EnrolmentThrottled, "%d nodes are waiting for approval, which is the limit; approve or reject some first", maxPending)
	}
	return nil
}
