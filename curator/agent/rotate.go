package agent

import (
	"context"

	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A rotation has three steps: save the next key beside the old one, have the cluster take it, and drop the old one.
// Between the first and the last the cluster may know either. So the agent goes on with the old key, keeps offering
// the same next key, and turns to that one only once the old one is refused or the cluster has said yes.

func (s *session) rotateKey(ctx context.Context) {
	done := s.try(ctx, &s.retries.rotate, "cannot rotate the key", func(ctx context.Context) error {
		err := s.folder.Update(func(st *statefile.State) {
			if st.NextKey == "" {
				st.NextKey = string(identity.NewKey().PEM())
			}
		})
		if err != nil {
			return err
		}
		next, err := identity.ParseKey([]byte(s.folder.State().NextKey))
		if err != nil {
			return err
		}
		_, err = s.api(s.conn).RotateKey(ctx, &curatorv1.RotateKeyRequest{PublicKey: next.Public(), RunId: s.runID, Hardware: s.hardware})
		return err
	})
	if done {
		s.end(errRotated)
	}
}

// tryNextKey tells a rotation that took effect from a deletion, after the old key was refused. It returns errRotated
// for the first. Otherwise both keys stay, since a restore could bring either back.
func (a *agent) tryNextKey(ctx context.Context) error {
	conn, err := a.dial(a.folder.State().NextKey, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := a.whoAmI(ctx, conn); err != nil {
		return err
	}
	return errRotated
}

func (a *agent) adoptNextKey() {
	// If this fails, the file still has the new key as the next one, and reconcile tries again.
	_ = a.folder.Update(func(st *statefile.State) { st.Key, st.NextKey = st.NextKey, "" })
	a.log.Info("rotated the key")
}
