package replay

import (
	"encoding/hex"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// rotationFate says what rotations of the CA have done since the backup. They can only be reported, since no event has a
// CA's key.
type rotationFate struct {
	// nextCA is the fingerprint of the CA that the backup's own rotation moves to, or empty.
	nextCA string
	// ownFinished is about that CA. The others are about CAs that the backup lacks.
	ownFinished, otherMade, otherFinished time.Time
}

func newRotationFate(cluster *storagev1.Cluster) (f rotationFate) {
	next := cluster.Rotation.GetNextCa()
	if ca, err := identity.ParseCA(next.GetCertificate(), next.GetKey()); err == nil {
		fingerprint := ca.Fingerprint()
		f.nextCA = hex.EncodeToString(fingerprint[:])
	}
	return f
}

func (f *rotationFate) add(e *event) {
	change := e.CARotation
	if change == nil || change.NextCA == "" {
		return
	}
	switch finished := change.Step == nodeview.RotationStepName(curatorv1.RotationStep_ROTATION_STEP_FINISHED); {
	case finished && change.NextCA == f.nextCA:
		note(&f.ownFinished, e)
	case finished:
		note(&f.otherFinished, e)
	case change.NextCA != f.nextCA:
		note(&f.otherMade, e)
	}
}

func (r *Replay) warnOfRotations() {
	switch f := r.rotation; {
	case !f.otherFinished.IsZero():
		r.warnf("The CA was rotated after the backup, at %s. Agents and config files that moved to the new CA will not trust this cluster, "+
			"and the old CA's key, which may be stolen, is in force again. Restore a backup from after that time if you have one.", stamp(f.otherFinished))
	case !f.otherMade.IsZero():
		r.warnf("A rotation made a new CA after the backup, by %s. Agents and config files that moved to it will not trust this cluster. "+
			"Restore a later backup if you have one.", stamp(f.otherMade))
	case !f.ownFinished.IsZero():
		r.warnf("The backup's rotation of the CA was finished at %s, and is now under way again, with the old CA in force. "+
			"Run curatorctl cluster rotate-ca finish.", stamp(f.ownFinished))
	}
}
