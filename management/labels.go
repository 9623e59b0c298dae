package management

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) SetNodeLabels(ctx context.Context, req *curatorv1.SetNodeLabelsRequest) (*curatorv1.SetNodeLabelsResponse, error) {
	patch, err := node.ParsePatch(req.GetUpsert(), req.GetDelete(), req.GetReplace())
	if err != nil {
		return nil, err
	}
	reply := &curatorv1.SetNodeLabelsResponse{}
	reply.Node, err = s.update(ctx, req, func(tx *store.Tx, n *node.Node) (err error) {
		tx.DryRun(req.GetDryRun())
		reply.Changed, err = n.Relabel(patch)
		return err
	})
	return reply, err
}

// bulkWindow is how many writes of one call wait at a time, which is the most that another caller waits behind.
const bulkWindow = 500

func (s *service) SetLabelsBySelector(req *curatorv1.SetLabelsBySelectorRequest, stream grpc.ServerStreamingServer[curatorv1.SetLabelsBySelectorResponse]) error {
	ctx := stream.Context()
	patch, err := node.ParsePatch(req.GetUpsert(), req.GetDelete(), req.GetReplace())
	if err != nil {
		return err
	}
	selector, err := node.ParseSelector(req.GetSelector())
	if err != nil {
		return err
	}
	if selector.Empty() && !req.GetAll() {
		return fault.Field("selector", "the selector is empty; give one, or ask for all nodes explicitly")
	}
	if len(patch.Delete) > maxBulkDeletes {
		return fault.New(fault.Limit, "these are %d keys to delete; over a selector the limit is %d", len(patch.Delete), maxBulkDeletes)
	}
	matches, err := s.checkedMatches(ctx, selector, patch)
	if err != nil {
		return err
	}

	total, done := uint32(len(matches)), uint32(0)
	if err := stream.Send(&curatorv1.SetLabelsBySelectorResponse{Matched: total}); err != nil {
		return err
	}
	for window := range slices.Chunk(matches, bulkWindow) {
		progress, failure := s.relabel(ctx, window, selector, patch, req.GetDryRun())
		done += progress.Done
		progress.Matched, progress.Done = total, done
		if err := stream.Send(progress); err != nil {
			return err
		}
		if failure != nil {
			return failure
		}
	}
	return nil
}

// maxBulkDeletes bounds the work for each match.
const maxBulkDeletes = 1024

// checkedMatches returns the nodes that match, by name, if the patch suits every one of them.
func (s *service) checkedMatches(ctx context.Context, selector labels.Selector, patch labels.Patch) (matches []*store.Entry, err error) {
	if _, err := s.store.Sync(ctx); err != nil {
		return nil, err
	}
	err = s.scan(ctx, func() error {
		matches, _ = s.store.Select(selector)
		store.SortByName(matches)
		for _, e := range matches {
			if len(e.Labels)+len(patch.Upsert) <= labels.MaxPerNode {
				continue
			}
			if _, err := e.Clone().Relabel(patch); err != nil {
				return fault.New(fault.Limit, "%v; no node was changed", err)
			}
		}
		return nil
	})
	return matches, err
}

// relabel patches those of the nodes that still match, and returns how that went with the first failure.
func (s *service) relabel(ctx context.Context, nodes []*store.Entry, selector labels.Selector, patch labels.Patch, dryRun bool) (*curatorv1.SetLabelsBySelectorResponse, error) {
	changed := make([]bool, len(nodes))
	changes := make([]store.Change, len(nodes))
	for i, e := range nodes {
		changes[i] = func(tx *store.Tx) (err error) {
			tx.DryRun(dryRun)
			changed[i] = false
			if n := tx.Node(e.Id); n != nil && n.Matches(selector) {
				changed[i], err = tx.Edit(n).Relabel(patch)
			}
			return err
		}
	}
	progress := &curatorv1.SetLabelsBySelectorResponse{}
	errs := s.store.WriteEach(ctx, auth.From(ctx).Actor(), changes)
	for i, err := range errs {
		if err != nil {
			continue
		}
		if progress.Done++; changed[i] {
			progress.Changed = append(progress.Changed, nodes[i].Name)
		}
	}
	return progress, failureOf(errs)
}
