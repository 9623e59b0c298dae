package decide

import (
	"errors"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/curator/agent/internal/hooks"
	"github.com/nodecurator/nodecurator/curator/agent/internal/statefile"
	"github.com/nodecurator/nodecurator/internal/hardware"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Remember takes a current record into the saved state. An agent calls it before it acts on that record. machine is
// what it runs on, and newID returns a random id.
func Remember(st *statefile.State, n *curatorv1.Node, machine *curatorv1.Hardware, newID func() string) {
	lost := wentBack(n, *st) || lostHold(n, *st) || forgotOtherMachine(n, *st, machine)
	switch {
	case n.GetHardware() != nil:
		st.Hardware = statefile.HardwareOf(n.GetHardware())
	case st.Hardware == nil && hardware.Known(machine):
		st.Hardware = statefile.HardwareOf(machine)
	}
	switch {
	case lost:
		// Later changes can take the version past the saved one again, so only an operator ends the doubt.
		st.RollbackID, st.VersionWithoutRequest = newID(), 0
	case st.RollbackID == n.GetRollbackId() && !nodeview.HasHold(n, nodeview.RolledBackHold):
		st.RollbackID, st.Refused = "", false
	}
	var holds []string
	for _, hold := range n.GetHolds() {
		holds = append(holds, hold.GetName())
	}
	st.Version, st.RequestVersion, st.Holds = n.GetVersion(), n.GetDecommission().GetRequestVersion(), strings.Join(holds, " ")
	if n.GetDecommission() == nil {
		st.VersionWithoutRequest = n.GetVersion()
	}
}

// wentBack reports whether the record is older than one that the agent has seen, or has a request that was gone in one.
func wentBack(n *curatorv1.Node, saved statefile.State) bool {
	requested := n.GetDecommission().GetRequestVersion()
	return n.GetVersion() < saved.Version || requested != 0 && requested <= saved.VersionWithoutRequest
}

// lostHold reports whether a pending request has lost a hold that nobody released.
func lostHold(n *curatorv1.Node, saved statefile.State) bool {
	d := n.GetDecommission()
	if d.GetRequestVersion() != saved.RequestVersion || !d.GetReleasedHoldsComplete() || confirmed(n) {
		return false
	}
	return slices.ContainsFunc(strings.Fields(saved.Holds), func(name string) bool {
		return !nodeview.HasHold(n, name) && !slices.ContainsFunc(d.GetReleasedHolds(), func(r *curatorv1.ReleasedHold) bool { return r.GetName() == name })
	})
}

// forgotOtherMachine reports whether a restore has made the cluster forget another machine with a claim to the node.
func forgotOtherMachine(n *curatorv1.Node, saved statefile.State, machine *curatorv1.Hardware) bool {
	if n.GetRestoredVersion() <= saved.Version {
		return false
	}
	wasCloned := slices.Contains(strings.Fields(saved.Holds), nodeview.ClonedHold) && !nodeview.HasHold(n, nodeview.ClonedHold)
	boundAgain := !hardware.Allows(saved.Hardware.Proto(), machine) && n.GetHardware() != nil && hardware.Allows(n.GetHardware(), machine)
	return wasCloned || boundAgain
}

// RememberRefusal notes that the cluster does not know the agent's key. If it ever does again it has gone back in
// time, and the node may have been another machine since.
func RememberRefusal(st *statefile.State, newID func() string) {
	if st.NodeID != "" {
		st.RollbackID, st.Refused = newID(), true
	}
}

// RollbackSign says why the agent has a RollbackID.
func RollbackSign(saved statefile.State) curatorv1.RollbackSign {
	if saved.Refused {
		return curatorv1.RollbackSign_ROLLBACK_SIGN_ONCE_REFUSED
	}
	return curatorv1.RollbackSign_ROLLBACK_SIGN_OLDER_VERSION
}

var errHookGone = errors.New("the decommission hook has run without success, and is gone now; put it back, so that it can finish")

// CleanupResult returns what a run of the clean-up that ended with err has achieved, or why it counts as a failure.
func CleanupResult(err error, saved statefile.State) (curatorv1.Cleanup, error) {
	switch {
	case err == nil:
		return curatorv1.Cleanup_CLEANUP_DONE, nil
	case !errors.Is(err, hooks.ErrNoHook):
		return 0, err
	case saved.CleanupStarted:
		return 0, errHookGone
	}
	return curatorv1.Cleanup_CLEANUP_NO_HOOK, nil
}
