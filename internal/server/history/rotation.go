package history

import (
	"fmt"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/server/store"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// describeRotation adds the step that a change has taken a rotation of the CA to, and returns it, or nil for none.
func describeRotation(changes *node.Changes, before, after *store.Cluster) *storagev1.HistoryPage_RotationChange {
	from, to := before.Rotation.GetStep(), after.Rotation.GetStep()
	if from == to {
		return nil
	}
	ca, next := before.CA.Fingerprint(), after.NextCA
	if after.Rotation == nil {
		to, next = storagev1.RotationStep_ROTATION_STEP_FINISHED, before.NextCA
		if after.CA.Is(before.CA) {
			to = storagev1.RotationStep_ROTATION_STEP_ABORTED
		}
	}
	changes.Add("ca", "rotation", nodeview.RotationStepName(curatorv1.RotationStep(from)), nodeview.RotationStepName(curatorv1.RotationStep(to)))
	changes.Add("ca", "fingerprint", fmt.Sprintf("%.8x", ca), fmt.Sprintf("%.8x", after.CA.Fingerprint()))
	change := &storagev1.HistoryPage_RotationChange{Step: to, Ca: ca[:]}
	if next != nil {
		fingerprint := next.Fingerprint()
		change.NextCa = fingerprint[:]
	}
	return change
}
