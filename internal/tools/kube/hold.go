package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Every write to a hold carries the version of the record that it was decided on. So a progress report cannot put back
// a hold that was released meanwhile, and a release cannot pass from a cancelled request to the next one.

const (
	// restoredHold is what a restore puts on each pending decommission.
	restoredHold = "restored"

	heldReason    = "its Node must be drained first"
	pausedReason  = "the drain waits for the hold " + restoredHold
	foreignReason = "its Node cannot be drained, since another curator cluster stamped it"
	// goneReason is the last reason of a hold that the controller releases during a decommission. In the history it
	// tells that release from an operator's, even if both act as the same user.
	goneReason = "its Node is gone"
)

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
	reason = clip(c.policy.sign(nodeview.Printable(reason)))
	current := findHold(rec, c.policy.HoldName)
	if current.GetReason() == reason || leaving(rec) && !requested(rec) {
		return rec, nil
	}
	if current == nil && requested(rec) {
		if overruled, err := c.overruled(ctx, rec); overruled || err != nil {
			return rec, err
		}
	}
	resp, err := c.Curator.Management().HoldNode(ctx, &curatorv1.HoldNodeRequest{
		Id: rec.GetId(), ExpectedVersion: rec.GetVersion(), Hold: &curatorv1.Hold{Name: c.policy.HoldName, Reason: reason},
	})
	if err != nil {
		return rec, fmt.Errorf("place the hold %q: %w", c.policy.HoldName, err)
	}
	return resp.GetNode(), nil
}

// overruled reports whether an operator may have released the hold since rec's decommission was requested. Otherwise
// the request came before the hold could be placed, or the Node came back after the controller had released it.
func (c *Controller) overruled(ctx context.Context, rec *curatorv1.Node) (bool, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The bound only spares the server a search of all its history. The margin is for a new leader's clock.
	since := timestamppb.New(rec.GetDecommission().GetRequestTime().AsTime().Add(-10 * time.Minute))
	stream, err := c.Curator.Management().ListHistory(ctx, &curatorv1.ListHistoryRequest{Id: rec.GetId(), Since: since})
	for err == nil {
		var resp *curatorv1.ListHistoryResponse
		resp, err = stream.Recv()
		for _, entry := range resp.GetEntries() { // newest first
			for _, change := range entry.GetChanges() {
				switch {
				case change.GetKind() == "hold" && change.GetKey() == c.policy.HoldName:
					return !strings.HasSuffix(change.GetOldValue(), goneReason), nil
				case change.GetKind() == "state":
					return false, nil
				}
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return true, nil // the history no longer reaches back to the request
	}
	return false, fmt.Errorf("read the record's history: %w", err)
}

// release releases the hold on rec, which must have been read before its Node was found not to exist.
func (c *Controller) release(ctx context.Context, rec *curatorv1.Node) (err error) {
	if err := c.checkKubeID(ctx); err != nil {
		return err
	}
	if requested(rec) {
		if rec, err = c.hold(ctx, rec, goneReason); err != nil {
			return err
		}
	}
	_, err = c.Curator.Management().ReleaseNode(ctx, &curatorv1.ReleaseNodeRequest{
		Id: rec.GetId(), ExpectedVersion: rec.GetVersion(), Hold: c.policy.HoldName,
	})
	if err != nil {
		return fmt.Errorf("release the hold %q: %w", c.policy.HoldName, err)
	}
	return nil
}
