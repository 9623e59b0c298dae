package external

import (
	"context"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
)

// status asks whichever endpoint is next. It fails at once, with the reason, if none can be reached.
func (e *cluster) status(ctx context.Context) (*pb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, consensus.AttemptTimeout)
	defer cancel()
	return pb.NewMaintenanceClient(e.client.ActiveConnection()).Status(ctx, &pb.StatusRequest{})
}

func (e *cluster) DatabaseBytes(ctx context.Context) (int64, error) {
	reply, err := e.status(ctx)
	return reply.GetDbSize(), rpctypes.Error(err)
}

// Alarms reads them from the status, which costs etcd no write. An etcd that answers but refuses that, as 3.6.8 does
// for all users but root, is asked for its list instead. If it refuses both, there are none to show.
func (e *cluster) Alarms(ctx context.Context) ([]string, error) {
	reply, err := e.status(ctx)
	if err != nil && !unreachable(err) {
		return e.listAlarms(ctx)
	}
	var names []string
	for _, name := range pb.AlarmType_name {
		if strings.Contains(strings.Join(reply.GetErrors(), " "), name) {
			names = append(names, name)
		}
	}
	return names, err
}

func (e *cluster) listAlarms(ctx context.Context) (names []string, _ error) {
	ctx, cancel := e.Attempt(ctx)
	defer cancel()
	reply, err := pb.NewMaintenanceClient(e.client.ActiveConnection()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	if unreachable(err) || ctx.Err() != nil {
		return nil, err
	}
	if err != nil {
		e.alarmsHidden.Do(func() {
			e.log.Warn("etcd shows this user neither its status nor its alarms, so cluster status lists no alarms; monitor etcd itself", "error", err)
		})
	}
	for _, alarm := range reply.GetAlarms() {
		names = append(names, alarm.GetAlarm().String())
	}
	return names, nil
}

// Compacts is true for every process: compacting twice does no harm, and a full etcd has no leader of ours.
func (*cluster) Compacts() bool { return true }

// OthersHaveRoom is true, since Replicas covers every member that can be asked.
func (*cluster) OthersHaveRoom(context.Context) bool { return true }

// Replicas returns the members behind the endpoints. Several processes keep to one member at a time without
// a lock: all go by the same order, and none starts while an endpoint is silent.
func (e *cluster) Replicas(ctx context.Context) []consensus.Replica {
	answers := e.endpoints.ask(ctx)
	busy := slices.ContainsFunc(answers, answer.silent)
	answers = slices.DeleteFunc(answers, func(a answer) bool { return a.err != nil })
	answers = slices.CompactFunc(answers, func(a, b answer) bool { return a.id() == b.id() })
	var replicas []consensus.Replica
	for _, a := range answers {
		quota := a.GetDbSizeQuota()
		if quota == 0 {
			quota = a.from.quota.get(ctx)
		}
		replicas = append(replicas, consensus.Replica{
			ID:    a.id(),
			Space: consensus.Space{Size: a.GetDbSize(), InUse: a.GetDbSizeInUse(), Quota: quota},
			Defragment: func(ctx context.Context, urgent bool) error {
				if busy || !urgent && e.prepareToDefragment(ctx, a, answers) != nil {
					return consensus.ErrNotNow
				}
				_, err := pb.NewMaintenanceClient(a.from.probe).Defragment(ctx, &pb.DefragmentRequest{})
				return rpctypes.Error(err)
			},
		})
	}
	return replicas
}

// prepareToDefragment checks that an external etcd can do without a member for a while, and moves the leadership away from it.
func (e *cluster) prepareToDefragment(ctx context.Context, target answer, all []answer) error {
	ctx, cancel := e.Attempt(ctx)
	defer cancel()
	list, err := e.client.MemberList(ctx)
	if err != nil {
		return err
	}
	voters := slices.DeleteFunc(list.Members, (*pb.Member).GetIsLearner)
	others := slices.DeleteFunc(slices.Clone(all), func(a answer) bool { return a.id() == target.id() || a.GetIsLearner() })
	if !consensus.CanSpare(len(voters), len(others)) {
		return consensus.ErrNotNow
	}
	if target.GetLeader() == target.id() && len(others) > 0 {
		_, err = pb.NewMaintenanceClient(target.from.probe).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: others[0].id()})
	}
	return err
}
