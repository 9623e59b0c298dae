package kube

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	workerLabel       = "node-role.kubernetes.io/worker"
)

func (p *Policy) clusterLabel() string      { return p.LabelPrefix + "/cluster" }
func (p *Policy) instanceTypeLabel() string { return p.LabelPrefix + "/instance-type" }

// reserves reports whether key is one that only the controller may give a value.
func (p *Policy) reserves(key string) bool {
	return key == p.clusterLabel() || key == p.instanceTypeLabel() || key == controlPlaneLabel || key == workerLabel
}

// kubernetesKey returns where a curator label goes. A key that is spoken for is refused even on a node that does not
// use it, so that a Kubernetes label means the same on every Node.
func (p *Policy) kubernetesKey(key string) (string, error) {
	if to, ok := p.Renames[key]; ok {
		return to, nil
	}
	to := p.LabelPrefix + "/" + key
	if p.reserves(to) {
		return "", fmt.Errorf("curator-kube sets %s itself", to)
	}
	for from, target := range p.Renames {
		if target == to {
			return "", fmt.Errorf("%s stands for label %s", to, from)
		}
	}
	if len(validation.IsQualifiedName(to)) > 0 {
		return "", fmt.Errorf("a Kubernetes key must end in a letter or a digit, unlike %s", to)
	}
	return to, nil
}

// wantedLabels returns the labels that rec gives its Node, and a sentence for each that it cannot.
func (p *Policy) wantedLabels(rec *curatorv1.Node) (wanted map[string]string, problems []string) {
	wanted = map[string]string{}
	add := func(what, key, value string) {
		if len(validation.IsValidLabelValue(value)) > 0 {
			problems = append(problems, fmt.Sprintf(
				"%s is skipped: Kubernetes would refuse the value %q, which must end in a letter or a digit and have at most 63 characters.", what, value))
			return
		}
		wanted[key] = value
	}
	add("The cluster's name", p.clusterLabel(), p.Cluster)
	if instanceType := rec.GetInstance().GetInstanceType(); instanceType != "" {
		add("The instance type", p.instanceTypeLabel(), instanceType)
	}
	if rec.GetRoles().GetKubernetesController() != nil {
		wanted[controlPlaneLabel] = ""
	}
	if rec.GetRoles().GetKubernetesWorker() != nil {
		wanted[workerLabel] = ""
	}
	for _, pair := range rec.GetLabels().GetPairs() {
		if source := pair.GetSource(); unapproved(rec) && (source == curatorv1.Source_SOURCE_NODE || source == curatorv1.Source_SOURCE_TICKET) {
			continue // they came with a machine that may yet be rejected
		}
		key, err := p.kubernetesKey(pair.GetKey())
		if err != nil {
			problems = append(problems, fmt.Sprintf("Label %s is skipped: %v; give it another key with --map.", pair.GetKey(), err))
			continue
		}
		add("Label "+pair.GetKey(), key, pair.GetValue())
	}
	return wanted, problems
}

// relabel gives kn the wanted labels, removes those that the controller set earlier, and says what it changed.
func (p *Policy) relabel(kn *corev1.Node, wanted map[string]string) (changes []string) {
	owned := append(strings.Split(kn.Annotations[labelsAnnotation], ","), p.clusterLabel(), p.instanceTypeLabel())
	var set, removed, nowOwned []string
	for _, key := range owned {
		_, has := kn.Labels[key]
		if _, wants := wanted[key]; has && !wants {
			delete(kn.Labels, key)
			removed = append(removed, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		value, has := kn.Labels[key]
		if (key == controlPlaneLabel || key == workerLabel) && value != "" {
			// Only a role label's presence counts. Some distributions give it a value, and would put that back.
			continue
		}
		nowOwned = append(nowOwned, key)
		if !has || value != wanted[key] {
			kn.Labels[key] = wanted[key]
			set = append(set, strings.TrimSuffix(key+"="+wanted[key], "="))
		}
	}
	annotate(kn, labelsAnnotation, strings.Join(nowOwned, ","))
	if len(set) > 0 {
		changes = append(changes, "set "+listSome(set, 6))
	}
	if len(removed) > 0 {
		changes = append(changes, "remove "+listSome(removed, 6))
	}
	return changes
}

// listSome joins the first few items and counts the rest.
func listSome(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}
