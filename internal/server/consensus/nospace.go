package consensus

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// probeBytes is how much room there must be before writes are said to resume.
const probeBytes = 32 << 10

// makeRoom takes one step out of a full quota.
func (u *upkeep) makeRoom(ctx context.Context, revision int64) error {
	u.warn("etcd's database has reached its quota; writes are refused until old revisions have been cleared")
	if err := u.compact(ctx, revision); err != nil {
		return err
	}
	replicas, err := u.replicas(ctx)
	if err != nil {
		return err
	}
	for _, r := range replicas {
		// Any file whose quota is unknown may be the full one. InUse falls only with later commits, so it cannot show
		// that a first try is in vain.
		if (r.Full() || r.Quota == 0) && (u.squeezed[r.ID] != revision || r.reclaimable()) {
			if err := u.defragment(ctx, r, true); err != nil {
				return err
			}
			u.squeezed[r.ID] = revision
			return nil
		}
	}
	if i := slices.IndexFunc(replicas, Replica.Full); i >= 0 {
		u.reportStillFull("bytes", replicas[i].Size, "quota", replicas[i].Quota)
		return nil
	}
	if !u.Backend.OthersHaveRoom(ctx) {
		return ErrNotNow
	}
	if err = u.disarm(ctx); errors.Is(err, rpctypes.ErrNoSpace) {
		u.reportStillFull("bytes", replicas[0].Size)
		u.backOff(ctx)
	}
	return err
}

func (u *upkeep) reportStillFull(args ...any) {
	message := "live data fills etcd's quota, so writes stay refused; restart with a larger --etcd-quota"
	if u.Members == nil {
		message = "etcd is still full after compacting and defragmenting, so writes stay refused; " +
			"restart etcd with a larger --quota-backend-bytes, and check that --etcd-endpoints names all its members"
	}
	if u.repeats.Allow(message) {
		u.Log.Error(message, args...)
	}
}

// disarm clears every member's alarm: one that has died or been removed cannot clear its own. It returns
// [rpctypes.ErrNoSpace] if there is no room after all.
func (u *upkeep) disarm(ctx context.Context) error {
	ctx, cancel := u.Backend.Attempt(ctx)
	defer cancel()
	list, err := u.Client.AlarmList(ctx)
	if err != nil {
		return err
	}
	alarms := slices.DeleteFunc(list.Alarms, func(a *pb.AlarmMember) bool { return a.GetAlarm() != pb.AlarmType_NOSPACE })
	if len(alarms) == 0 {
		return nil
	}
	for _, alarm := range alarms {
		if _, err := u.Client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return err
		}
	}
	// etcd holds a put against its quota even if the condition is false, as this one always is.
	key := u.Prefix + "probe"
	never := clientv3.Compare(clientv3.Version(key), "<", 0)
	if _, err := u.Client.Txn(ctx).If(never).Then(clientv3.OpPut(key, strings.Repeat(" ", probeBytes))).Commit(); err != nil {
		return err
	}
	u.Log.Info("etcd's database has room again; writes resume")
	return nil
}
