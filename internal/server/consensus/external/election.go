package external

import (
	"context"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	// leaseSeconds is the least that etcd grants with its default settings.
	leaseSeconds = 2
	watchLimit   = time.Second
)

// Elect waits until the key is free or is c's own, and claims it with a lease.
func (e *cluster) Elect(ctx context.Context, key *consensus.LeaderKey, c consensus.Candidate) (consensus.Claim, error) {
	var current *mvccpb.KeyValue
	key.Follow(ctx, func(kv *mvccpb.KeyValue) bool {
		current = kv
		return kv != nil && consensus.CandidateIn(kv).ID != c.ID
	})
	ctx, cancel := e.Attempt(ctx)
	defer cancel()
	granted := time.Now()
	lease, err := e.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return consensus.Claim{}, err
	}
	revision, err := key.Claim(ctx, c, current.GetModRevision(), lease.ID)
	if err != nil {
		e.revoke(lease.ID) // the claim may have landed, or may yet
		return consensus.Claim{}, err
	}
	return consensus.Claim{
		Revision: revision,
		Hold:     func(ctx context.Context) { e.keepAlive(ctx, lease, granted) },
		Release:  func() { e.revoke(lease.ID) },
	}, nil
}

// StepDown has nothing to do, since the end of a term revokes its lease.
func (*cluster) StepDown(context.Context) error { return nil }

// WatchLimit is short, since a watch on a frozen endpoint is silent.
func (*cluster) WatchLimit() time.Duration { return watchLimit }

// keepAlive returns when the lease may have run out. Renewals overlap, and each goes to the next endpoint, so
// neither a slow etcd nor one frozen endpoint costs the term.
func (e *cluster) keepAlive(ctx context.Context, lease *clientv3.LeaseGrantResponse, granted time.Time) {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	ctx, lost := context.WithCancel(ctx)
	defer lost()
	ttl := time.Duration(lease.TTL) * time.Second
	expiry := time.AfterFunc(time.Until(granted.Add(ttl)), lost)
	defer expiry.Stop()
	var mu sync.Mutex
	latest := granted.Add(ttl)
	for wait.Sleep(ctx, ttl/8) {
		renewals.Go(func() {
			until := time.Now().Add(ttl)
			ctx, cancel := context.WithDeadline(ctx, until)
			defer cancel()
			_, err := e.client.KeepAliveOnce(ctx, lease.ID)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && until.After(latest) {
				latest = until
				expiry.Reset(time.Until(until))
			}
		})
	}
}

// revoke has a context of its own, because the term's has ended. If it fails, the lease runs out.
func (e *cluster) revoke(lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.Background(), consensus.AttemptTimeout)
	defer cancel()
	_, _ = e.client.Revoke(ctx, lease)
}
