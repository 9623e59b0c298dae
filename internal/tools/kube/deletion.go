package kube

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// decideGone is for a Node that has no record, or a DECOMMISSIONED one. Nothing has drained it.
func (p *Policy) decideGone(s Subject) Decision {
	kn, rec := s.Node, s.Record
	fact := "It has no record"
	if rec != nil {
		fact = "Its record is DECOMMISSIONED"
	}
	action := Prune
	switch stamp := p.stampOf(kn); {
	case stamp == stampedElsewhere:
		return Decision{Action: Ignore, Reason: fact + ", but another curator cluster stamped it, so it is left alone."}
	case stamp == unstamped && !p.PruneUnknown:
		return Decision{Action: Ignore, Reason: fact + ", but it was never stamped, so it is left alone without --prune-unknown."}
	case kn.Annotations[memberAnnotation] != "" && !p.PruneUnknown:
		return Decision{Action: Ignore, Reason: fact + ", but it was a member's, so it is left alone without --prune-unknown."}
	case stamp == unstamped:
		fact += " and --prune-unknown is set"
	case rec == nil:
		fact += " and this cluster stamped it"
	case stampedByAnother(kn, rec) || otherMachine(kn, rec):
		// As after a restore to a time when the name was another machine's: this Node's own record is absent.
		fact = "It has no record of its own and its name is a DECOMMISSIONED node's"
	default:
		action = Delete
		fact += " and this cluster stamped it"
	}
	if holds := p.holdsAhead(rec); len(holds) > 0 {
		// A forced decommission can be held, and then cancelled.
		return Decision{Action: Wait, BlockedBy: blockedByHold, Reason: fmt.Sprintf("%s, but it is not deleted before the release of %s.", fact, nameHolds(holds))}
	}
	if ready(kn) && len(s.Pods) > 0 && !p.DeleteUndrained {
		return Decision{Action: Spare, BlockedBy: blockedByPods, Reason: fmt.Sprintf(
			"%s, but it is Ready and runs %s (%s), so it is not deleted; enrol its machine again, drain it with kubectl, or run with --delete-undrained.",
			fact, count(len(s.Pods), "pod"), listSome(s.Pods, 4))}
	}
	return p.afterVolumes(s, action, fact)
}

// afterVolumes deletes a Node that has no pod to wait for, because of fact, once its volumes have detached.
func (p *Policy) afterVolumes(s Subject, deletion Action, fact string) Decision {
	volumes := attachedVolumes(s.Node)
	// Only a kubelet can unmount, so there is nothing to wait for on a Node that is not Ready.
	if !ready(s.Node) || volumes == "" || len(s.Pods) > 0 {
		return Decision{Action: deletion, Reason: fact + ", so it is deleted."}
	}
	var next *corev1.Node
	since, err := time.Parse(time.RFC3339, s.Node.Annotations[drainedAnnotation])
	if err != nil {
		since, next = s.Now, s.Node.DeepCopy()
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, drainedAnnotation, since.UTC().Format(time.RFC3339))
	}
	// The annotation may be left from a request that was cancelled while no controller ran.
	waited := min(s.Now.Sub(since), s.Now.Sub(s.Record.GetDecommission().GetRequestTime().AsTime()))
	switch {
	case p.VolumeTimeout > 0 && waited < p.VolumeTimeout:
		return Decision{Action: Wait, BlockedBy: blockedByDrain, Node: next, Reason: fact + ", but has " + volumes + "."}
	case !p.IgnoreStuckVolumes:
		return Decision{Action: VolumesStuck, BlockedBy: blockedByVolume, Node: next, Reason: fmt.Sprintf(
			"%s, but after %s has %s; a clean-up could erase what is attached, so detach it, or delete the Node to go on.", fact, p.VolumeTimeout, volumes)}
	}
	return Decision{Action: deletion, Node: next, Reason: fmt.Sprintf("%s; --ignore-stuck-volumes is set, so it is deleted with %s.", fact, volumes)}
}

// decideDrained is for a Node whose drain has no pod left.
func (p *Policy) decideDrained(s Subject) Decision {
	d := p.afterVolumes(s, Delete, "It is drained")
	if holds := p.holdsAhead(s.Record); d.Action == Delete && len(holds) > 0 {
		// A kubelet registers only as it starts, so a cancel could not bring a deleted Node back.
		return Decision{Action: Wait, BlockedBy: blockedByHold, Node: d.Node, Reason: "It is drained, but is not deleted before the release of " + nameHolds(holds) + "."}
	}
	return d
}

// attachedVolumes describes the volumes that are attached to kn, or is empty.
func attachedVolumes(kn *corev1.Node) string {
	var names []string
	for _, volume := range kn.Status.VolumesAttached {
		names = append(names, string(volume.Name))
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return fmt.Sprintf("%s still attached: %s", count(len(names), "volume"), listSome(names, 4))
}

// holdsAhead names the holds that must go before the Node of rec is deleted. Controllers like this one go in the order
// of their holds' names, so that no two wait for each other.
func (p *Policy) holdsAhead(rec *curatorv1.Node) (names []string) {
	for _, hold := range rec.GetHolds() {
		signer, _ := splitReason(hold)
		peer := strings.HasPrefix(hold.GetOwner(), ownerPrefix) || hold.GetOwner() == "" && signer != ""
		if name := hold.GetName(); name != p.HoldName && (!peer || placedByCluster(hold) || name < p.HoldName) {
			names = append(names, name)
		}
	}
	return names
}

func nameHolds(names []string) string {
	if len(names) == 1 {
		return "the hold " + names[0]
	}
	return "the holds " + strings.Join(names, ", ")
}
