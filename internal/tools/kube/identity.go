package kube

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A hold's owner names the Kubernetes cluster that has the Node. Only that cluster can say that the Node is gone: to
// any other, as through a wrong kubeconfig, every Node looks gone.
const ownerPrefix = "kubernetes/"

var kubeIDSyntax = regexp.MustCompile(`^[0-9a-f]{8}$`)

func (p *Policy) owner() string { return ownerPrefix + p.KubeID }

// readKubeID returns the start of kube-system's UID, which lasts as long as the Kubernetes cluster.
func (c *Controller) readKubeID(ctx context.Context) (string, error) {
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("identify the Kubernetes cluster: %w", err)
	}
	id := fmt.Sprintf("%.8s", namespace.UID)
	if !kubeIDSyntax.MatchString(id) {
		return "", fmt.Errorf("identify the Kubernetes cluster: the UID of kube-system, %q, is not a UUID", namespace.UID)
	}
	return id, nil
}

// checkKubeID fails if another Kubernetes cluster now answers at the address, as after its etcd was wiped.
func (c *Controller) checkKubeID(ctx context.Context) error {
	id, err := c.readKubeID(ctx)
	if err == nil && id != c.policy.KubeID {
		return fmt.Errorf("the Kubernetes cluster was %s and is now %s, so the hold stays; if it was rebuilt, restart with --adopt-holds %[1]s", c.policy.KubeID, id)
	}
	return err
}

// otherHolder returns the id of the Kubernetes cluster that holds rec, if that is another one.
func (p *Policy) otherHolder(rec *curatorv1.Node) string {
	hold := findHold(rec, p.HoldName)
	id := strings.TrimPrefix(hold.GetOwner(), ownerPrefix)
	if id == "" {
		id, _ = splitReason(hold)
	}
	if id == p.KubeID || id == p.AdoptHolds {
		return ""
	}
	return id
}
