package kube

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// maintenanceRuns reports whether the Node of rec must be cordoned and drained for a maintenance now. A freeze pauses one
// that is still DRAINING.
func maintenanceRuns(rec *curatorv1.Node) bool {
	draining := rec.GetMaintenance().GetPhase() == curatorv1.MaintenancePhase_MAINTENANCE_PHASE_DRAINING
	return nodeview.OutForMaintenance(rec) && (!draining || nodeview.BudgetReason(rec) == "")
}

// drainOf returns what the maintenance of rec has on record of the drain for a hold, or nil.
func drainOf(rec *curatorv1.Node, hold string) *curatorv1.Maintenance_Drain {
	for _, d := range rec.GetMaintenance().GetDrains() {
		if d.GetHold() == hold {
			return d
		}
	}
	return nil
}

// drainForMaintenance evicts the pods of the cordoned kn, and tells curator how far that has come.
func (c *Controller) drainForMaintenance(ctx context.Context, kn *corev1.Node, rec *curatorv1.Node) error {
	left, err := c.evictAll(ctx, kn, rec, maintenanceRuns)
	if outdated(err) || errors.Is(err, errNotSynced) {
		return err
	}
	if err == nil && len(left) == 0 {
		c.reporter.changed(ctx, kn, corev1.EventTypeNormal, "Drained", "It is drained for a maintenance.")
		return c.reportDrain(ctx, rec, true, "")
	}
	return c.drainWaits(ctx, kn, left, err, func(progress string) error { return c.reportDrain(ctx, rec, false, progress) })
}

// reportDrain names the version that the drain was for, so that it cannot count for a later maintenance.
func (c *Controller) reportDrain(ctx context.Context, rec *curatorv1.Node, done bool, progress string) error {
	progress = clip(nodeview.Printable(progress))
	if last := drainOf(rec, c.policy.HoldName); last == nil || last.GetDone() == done && last.GetProgress() == progress {
		return nil // a member's record has no hold, so its maintenance does not wait
	}
	_, err := c.Curator.Management().ReportDrain(ctx, &curatorv1.ReportDrainRequest{
		Id: rec.GetId(), ExpectedVersion: rec.GetVersion(), Hold: c.policy.HoldName, Done: done, Progress: progress,
	})
	if err != nil {
		return fmt.Errorf("report on the drain: %w", err)
	}
	return nil
}
