package management

import (
	"context"
	"errors"
	"slices"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const maxMachinesPerCall = 1000

func checkListing(source string, machines int) error {
	if machines > maxMachinesPerCall {
		return fault.New(fault.Limit, "these are %d machines; send at most %d in a call", machines, maxMachinesPerCall)
	}
	return node.ValidateSource(source)
}

func (s *service) ImportMachines(ctx context.Context, req *curatorv1.ImportMachinesRequest) (*curatorv1.ImportMachinesResponse, error) {
	machines, err := parseMachines(req)
	if err != nil {
		return nil, err
	}
	request := requestFor(ctx, req)
	if slices.ContainsFunc(machines, func(m node.Machine) bool { return m.NodeID != "" }) && s.store.Cluster().FeatureLevel() < node.Renames {
		request.LevelsChecked = s.members.CheckLevels(ctx) == nil // otherwise a rename is skipped, and the rest goes on
	}
	change := func(tx *store.Tx, m node.Machine) (*curatorv1.ImportMachinesResponse_Result, error) {
		return importMachine(tx, req.GetSource(), m)
	}
	if err := checkScope(ctx, s, request, machines, change); err != nil {
		return nil, err
	}
	results, errs := store.ApplyEach(ctx, s.store, request, machines, change)
	for i, err := range errs {
		if _, full := errors.AsType[store.FullError](err); full {
			return nil, fault.New(fault.Limit, "%v; some machines may be imported, and the same import then adds the rest", err)
		}
		if errors.Is(err, admission.ErrLevelsUnchecked) {
			err = fault.New(fault.MemberTooOld, "a rename needs every member to answer and to be upgraded; see curatorctl cluster status")
		}
		switch fault.ReasonOf(err) {
		case fault.Taken, fault.Limit, fault.WrongState, fault.MemberTooOld, fault.NotFound:
			results[i] = &curatorv1.ImportMachinesResponse_Result{
				Name: machines[i].Name, Outcome: curatorv1.ImportMachinesResponse_OUTCOME_SKIPPED, Note: err.Error(),
			}
			errs[i] = nil
		}
	}
	return &curatorv1.ImportMachinesResponse{Results: results, Complete: true}, failureOf(errs)
}

func parseMachines(req *curatorv1.ImportMachinesRequest) ([]node.Machine, error) {
	if err := checkListing(req.GetSource(), len(req.GetMachines())); err != nil {
		return nil, err
	}
	machines := make([]node.Machine, len(req.GetMachines()))
	seen := make(map[string]bool, len(machines))
	for i, in := range req.GetMachines() {
		m, err := node.ParseMachine(in)
		if e, ok := errors.AsType[*fault.Error](err); ok {
			return nil, fault.New(e.Reason, "machine %d (%.70q): %s", i+1, m.Name, e.Message)
		}
		if seen[m.Name] {
			return nil, fault.Field("machines", "the machine %s is listed twice; keep one", m.Name)
		}
		m.TakeOver = req.GetTakeOver()
		machines[i], seen[m.Name] = m, true
	}
	return machines, nil
}

func importMachine(tx *store.Tx, source string, m node.Machine) (*curatorv1.ImportMachinesResponse_Result, error) {
	name := m.Name
	if m.NodeID != "" {
		known := tx.Node(m.NodeID)
		if known == nil {
			return nil, fault.New(fault.NotFound, "its node has just been deleted; import it again")
		}
		name = known.Name
	}
	before, n := tx.EditNamed(name)
	kept, err := n.Import(source, m)
	result := &curatorv1.ImportMachinesResponse_Result{Name: m.Name, Kept: kept, Outcome: curatorv1.ImportMachinesResponse_OUTCOME_CREATED}
	if before != nil {
		result.Changes, result.Outcome = node.Diff(before, n).Proto(), curatorv1.ImportMachinesResponse_OUTCOME_UPDATED
		if len(result.Changes) == 0 {
			result.Outcome = curatorv1.ImportMachinesResponse_OUTCOME_UNCHANGED
		}
	}
	return result, err
}

func (s *service) PruneMachines(ctx context.Context, req *curatorv1.PruneMachinesRequest) (*curatorv1.PruneMachinesResponse, error) {
	if err := checkListing(req.GetSource(), len(req.GetIds())); err != nil {
		return nil, err
	}
	request := requestFor(ctx, req)
	prune := func(tx *store.Tx, ref string) (pruned, error) { return pruneMachine(tx, req, ref), nil }
	if err := checkScope(ctx, s, request, req.GetIds(), prune); err != nil {
		return nil, err
	}
	results, errs := store.ApplyEach(ctx, s.store, request, req.GetIds(), prune)
	reply := &curatorv1.PruneMachinesResponse{}
	for _, r := range results {
		if r.deleted {
			reply.Deleted = append(reply.Deleted, r.name)
		} else if r.marked {
			reply.MarkedMissing = append(reply.MarkedMissing, r.name)
		}
	}
	return reply, failureOf(errs)
}

// pruned is what became of one node.
type pruned struct {
	name            string
	deleted, marked bool
}

func pruneMachine(tx *store.Tx, req *curatorv1.PruneMachinesRequest, ref string) pruned {
	before := tx.Node(ref)
	if before == nil || before.Instance.GetSource() != req.GetSource() {
		return pruned{}
	}
	n := tx.Edit(before)
	removable := n.Prune(req.GetSource())
	if removable && !req.GetOnlyMark() {
		tx.Delete(n)
		return pruned{name: n.Name, deleted: true}
	}
	return pruned{name: n.Name, marked: n.Instance.GetMissing() != before.Instance.GetMissing()}
}
