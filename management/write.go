package management

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/schedule"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// requestFor returns the write that an RPC's message asks for. Any message with a dry_run field gets a dry run.
func requestFor(ctx context.Context, message proto.Message) store.Request {
	request := auth.From(ctx).Request()
	request.Needs = auth.Needs(message)
	if m, ok := message.(interface{ GetDryRun() bool }); ok {
		request.DryRun = m.GetDryRun()
	}
	return request
}

// apply is [schedule.Apply] for a change that may use a new feature. Asking the members takes too long for the writer,
// so it happens between two tries.
func apply[Result any](ctx context.Context, s *service, request store.Request, decide func(*store.Tx) (Result, error)) (Result, error) {
	result, err := schedule.Apply(ctx, s.scheduler, request, decide)
	if !errors.Is(err, admission.ErrLevelsUnchecked) {
		return result, err
	}
	if err := s.members.CheckLevels(ctx); err != nil {
		return result, err
	}
	request.LevelsChecked = true
	return schedule.Apply(ctx, s.scheduler, request, decide)
}

// target is a message that names a node.
type target interface {
	proto.Message
	GetId() string
	GetExpectedVersion() uint64
}

var errNoNode = errors.New("no such node")

// writeNode makes one change to the node that t names. change gets a copy of it to edit.
func writeNode[Result any](ctx context.Context, s *service, t target, action admission.Action, change func(*store.Tx, *node.Node) (Result, error)) (Result, error) {
	var none Result
	ref, request := t.GetId(), requestFor(ctx, t)
	if err := node.ValidateRef(ref); err != nil {
		return none, err
	}
	request.Action, request.Heartbeats = action, s.health
	decide := func(tx *store.Tx) (Result, error) {
		before := tx.Node(ref)
		if before == nil {
			return none, errNoNode
		}
		if err := before.CheckVersion(t.GetExpectedVersion()); err != nil {
			return none, err
		}
		return change(tx, tx.Edit(before))
	}
	result, err := apply(ctx, s, request, decide)
	if unchecked, ok := errors.AsType[*admission.QuorumUnchecked](err); ok {
		ref = unchecked.NodeID
		result, err = membership.Remove(ctx, s.members, ref, request, decide)
	}
	if errors.Is(err, errNoNode) {
		return none, s.noSuchNode(ref)
	}
	return result, err
}

// update is [writeNode] for a rule that keeps the node. It returns the node as it then is.
func (s *service) update(ctx context.Context, t target, action admission.Action, rule func(*store.Tx, *node.Node) error) (*curatorv1.Node, error) {
	n, err := writeNode(ctx, s, t, action, func(tx *store.Tx, n *node.Node) (*node.Node, error) { return n, rule(tx, n) })
	if err != nil {
		return nil, err
	}
	return n.Proto(), nil
}

// failureOf returns the error, if any, of a call that made several writes. Once one of them may have landed, it must
// not say that nothing was changed.
func failureOf(errs []error) error {
	i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if i < 0 {
		return nil
	}
	mayHaveLanded := func(err error) bool { return err == nil || fault.ReasonOf(err) == fault.OutcomeUnknown }
	switch reason := fault.ReasonOf(errs[i]); {
	case reason == fault.Limit || reason == fault.None || !slices.ContainsFunc(errs, mayHaveLanded):
		return errs[i]
	case reason == fault.Denied:
		return fault.New(reason, "%v; part of the change may be made", errs[i])
	}
	return fault.New(fault.OutcomeUnknown, "%v; part of the change may be made, and the same call again finishes it", errs[i])
}

// checkScope tries a change to each item as a dry run if a scope restricts the caller, so that a call with several
// writes is refused before the first. Any other failure is left for the real run to report.
func checkScope[Item, Result any](ctx context.Context, s *service, request store.Request, items []Item, change func(*store.Tx, Item) (Result, error)) error {
	if !request.Caller.Restricted() {
		return nil
	}
	request.DryRun = true
	for window := range slices.Chunk(items, store.BulkWindow) {
		_, errs := store.ApplyEach(ctx, s.store, request, window, change)
		if i := slices.IndexFunc(errs, func(err error) bool { return fault.ReasonOf(err) == fault.Denied }); i >= 0 {
			return fault.New(fault.Denied, "%v; no node was changed", errs[i])
		}
	}
	return nil
}
