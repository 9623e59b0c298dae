package consensus

import (
	"context"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
)

func (m *member) space() space {
	db := m.server.Backend()
	return space{size: db.Size(), inUse: db.SizeInUse(), quota: m.server.Cfg.QuotaBackendBytes}
}

// othersHaveRoom leaves out members that do not answer. One that comes back full raises the alarm again.
func (m *member) othersHaveRoom(ctx context.Context) bool {
	for c := range m.ask(ctx, m.others()) {
		if c.Full || c.Defragmenting {
			return false
		}
	}
	return true
}

// canSpare reports whether the other voters make a quorum. With fewer than three voters they never do, and
// waiting would not help.
func canSpare(voters, fitOthers int) bool { return voters < 3 || fitOthers > voters/2 }

// defragmentSelf raises its flag before it looks at the others' flags, so of two members that start at once, at
// least one gives way.
func (e *Etcd) defragmentSelf(ctx context.Context, urgent bool) error {
	m := e.member
	m.defragmenting.Store(true)
	defer m.defragmenting.Store(false)
	fit := 0
	for c := range m.ask(ctx, m.others()) {
		if c.Defragmenting {
			return errNotNow
		}
		if other := m.server.Cluster().Member(types.ID(c.ID)); c.fit() && other != nil && !other.IsLearner {
			fit++
		}
	}
	if !urgent {
		if m.isVoter() && !canSpare(len(m.otherVoters())+1, fit) || e.StepDown(ctx) != nil {
			return errNotNow
		}
	}
	return m.kv.whileOpen(m.server.Defragment)
}

// externalReplicas returns the members behind the endpoints. Several processes keep to one member at a time without
// a lock: all go by the same order, and none starts while an endpoint is silent.
func (e *Etcd) externalReplicas(ctx context.Context) []replica {
	answers := e.endpoints.ask(ctx)
	busy := slices.ContainsFunc(answers, answer.silent)
	answers = slices.DeleteFunc(answers, func(a answer) bool { return a.err != nil })
	answers = slices.CompactFunc(answers, func(a, b answer) bool { return a.id() == b.id() })
	var replicas []replica
	for _, a := range answers {
		replicas = append(replicas, replica{
			id:    a.id(),
			space: space{size: a.GetDbSize(), inUse: a.GetDbSizeInUse(), quota: a.GetDbSizeQuota()},
			defragment: func(ctx context.Context, urgent bool) error {
				if busy || !urgent && e.relieve(ctx, a, answers) != nil {
					return errNotNow
				}
				_, err := pb.NewMaintenanceClient(a.from.probe).Defragment(ctx, &pb.DefragmentRequest{})
				return err
			},
		})
	}
	return replicas
}

// relieve checks that an external etcd can do without a member for a while, and moves the leadership away from it.
func (e *Etcd) relieve(ctx context.Context, target answer, all []answer) error {
	ctx, cancel := e.attemptContext(ctx)
	defer cancel()
	list, err := e.Client.MemberList(ctx)
	if err != nil {
		return err
	}
	voters := slices.DeleteFunc(list.Members, (*pb.Member).GetIsLearner)
	others := slices.DeleteFunc(slices.Clone(all), func(a answer) bool { return a.id() == target.id() || a.GetIsLearner() })
	if !canSpare(len(voters), len(others)) {
		return errNotNow
	}
	if target.GetLeader() == target.id() && len(others) > 0 {
		_, err = pb.NewMaintenanceClient(target.from.probe).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: others[0].id()})
	}
	return err
}
