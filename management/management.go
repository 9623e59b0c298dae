// Package management is the service that operators call. Programs call it through package client, and run it
// through package curator, which alone can use what is exported here.
package management

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// service runs on the leader only. Before each call its caller has been authorized, and before each read the
// mirror has caught up.
type service struct {
	curatorv1.UnimplementedManagementServiceServer
	store   *store.Store
	health  *health.Tracker
	members *membership.Manager
	// scans admits the reads whose cost grows with the fleet, so that they leave processor time for all else.
	scans *semaphore.Weighted
}

// Register adds the service to a member's server.
func Register(server grpc.ServiceRegistrar, s *store.Store, tracker *health.Tracker, members *membership.Manager) {
	curatorv1.RegisterManagementServiceServer(server, &service{
		store: s, health: tracker, members: members, scans: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
	})
}

// scan runs f, which must not wait for the caller, when it is its turn.
func (s *service) scan(ctx context.Context, f func() error) error {
	if err := s.scans.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.scans.Release(1)
	return f()
}

// target is a request that names a node.
type target interface {
	GetId() string
	GetExpectedVersion() uint64
}

var (
	errNoNode       = errors.New("no such node")
	errMemberLeaves = errors.New("a member leaves, and the quorum has not been checked")
)

// update changes one node, and returns it as it then is, or nil if it was deleted.
//
// Every change to a node passes here, so none can take a member out without an admin and a check of the quorum.
func (s *service) update(ctx context.Context, t target, change func(*store.Tx, *node.Node) error) (*curatorv1.Node, error) {
	ref, caller := t.GetId(), auth.From(ctx)
	if err := node.ValidateRef(ref); err != nil {
		return nil, err
	}
	var result *node.Node
	var mayLeave, dryRun bool
	write := func() error {
		return s.store.Write(ctx, caller.Actor(), func(tx *store.Tx) error {
			before := tx.Node(ref)
			if before == nil {
				return errNoNode
			}
			if err := before.CheckVersion(t.GetExpectedVersion()); err != nil {
				return err
			}
			result = tx.Edit(before)
			if err := change(tx, result); err != nil {
				return err
			}
			if tx.Deletes(result) {
				result = nil
			}
			if before.HasRole(node.ConsensusMember) && (result == nil || !result.HasRole(node.ConsensusMember)) && !mayLeave {
				ref, dryRun = before.Id, tx.IsDryRun()
				return errMemberLeaves
			}
			return nil
		})
	}
	err := write()
	if errors.Is(err, errMemberLeaves) {
		if err = caller.RequireAdmin("remove a member"); err == nil {
			mayLeave = true
			err = s.members.Remove(ctx, ref, dryRun, write)
		}
	}
	switch {
	case errors.Is(err, errNoNode):
		return nil, s.store.NoSuchNode(ref)
	case err != nil || result == nil:
		return nil, err
	}
	return result.Proto(), nil
}

// failureOf returns the error, if any, of a call that made several writes. Once one of them may have landed, it must
// not say that nothing was changed.
func failureOf(errs []error) error {
	i := slices.IndexFunc(errs, func(err error) bool { return err != nil })
	if i < 0 {
		return nil
	}
	mayHaveLanded := func(err error) bool { return err == nil || fault.ReasonOf(err) == fault.OutcomeUnknown }
	if reason := fault.ReasonOf(errs[i]); reason != fault.Limit && reason != fault.None && slices.ContainsFunc(errs, mayHaveLanded) {
		return fault.New(fault.OutcomeUnknown, "%v; part of the change may be made, and the same call again finishes it", errs[i])
	}
	return errs[i]
}

// maxTTL keeps every expiry within what a stored time can hold.
const maxTTL = 100 * 365 * 24 * time.Hour

// parseTTL returns fallback if ttl is unset.
func parseTTL(ttl *durationpb.Duration, fallback time.Duration) (time.Duration, error) {
	if ttl == nil {
		return fallback, nil
	}
	if d := ttl.AsDuration(); d > 0 && d <= maxTTL {
		return d, nil
	}
	return 0, fault.Field("ttl", "the time to live must be above zero and at most 100 years")
}
