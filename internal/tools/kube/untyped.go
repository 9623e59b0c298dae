package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// At the first feature level a hold has no typed owner, and a decommission lists no released holds. This file reads
// both facts from the words that such a controller writes. The controller still writes those words too, because an
// older one reads nothing else and an older server keeps nothing else.

// goneReason is the last reason of a hold that the controller releases during a decommission.
const goneReason = "its Node is gone"

var signature = regexp.MustCompile(`^Kubernetes ([0-9a-f]{8}): `)

// sign makes a hold's reason of text.
func (p *Policy) sign(text string) string { return "Kubernetes " + p.KubeID + ": " + text }

// splitReason undoes sign. The id is empty if the reason names no Kubernetes cluster.
func splitReason(hold *curatorv1.Hold) (kubeID, text string) {
	if match := signature.FindStringSubmatch(hold.GetReason()); match != nil {
		return match[1], hold.GetReason()[len(match[0]):]
	}
	return "", hold.GetReason()
}

// overriddenInHistory is [Controller.overridden] for a record that does not say. goneReason tells the controller's own
// release from an operator's, even if both act as the same user.
func (c *Controller) overriddenInHistory(ctx context.Context, rec *curatorv1.Node) (bool, error) {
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
