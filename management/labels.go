package management

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) SetNodeLabels(ctx context.Context, req *curatorv1.SetNodeLabelsRequest) (*curatorv1.SetNodeLabelsResponse, error) {
	patch, err := node.ParsePatch(req.GetUpsert(), req.GetDelete(), req.GetReplace())
	if err != nil {
		return nil, err
	}
	type relabelled struct {
		node    *node.Node
		changed bool
	}
	result, err := writeNode(ctx, s, req, admission.Update, func(_ *store.Tx, n *node.Node) (relabelled, error) {
		changed, err := n.Relabel(patch)
		return relabelled{n, changed}, err
	})
	if err != nil {
		return nil, err
	}
	return &curatorv1.SetNodeLabelsResponse{Node: result.node.Proto(), Changed: result.changed}, nil
}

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
	request, change := requestFor(ctx, req), relabelMatch(selector, patch)
	if err := checkScope(ctx, s, request, matches, change); err != nil {
		return err
	}

	total, done := uint32(len(matches)), uint32(0)
	if err := stream.Send(&curatorv1.SetLabelsBySelectorResponse{Matched: total}); err != nil {
		return err
	}
	for window := range slices.Chunk(matches, store.BulkWindow) {
		progress, failure := s.relabel(ctx, request, window, change)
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
func (s *service) checkedMatches(ctx context.Context, selector labels.Selector, patch labels.Patch) ([]*store.Entry, error) {
	if _, err := s.store.Sync(ctx); err != nil {
		return nil, err
	}
	return scan(ctx, s, func() ([]*store.Entry, error) {
		matches, _ := s.store.Select(selector)
		store.SortByName(matches)
		for _, e := range matches {
			if len(e.Labels)+len(patch.Upsert) <= labels.MaxPerNode {
				continue
			}
			if _, err := e.Clone().Relabel(patch); err != nil {
				return nil, fault.New(fault.Limit, "%v; no node was changed", err)
			}
		}
		return matches, nil
	})
}

// relabelling changes one node, and reports whether it differs.
type relabelling = func(*store.Tx, *store.Entry) (bool, error)

// relabelMatch patches a node if it still matches.
func relabelMatch(selector labels.Selector, patch labels.Patch) relabelling {
	return func(tx *store.Tx, e *store.Entry) (bool, error) {
		if n := tx.Node(e.Id); n != nil && n.Matches(selector) {
			return tx.Edit(n).Relabel(patch)
		}
		return false, nil
	}
}

// relabel changes the nodes, and returns how that went with the first failure.
func (s *service) relabel(ctx context.Context, request store.Request, nodes []*store.Entry, change relabelling) (*curatorv1.SetLabelsBySelectorResponse, error) {
	changed, errs := store.ApplyEach(ctx, s.store, request, nodes, change)
	progress := &curatorv1.SetLabelsBySelectorResponse{}
	for i, err := range errs {
		if err == nil {
			progress.Done++
		}
		if changed[i] {
			progress.Changed = append(progress.Changed, nodes[i].Name)
		}
	}
	return progress, failureOf(errs)
}
