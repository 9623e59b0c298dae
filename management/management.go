// Package management is the service that operators call. Programs call it through package client, and run it
// through package curator, which alone can use what is exported here.
package management

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/server/health"
	"github.com/nodecurator/nodecurator/internal/server/membership"
	"github.com/nodecurator/nodecurator/internal/server/schedule"
	"github.com/nodecurator/nodecurator/internal/server/store"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// service runs on the leader only. Before each call its caller has been authorized, and before each read the
// mirror has caught up.
type service struct {
	curatorv1.UnimplementedManagementServiceServer
	store     *store.Store
	health    *health.Tracker
	members   *membership.Manager
	scheduler *schedule.Scheduler
	// scans admits the reads whose cost grows with the fleet, so that they leave processor time for all else.
	scans *semaphore.Weighted
}

// Register adds the service to a member's server.
func Register(server grpc.ServiceRegistrar, s *store.Store, tracker *health.Tracker, members *membership.Manager, scheduler *schedule.Scheduler) {
	curatorv1.RegisterManagementServiceServer(server, &service{
		store: s, health: tracker, members: members, scheduler: scheduler, scans: semaphore.NewWeighted(int64(runtime.GOMAXPROCS(0))),
	})
}

// scan runs read, which must not wait for the caller, when it is its turn.
func scan[Result any](ctx context.Context, s *service, read func() (Result, error)) (none Result, _ error) {
	if err := s.scans.Acquire(ctx, 1); err != nil {
		return none, err
	}
	defer s.scans.Release(1)
	return read()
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
