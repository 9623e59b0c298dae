package consensus

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// A member that cannot reach the leader's API can still reach etcd, so that is where it says so. Nothing rests on this
// key but the leader's choice to hand over.
func (e *Etcd) complaintKey() string { return e.Prefix + "unreachable-leader" }

// Complain says that this member cannot reach the leader with that id.
func (e *Etcd) Complain(ctx context.Context, leaderID string) error {
	ctx, cancel := e.Backend.Attempt(ctx)
	defer cancel()
	_, err := e.Client.Put(ctx, e.complaintKey(), leaderID)
	return err
}

// Complained reports whether a member has complained of a leader after a revision, and returns etcd's revision.
func (e *Etcd) Complained(ctx context.Context, leaderID string, after int64) (complained bool, revision int64, err error) {
	ctx, cancel := e.Backend.Attempt(ctx)
	defer cancel()
	reply, err := e.Client.Get(ctx, e.complaintKey(), clientv3.WithMinModRev(after+1))
	if err != nil {
		return false, 0, err
	}
	return len(reply.Kvs) > 0 && string(reply.Kvs[0].Value) == leaderID, reply.Header.Revision, nil
}
