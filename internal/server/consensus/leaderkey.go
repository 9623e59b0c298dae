package consensus

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/wait"
)

// ErrOutrun says that a claim came too late.
var ErrOutrun = errors.New("another member has claimed the leadership")

// LeaderKey is the one key that names the leader.
type LeaderKey struct {
	client  *clientv3.Client
	backend Backend
	key     string
}

func (e *Etcd) leaderKey() *LeaderKey {
	return &LeaderKey{client: e.Client, backend: e.Backend, key: e.Prefix + "leader"}
}

// Read returns the key, or nil if it is absent, and etcd's revision.
func (k *LeaderKey) Read(ctx context.Context) (kv *mvccpb.KeyValue, revision int64, err error) {
	resp, err := k.client.Get(ctx, k.key)
	if err != nil {
		return nil, 0, err
	}
	if len(resp.Kvs) > 0 {
		kv = resp.Kvs[0]
	}
	return kv, resp.Header.GetRevision(), nil
}

// Claim replaces the claim that was just read, and no other, so that one that arrives late deposes nobody.
func (k *LeaderKey) Claim(ctx context.Context, c Candidate, replaces int64, lease clientv3.LeaseID) (int64, error) {
	value, err := json.Marshal(c)
	if err != nil {
		return 0, err
	}
	resp, err := k.client.Txn(ctx).
		If(k.fence(replaces)).
		Then(clientv3.OpPut(k.key, string(value), clientv3.WithLease(lease))).
		Commit()
	if err != nil {
		return 0, err
	}
	if !resp.Succeeded {
		return 0, ErrOutrun
	}
	return resp.Header.GetRevision(), nil
}

// Follow shows the leader key, or nil if it is absent, to more until that returns false or ctx ends. It may
// repeat itself, but never goes back.
func (k *LeaderKey) Follow(ctx context.Context, more func(*mvccpb.KeyValue) bool) {
	for ctx.Err() == nil {
		try, cancel := k.backend.Attempt(ctx)
		kv, revision, err := k.Read(try)
		cancel()
		if err == nil && (!more(kv) || !k.watch(ctx, revision, more)) {
			return
		}
		wait.Sleep(ctx, wait.Jitter(RetryPause/4))
	}
}

// watch returns false if more did, and true if the key must be read again.
func (k *LeaderKey) watch(ctx context.Context, after int64, more func(*mvccpb.KeyValue) bool) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if limit := k.backend.WatchLimit(); limit > 0 {
		defer time.AfterFunc(limit, cancel).Stop()
	}
	for resp := range k.client.Watch(ctx, k.key, clientv3.WithRev(after+1)) {
		for _, event := range resp.Events {
			kv := event.Kv
			if event.Type == clientv3.EventTypeDelete {
				kv = nil
			}
			if !more(kv) {
				return false
			}
		}
	}
	return true
}

func (k *LeaderKey) fence(revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(k.key), "=", revision)
}

// CandidateIn returns the zero Candidate for an absent or unreadable claim.
func CandidateIn(kv *mvccpb.KeyValue) Candidate {
	var c Candidate
	if json.Unmarshal(kv.GetValue(), &c) != nil {
		return Candidate{}
	}
	return c
}
