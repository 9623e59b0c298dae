package decide

import (
	"cmp"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// maxFailureBytes is how much of a failure the cluster keeps.
const maxFailureBytes = 1 << 10

// Progress is how far an agent has come with its hooks and its clean-up. A crash loses it, which only repeats work.
// What is owed is a flag or a digest and not a list, so changes that come during a run cost one more run.
type Progress struct {
	// Running is the hook that has started and not yet ended, or empty.
	Running hooks.Name
	// MeshOwed says that the mesh hook has yet to see the WireGuard file.
	MeshOwed bool
	// Failure is why the clean-up last failed, until that is reported.
	Failure string
	// RebootFailure is the same for the hooks of a reboot.
	RebootFailure string
	// ReportedHardware says that the cluster has heard from this run what it is on.
	ReportedHardware bool

	previous hooks.Name
	// offered is the digest for which the changed hook last started, unless it then failed.
	offered        string
	ranLastChanged bool
	// request is that of the ACTIVE reboot for which the last hook started. readyFor is the one for which the ready hook
	// has succeeded.
	request, readyFor time.Time
}

// Observe forgets a clean-up that the record no longer asks for, as after a restore.
func (p *Progress) Observe(n *curatorv1.Node) {
	if !CleanupOwed(n) {
		p.Failure, p.ranLastChanged = "", false
	}
	if !p.request.Equal(RebootRequest(n)) {
		p.RebootFailure = ""
	}
}

// Start notes that the hook of an action has started for the record n.
func (p *Progress) Start(action Action, n *curatorv1.Node) {
	p.request = RebootRequest(n)
	switch action {
	case Reboot:
		p.Running, p.RebootFailure = hooks.Reboot, ""
	case RunReadyHook:
		p.Running = hooks.Ready
	case CleanUp:
		p.Running, p.ranLastChanged = hooks.Decommission, true
	case RunMeshHook:
		p.Running, p.MeshOwed = hooks.Mesh, false
	default:
		p.Running, p.offered, p.ranLastChanged = hooks.Changed, Digest(n), action == RunLastChangedHook
	}
}

// End notes that the running hook has ended, and returns which it was. failure is nil if it succeeded.
func (p *Progress) End(failure error) hooks.Name {
	p.previous, p.Running = p.Running, ""
	if failure == nil {
		if p.previous == hooks.Ready {
			p.readyFor = p.request
		}
		return p.previous
	}
	text := cmp.Or(failure.Error(), "the clean-up failed without saying why")
	text = strings.ToValidUTF8(text[:min(len(text), maxFailureBytes)], "?")
	switch p.previous {
	case hooks.Mesh:
		p.MeshOwed = true
	case hooks.Decommission:
		p.Failure = text
	case hooks.Changed:
		p.offered = ""
		fallthrough // a reboot waits for it
	default:
		if !p.request.IsZero() {
			p.RebootFailure = text
		}
	}
	return p.previous
}
