package kube

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// An Action is the kind of a Decision. It is also the reason of the Event that reports it.
type Action string

// The actions.
const (
	// None is for a name with no Node and no hold.
	None Action = "None"
	// Agree is for a Node that matches its record.
	Agree Action = "Agree"
	// Ignore is for a Node that is not this cluster's to delete, or whose record nobody has vouched for.
	Ignore Action = "Ignore"
	// ForeignHold is for a record that another Kubernetes cluster holds.
	ForeignHold Action = "ForeignHold"
	// ForeignNode only keeps the hold on a record whose Node another curator cluster stamped.
	ForeignNode Action = "ForeignNode"
	// Refuse is for a record that the controller does not understand.
	Refuse Action = "Refuse"
	// Sync brings a Node, or the hold on its record, into line.
	Sync Action = "Sync"
	// Pause is Sync for a decommission that an operator has to confirm.
	Pause Action = "Pause"
	// Drain cordons a Node, evicts its pods and deletes it.
	Drain Action = "Drain"
	// Delete deletes the Node of a decommissioned machine.
	Delete Action = "Delete"
	// Prune deletes a Node for the absence of its record, if the guard allows that.
	Prune Action = "Prune"
	// Release releases the hold of a record that has no Node.
	Release Action = "Release"
)

// irreversible reports whether a later pass could not make good an action that was based on stale data.
func (a Action) irreversible() bool { return a == Drain || a == Delete || a == Prune || a == Release }

// A Decision says what must happen under one name.
type Decision struct {
	Action Action
	// Reason is one sentence, for the dry run, the log and the Event.
	Reason string
	// Node is what the Node must become, or nil if it needs no write.
	Node *corev1.Node
	// Problems has a sentence for each part of the record that the Node cannot take.
	Problems []string
}

// Decide returns what must happen so that kn agrees with rec. Either is nil if it is known not to exist. It changes
// neither.
func (p *Policy) Decide(kn *corev1.Node, rec *curatorv1.Node) Decision {
	if err := checkRecord(rec); err != nil {
		return Decision{Action: Refuse, Reason: fmt.Sprintf("The record is malformed, so nothing is written: %v.", err)}
	}
	switch holder := p.otherHolder(rec); {
	case holder != "":
		return Decision{Action: ForeignHold, Reason: fmt.Sprintf("The hold %q is that of Kubernetes cluster %s, and this is %s, so nothing is written; "+
			"check the kubeconfig and --hold-name, or if this cluster replaces that one, run with --adopt-holds %[2]s.", p.HoldName, holder, p.KubeID)}
	case kn == nil && findHold(rec, p.HoldName) != nil:
		return Decision{Action: Release, Reason: fmt.Sprintf("No Node exists, so the hold %q is released.", p.HoldName)}
	case kn == nil:
		return Decision{Action: None, Reason: "No Node exists."}
	case gone(rec):
		return p.decideGone(kn, rec)
	case unapproved(rec) && rec.GetInstance() == nil:
		// Anyone with a ticket can choose this name. A stamp would let the rejection delete the Node.
		return Decision{Action: Ignore, Reason: "Its record is not approved and no inventory lists it, so it is left alone."}
	}
	if marks := p.foreignMarks(kn); marks != "" {
		return Decision{Action: ForeignNode, Reason: "Another curator cluster stamped it, so it is left alone; to adopt it, remove " + marks + "."}
	}
	return p.decidePresent(kn, rec)
}

func gone(rec *curatorv1.Node) bool {
	return rec == nil || rec.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
}

func unapproved(rec *curatorv1.Node) bool {
	return rec.GetState() == curatorv1.NodeState_NODE_STATE_NEW
}

func requested(rec *curatorv1.Node) bool {
	return rec.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSION_REQUESTED
}

func decommissioning(rec *curatorv1.Node) bool {
	return requested(rec) || rec.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONING
}

// paused reports whether rec's decommission came back with a restore, and so may have been cancelled since the backup.
func paused(rec *curatorv1.Node) bool { return requested(rec) && findHold(rec, restoredHold) != nil }

