package readiness

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// parallelWrites lets the cluster commit many nodes' labels in one batch.
const parallelWrites = 32

// labeller is the labels gate. It only adds and changes labels, and leaves a record that agrees alone.
type labeller struct {
	*registry
	dryRun bool
	// made holds the changes of all polls, since a later poll finds nothing left to do.
	made map[LabelChange]bool
}

// strictness returns whether trouble with a node's labels fails the gate. The node is nil if ref names none.
func strictness(plan *Plan) func(ref string, n *curatorv1.Node) bool {
	listed := plan.Reach
	if plan.SSH != nil {
		listed = slices.Concat(listed, plan.SSH.Required)
	}
	core := setOf(slices.Concat(listed, plan.ControlPlanes))
	return func(ref string, n *curatorv1.Node) bool {
		return len(listed) == 0 || core[ref] || core[n.GetName()] || core[n.GetId()] ||
			n.GetRoles().GetConsensusMember() != nil || n.GetRoles().GetKubernetesController() != nil
	}
}

func (g *labeller) check(ctx context.Context) result {
	refs := slices.Sorted(maps.Keys(g.plan.Labels))
	changes, errs := make([][]LabelChange, len(refs)), make([]error, len(refs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelWrites)
	for i, ref := range refs {
		if n := g.fleet.byRef[ref]; n != nil && !isGone(n) {
			group.Go(func() error {
				changes[i], errs[i] = g.reconcile(ctx, n, g.plan.Labels[ref])
				if isRefusal(errs[i]) {
					return nil
				}
				return errs[i]
			})
		}
	}
	err := group.Wait()
	if g.made == nil || g.dryRun {
		g.made = map[LabelChange]bool{}
	}
	for _, change := range slices.Concat(changes...) {
		g.made[change] = true
	}
	if err != nil {
		return curatorTrouble(err)
	}

	var r result
	strict, absent, done := strictness(g.plan), g.fleet.absences(), 0
	for i, ref := range refs {
		n, report := g.fleet.byRef[ref], r.warn
		if strict(ref, n) {
			report = r.fail
		}
		switch {
		case n == nil:
			report(absent.of(ref))
		case isGone(n):
			report(notUp(n))
		case errs[i] != nil:
			report(Finding{kindNode, n.GetName(), "cannot be labelled: " + status.Convert(errs[i]).Message()})
		default:
			done++
		}
	}
	g.fleet.failAbsent(&r, slices.DeleteFunc(slices.Clone(g.plan.ControlPlanes), func(ref string) bool {
		_, reported := g.plan.Labels[ref]
		return reported
	}))
	r.summary = fmt.Sprintf("%d of %d nodes have their labels", done, len(refs))
	if g.dryRun {
		r.summary = fmt.Sprintf("%d of %d nodes would have their labels", done, len(refs))
	}
	return r
}

// isRefusal tells an answer about one node from trouble with curator as a whole.
func isRefusal(err error) bool {
	return slices.Contains([]codes.Code{
		codes.InvalidArgument, codes.NotFound, codes.OutOfRange, codes.FailedPrecondition, codes.PermissionDenied,
	}, status.Code(err))
}

// reconcile writes those of the wanted labels that n lacks, and returns them.
func (g *labeller) reconcile(ctx context.Context, n *curatorv1.Node, wanted map[string]string) ([]LabelChange, error) {
	have := nodeview.Labels(n)
	request := &curatorv1.SetNodeLabelsRequest{Id: n.GetId()}
	var patch labels.Patch
	var changes []LabelChange
	for key, value := range wanted {
		if have[key] != value {
			request.Upsert = append(request.Upsert, &curatorv1.Label{Key: key, Value: value})
			patch.Upsert = append(patch.Upsert, labels.Label{Key: key, Value: value})
			changes = append(changes, LabelChange{Node: n.GetName(), Key: key, Old: have[key], Value: value})
		}
	}
	if len(changes) == 0 {
		return nil, nil
	}
	if g.dryRun {
		// Checked here and not by the server, so that a viewer can rehearse a plan.
		if _, err := patch.Apply(have); err != nil {
			return nil, status.Error(codes.OutOfRange, err.Error())
		}
		return changes, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if _, err := g.client.Management().SetNodeLabels(ctx, request); err != nil {
		return nil, err
	}
	return changes, nil
}

func (g *labeller) changes() []LabelChange {
	changes := slices.AppendSeq([]LabelChange{}, maps.Keys(g.made))
	slices.SortFunc(changes, func(a, b LabelChange) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Old, b.Old))
	})
	return changes
}
