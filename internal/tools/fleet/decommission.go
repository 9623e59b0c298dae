package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// DecommissionAsShown acts only on the machine that the user saw: an id outlasts a replacement, but a key does not.
func DecommissionAsShown(ctx context.Context, m curatorv1.ManagementServiceClient, shown *curatorv1.Node, force bool) (*curatorv1.Node, error) {
	for n, tries := shown, 1; ; tries++ {
		resp, err := m.DecommissionNode(ctx, &curatorv1.DecommissionNodeRequest{Id: n.GetId(), ExpectedVersion: n.GetVersion(), Force: force})
		if client.Reason(err) != fault.StaleVersion || tries == 20 {
			return resp.GetNode(), err
		}
		now, err := m.GetNode(ctx, &curatorv1.GetNodeRequest{Id: shown.GetId()})
		if err != nil {
			return nil, err
		}
		n = now.GetNode()
		if n.GetState() != curatorv1.NodeState_NODE_STATE_DECOMMISSIONED && !slices.Equal(n.GetKeyFingerprint(), shown.GetKeyFingerprint()) {
			return nil, fmt.Errorf("%s has changed its key since it was shown, so it may be another machine now and was left alone; see curatorctl history %[1]s", n.GetName())
		}
	}
}

// ConfirmsCleanup reports whether an entry of history says that a machine finished its clean-up.
func ConfirmsCleanup(entry *curatorv1.HistoryEntry) bool {
	cleanup := cmp.Or(entry.GetCleanup(), untypedCleanup(entry))
	return cleanup == curatorv1.Cleanup_CLEANUP_DONE || cleanup == curatorv1.Cleanup_CLEANUP_NO_HOOK
}

// untypedCleanup reads a server of the first feature level, which says it only in words.
func untypedCleanup(entry *curatorv1.HistoryEntry) curatorv1.Cleanup {
	words := map[string]curatorv1.Cleanup{"done": curatorv1.Cleanup_CLEANUP_DONE, "no-hook": curatorv1.Cleanup_CLEANUP_NO_HOOK}
	for _, c := range entry.GetChanges() {
		if c.GetKind() == "cleanup" {
			return words[c.GetNewValue()]
		}
	}
	return curatorv1.Cleanup_CLEANUP_UNSPECIFIED
}