func (p *Policy) decideGone(kn *corev1.Node, rec *curatorv1.Node) Decision {
	fact := "It has no record"
	if rec != nil {
		fact = "Its record is DECOMMISSIONED"
	}
	stamp := p.stampOf(kn)
	switch id := kn.Annotations[recordIDAnnotation]; {
	case stamp == stampedElsewhere:
		return Decision{Action: Ignore, Reason: fact + ", but another curator cluster stamped it, so it is left alone."}
	case stamp == unstamped && !p.PruneUnknown:
		return Decision{Action: Ignore, Reason: fact + ", but it was never stamped, so it is left alone without --prune-unknown."}
	case stamp == unstamped:
		return Decision{Action: Prune, Reason: fact + " and --prune-unknown is set, so it is deleted."}
	case rec != nil && id != "" && id != rec.GetId():
		// As after a restore to a time when the name was another machine's: this Node's own record is absent.
		return Decision{Action: Prune, Reason: "The record that stamped it is gone and its name is a DECOMMISSIONED node's, so it is deleted."}
	case rec != nil:
		return Decision{Action: Delete, Reason: fact + " and this cluster stamped it, so it is deleted."}
	}
	return Decision{Action: Prune, Reason: fact + " and this cluster stamped it, so it is deleted."}
}

func (p *Policy) decidePresent(kn *corev1.Node, rec *curatorv1.Node) Decision {
	next := kn.DeepCopy()
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, clusterIDAnnotation, p.ClusterID)
	annotate(next, recordIDAnnotation, rec.GetId())
	if next.Labels == nil {
		next.Labels = map[string]string{}
	}

	var changes []string
	wanted, problems := p.wantedLabels(rec)
	switch id := p.providerID(kn.Name); kn.Spec.ProviderID {
	case id:
	case "":
		next.Spec.ProviderID = id
		changes = append(changes, "set the provider ID "+id)
	default:
		problems = append(problems, fmt.Sprintf(
			"The provider ID is %.300q, not %q, and cannot change; to replace it, delete the Node and restart its kubelet.", kn.Spec.ProviderID, id))
	}
	annotate(next, problemsAnnotation, strings.Join(problems, "\n"))
	changes = append(changes, p.relabel(next, wanted)...)
	next.Spec.Taints = slices.DeleteFunc(next.Spec.Taints, func(t corev1.Taint) bool { return t.Key == uninitializedTaint })
	if len(next.Spec.Taints) < len(kn.Spec.Taints) {
		changes = append(changes, "lift the uninitialized taint")
	}
	changes = append(changes, cordon(next, rec)...)

	d := Decision{Problems: problems}
	if len(changes) == 0 && !maps.Equal(next.Annotations, kn.Annotations) {
		changes = append(changes, "update its annotations")
	}
	if len(changes) > 0 {
		d.Node = next
	}
	if findHold(rec, p.HoldName).GetReason() != p.sign(heldReason) {
		changes = append(changes, fmt.Sprintf("keep the hold %q on the record", p.HoldName))
	}
	switch {
	case paused(rec):
		d.Action, d.Reason = Pause, fmt.Sprintf(
			"Its decommission came back with a restore, so the drain waits until that is cancelled or the hold %q is released.", restoredHold)
	case decommissioning(rec):
		d.Action, d.Reason = Drain, "It is being decommissioned, so it is cordoned, drained and deleted."
	case len(changes) > 0:
		d.Action, d.Reason = Sync, "It differs from its record: "+strings.Join(changes, "; ")+"."
	default:
		d.Action, d.Reason = Agree, "It agrees with its record."
	}
	return d
}

// cordon cordons the Node of a machine that is being decommissioned, and otherwise lifts a cordon that the controller placed.
func cordon(kn *corev1.Node, rec *curatorv1.Node) (changes []string) {
	_, ours := kn.Annotations[cordonAnnotation]
	switch {
	case decommissioning(rec) && !paused(rec) && !kn.Spec.Unschedulable:
		kn.Spec.Unschedulable = true
		annotate(kn, cordonAnnotation, "true")
		return []string{"cordon it"}
	case !decommissioning(rec) && ours:
		kn.Spec.Unschedulable = false
		annotate(kn, cordonAnnotation, "")
		return []string{"lift the cordon of a decommission that no longer stands"}
	}
	return nil
}

// checkRecord refuses what the API says that a record cannot be, and states that a later version may add.
func checkRecord(rec *curatorv1.Node) error {
	if rec == nil {
		return nil
	}
	if rec.GetId() == "" || rec.GetVersion() == 0 {
		return errors.New("it has no id or no version")
	}
	state := rec.GetState()
	if _, known := curatorv1.NodeState_name[int32(state)]; !known || state == curatorv1.NodeState_NODE_STATE_UNSPECIFIED {
		return fmt.Errorf("this version of curator-kube does not know state %d", state)
	}
	var patch labels.Patch
	for _, pair := range rec.GetLabels().GetPairs() {
		patch.Upsert = append(patch.Upsert, labels.Label{Key: pair.GetKey(), Value: pair.GetValue()})
	}
	return patch.Validate()
}
