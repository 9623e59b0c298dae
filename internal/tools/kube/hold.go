package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Every write to a hold carries the version of the record that it was decided on. So a progress report cannot put back
// a hold that was released meanwhile, and a release cannot pass from a cancelled request to the next one.

const (
	heldReason    = "its Node must be drained first"
	foreignReason = "its Node cannot be drained, since another curator cluster stamped it"
)

// clusterHolds are known by name too, since an older server does not say who placed a hold.
var clusterHolds = []string{nodeview.RestoredHold, nodeview.ClonedHold, nodeview.RolledBackHold}

func placedByCluster(hold *curatorv1.Hold) bool {
	return hold.GetPlacedByCluster() || slices.Contains(clusterHolds, hold.GetName())
}

// pausedBy names the holds by which curator itself doubts a decommission of rec, or has it wait for its turn.
func pausedBy(rec *curatorv1.Node) (names []string) {
	for _, hold := range rec.GetHolds() {
		if placedByCluster(hold) {
			names = append(names, hold.GetName())
		}
	}
	return names
}

func findHold(rec *curatorv1.Node, name string) *curatorv1.Hold {
	for _, hold := range rec.GetHolds() {
		if hold.GetName() == name {
			return hold
		}
	}
	return nil
}

// hold keeps the hold on rec with this reason where that is allowed, and returns the record as it then is.
func (c *Controller) hold(ctx context.Context, rec *curatorv1.Node, reason string) (*curatorv1.Node, error) {
	if member(rec) {
		return rec, nil // it has no clean-up
	}
	reason = clip(c.policy.sign(nodeview.Printable(reason)))
	current := findHold(rec, c.policy.HoldName)
	// An owner that is missing is no reason to write: an older server would never keep it.
	if current.GetReason() == reason && cmp.Or(current.GetOwner(), c.policy.owner()) == c.policy.owner() || decommissioning(rec) && !requested(rec) {
		return rec, nil
	}
	if current == nil && requested(rec) {
		if overridden, err := c.overridden(ctx, rec); overridden || err != nil {
			return rec, err
		}
	}
	resp, err := c.Curator.Management().HoldNode(ctx, &curatorv1.HoldNodeRequest{
		Id: rec.GetId(), ExpectedVersion: rec.GetVersion(), Hold: &curatorv1.Hold{Name: c.policy.HoldName, Reason: reason, Owner: c.policy.owner()},
	})
	if err != nil {
		return rec, fmt.Errorf("place the hold %q: %w", c.policy.HoldName, err)
	}
	return resp.GetNode(), nil
}

// overridden reports whether someone other than its owner may have released the hold since rec's decommission was
// requested. Otherwise the request came before the hold could be placed, or the Node came back after its release.
func (c *Controller) overridden(ctx context.Context, rec *curatorv1.Node) (bool, error) {
	d := rec.GetDecommission()
	i := slices.IndexFunc(d.GetReleasedHolds(), func(r *curatorv1.ReleasedHold) bool { return r.GetName() == c.policy.HoldName })
	switch {
	case !d.GetReleasedHoldsComplete():
	case i < 0:
		return false, nil
	case d.GetReleasedHolds()[i].GetOwner() != "":
		return !d.GetReleasedHolds()[i].GetByOwner(), nil
	}
	return c.overriddenInHistory(ctx, rec)
}

// release releases the hold on rec, which must have been read before its Node was found not to exist.
func (c *Controller) release(ctx context.Context, rec *curatorv1.Node) (err error) {
	if err := c.checkKubeID(ctx); err != nil {
		return err
	}
	if err := c.checkNoNode(ctx, rec); err != nil {
		return err
	}
	if requested(rec) {
		if rec, err = c.hold(ctx, rec, goneReason); err != nil {
			return err
		}
	}
	_, err = c.Curator.Management().ReleaseNode(ctx, &curatorv1.ReleaseNodeRequest{
		Id: rec.GetId(), ExpectedVersion: rec.GetVersion(), Hold: c.policy.HoldName, Owner: c.policy.owner(),
	})
	if err != nil {
		return fmt.Errorf("release the hold %q: %w", c.policy.HoldName, err)
	}
	return nil
}
