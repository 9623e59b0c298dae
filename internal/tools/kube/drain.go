package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/drain"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// drain takes the cordoned kn one step towards deletion. It never waits for a pod, so that a stuck drain occupies no
// worker and a cancel takes effect at once.
func (c *Controller) drain(ctx context.Context, kn *corev1.Node, rec *curatorv1.Node) error {
	left, err := c.evictAll(ctx, kn, rec, decommissionRuns)
	if err == nil && len(left) == 0 {
		return c.finishDrain(ctx, kn, rec)
	}
	if outdated(err) || errors.Is(err, errNotSynced) {
		return err
	}
	return c.drainWaits(ctx, kn, left, err, func(progress string) error {
		_, err := c.hold(ctx, rec, progress)
		return err
	})
}

// drainWaits records what a drain still waits for: the pods that are left, or else why they could not be evicted.
func (c *Controller) drainWaits(ctx context.Context, kn *corev1.Node, left []string, failure error, record func(progress string) error) error {
	progress := fmt.Sprintf("%s left: %s", count(len(left), "pod"), listSome(left, 4))
	if failure != nil {
		progress = failure.Error()
	}
	if err := cmp.Or(failure, record(progress)); err != nil {
		return err
	}
	c.reporter.changed(ctx, kn, corev1.EventTypeNormal, "DrainWaiting", "The drain waits, with "+progress+".")
	return &blockedError{by: blockedByDrain, error: errors.New("the drain is unfinished, with " + progress)}
}

// evictAll evicts each pod, and describes those that are still there. It stops at a record that no longer wants that.
func (c *Controller) evictAll(ctx context.Context, kn *corev1.Node, rec *curatorv1.Node, wanted func(*curatorv1.Node) bool) (left []string, err error) {
	pods, err := c.podsToDrain(ctx, kn)
	if err != nil {
		return nil, err
	}
	refusals, changed := map[string]string{}, false
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		if !c.recordsCurrent() {
			return nil, errNotSynced
		}
		if latest, _ := c.records.Get(rec.GetId()); latest.GetVersion() > rec.GetVersion() && !wanted(latest) {
			return nil, errOutdated
		}
		switch err := c.evict(ctx, &pod); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case apierrors.IsTooManyRequests(err):
			refusals[podName(&pod)] = whyRefused(err)
		case err != nil && !apierrors.IsNotFound(err):
			refusals[podName(&pod)], changed = err.Error(), true
		default:
			changed = true
		}
	}
	if changed {
		// A pod that has finished goes at once, and a failure may mean that the pod was replaced.
		if pods, err = c.podsToDrain(ctx, kn); err != nil {
			return nil, err
		}
	}
	var waiting []string
	for _, pod := range pods {
		switch name := podName(&pod); {
		case refusals[name] != "":
			left = append(left, fmt.Sprintf("%s (%s)", name, refusals[name]))
		case pod.DeletionTimestamp != nil:
			waiting = append(waiting, name+" (terminating)")
		default:
			waiting = append(waiting, name+" (just arrived)")
		}
	}
	return append(left, waiting...), nil // those that need an operator come first
}

// podsToDrain lists the pods that must be gone before kn is deleted, by kubectl's rules.
func (c *Controller) podsToDrain(ctx context.Context, kn *corev1.Node) ([]corev1.Pod, error) {
	helper := drain.Helper{Ctx: ctx, Client: c.Kube, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true}
	if !ready(kn) {
		// No kubelet will confirm that they have ended. To the helper, 0 means waiting for ever.
		helper.SkipWaitForDeleteTimeoutSeconds = max(1, int(math.Ceil(c.DrainGrace.Seconds())))
	}
	list, errs := helper.GetPodsForDeletion(kn.Name)
	if len(errs) > 0 {
		return nil, fmt.Errorf("list the pods: %w", errs[0])
	}
	return list.Pods(), nil
}

// runningPods names the pods of podsToDrain that have not finished.
func (c *Controller) runningPods(ctx context.Context, kn *corev1.Node) (names []string, err error) {
	pods, err := c.podsToDrain(ctx, kn)
	for _, pod := range pods {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			names = append(names, podName(&pod))
		}
	}
	return names, err
}

// evict differs from kubectl's in two ways. It names the UID, since a StatefulSet's next pod has the same name on
// another Node. And it does not sleep when a budget says to retry later.
func (c *Controller) evict(ctx context.Context, pod *corev1.Pod) error {
	return c.Kube.PolicyV1().RESTClient().Post().AbsPath("/api/v1").
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(&policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
			DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
		}).MaxRetries(0).Do(ctx).Error()
}

func whyRefused(err error) string {
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return strings.TrimSuffix(cause.Message, ".") // unlike the error, it names the budget
	}
	return err.Error()
}

// finishDrain deletes kn, which has no pod left, or says in the hold what that waits for. It reads the record again,
// since a cancel or a hold may have come while the pods were looked at.
func (c *Controller) finishDrain(ctx context.Context, kn *corev1.Node, rec *curatorv1.Node) error {
	rec, err := c.readRecord(ctx, rec.GetId())
	if err != nil {
		return err
	}
	d := c.policy.Decide(Subject{Node: kn, Record: rec, Drained: true, Now: time.Now()})
	if !decommissioning(rec) || !slices.Contains([]Action{Delete, Wait, VolumesStuck}, d.Action) {
		return errOutdated
	}
	err = c.act(ctx, kn.Name, kn, rec, d)
	if outdated(err) {
		return err
	}
	_, holdErr := c.hold(ctx, rec, err.Error())
	return cmp.Or(holdErr, err)
}

func ready(kn *corev1.Node) bool {
	return slices.ContainsFunc(kn.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func podName(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
