package agent

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/nodecurator/nodecurator/internal/mesh"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// hook is the name of an executable in the hooks folder.
type hook string

const (
	hookChanged      hook = "changed"
	hookMesh         hook = "mesh"
	hookDecommission hook = "decommission"
)

// hookQueue runs one hook at a time, in a goroutine that lasts as long as the hook. A rotation of the key does not
// disturb it. What is owed is a flag or a digest and not a list, so changes that come during a run cost one more.
type hookQueue struct {
	ctx    context.Context // that of Run, which outlives the session that starts a hook
	cancel context.CancelFunc
	// running is the hook whose result is still to be taken from ended, or "", and last the one before.
	running, last hook
	ended         chan error

	// offered is the digest for which the changed hook last started, unless it then failed.
	offered string
	// toldOfCleanup is set once the changed hook has had its one chance to see the roles go before the clean-up.
	toldOfCleanup bool
	meshOwed      bool
	changed, mesh retry
}

func (q *hookQueue) start(ctx context.Context) {
	q.ctx, q.cancel = context.WithCancel(ctx)
	q.ended = make(chan error, 1)
}

// stop ends the running hook, and waits for it.
func (q *hookQueue) stop() {
	q.cancel()
	if q.running != "" {
		<-q.ended //nolint:errcheck // the next start runs the hook again if it is still owed
	}
}

func (q *hookQueue) launch(name hook, limit time.Duration, run func(context.Context) error) {
	q.running = name
	go func() {
		ctx := q.ctx
		if limit > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("it passed its time limit of %s", limit))
			defer cancel()
		}
		q.ended <- run(ctx)
	}()
}

// startHook starts the hook that is owed, if none is running.
func (s *session) startHook(ctx context.Context, n *curatorv1.Node) {
	q := &s.hooks
	if q.running != "" || ctx.Err() != nil {
		return
	}
	if cleanupOwed(n) {
		tell := !q.toldOfCleanup && s.changedOwed(n)
		q.toldOfCleanup = true
		if tell {
			s.startChanged(n)
		} else {
			s.startCleanup(ctx)
		}
		return
	}
	q.toldOfCleanup = false // a restore can take a node back
	changed := s.changedOwed(n) && s.due(&q.changed)
	meshed := q.meshOwed && mesh.Includes(n.GetState()) && s.due(&q.mesh)
	switch {
	case meshed && (!changed || q.last == hookChanged): // they take turns, so that neither can starve the other
		q.meshOwed = false
		q.launch(hookMesh, s.cfg.HookTimeout, func(ctx context.Context) error { return s.runHook(ctx, hookMesh, n) })
	case changed:
		s.startChanged(n)
	}
}

func (a *agent) changedOwed(n *curatorv1.Node) bool {
	if a.cfg.HooksDir == "" {
		return false
	}
	now := digest(n)
	return now != a.hooks.offered && now != a.folder.state().Applied
}

func (a *agent) startChanged(n *curatorv1.Node) {
	now := digest(n)
	a.hooks.offered = now
	a.hooks.launch(hookChanged, a.cfg.HookTimeout, func(ctx context.Context) error {
		// A full disk is no reason to keep a change from the hook. reconcile saves the state again, and logs.
		_ = a.folder.update(func(st *state) { st.Applied = "" })
		err := a.runHook(ctx, hookChanged, n)
		if err == nil {
			_ = a.folder.update(func(st *state) { st.Applied = now })
		}
		return err
	})
}

func (a *agent) hookEnded(err error) {
	q := &a.hooks
	q.last, q.running = q.running, ""
	if q.ctx.Err() != nil {
		return
	}
	failed := err != nil && !errors.Is(err, errNoHook)
	switch {
	case q.last == hookDecommission && failed:
		a.cleanupFailed(err)
	case q.last == hookChanged && failed:
		q.offered = ""
		q.changed.failed(a.log, "a hook failed", err)
	case q.last == hookMesh && failed:
		q.meshOwed = true
		q.mesh.failed(a.log, "a hook failed", err)
	case q.last == hookChanged:
		q.changed.reset()
	case q.last == hookMesh:
		q.mesh.reset()
	}
}

// digest covers what the changed hook is run for.
func digest(n *curatorv1.Node) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q", n.GetState(), nodeview.RoleNames(n), nodeview.Labels(n))) // fmt sorts a map
	return hex.EncodeToString(sum[:])
}
