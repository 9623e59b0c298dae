package consensus

import (
	"cmp"
	"context"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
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

// endpoints holds a connection to each endpoint of an external etcd.
type endpoints map[string]*grpc.ClientConn

func (conns endpoints) close() {
	for _, conn := range conns {
		_ = conn.Close()
	}
}

// endpointStatus is an endpoint's answer.
type endpointStatus struct {
	*pb.StatusResponse
	client pb.MaintenanceClient
}

func (s endpointStatus) id() uint64 { return s.GetHeader().GetMemberId() }

// replicas returns the members behind the endpoints. Several processes keep to one member at a time without a lock:
// all go by the same order, and none starts while an endpoint is slow to answer, as one that is being defragmented is.
func (conns endpoints) replicas(ctx context.Context, client *clientv3.Client) []replica {
	answers, silent := conns.statuses(ctx, client)
	var replicas []replica
	for _, s := range answers {
		replicas = append(replicas, replica{
			id:    s.id(),
			space: space{size: s.GetDbSize(), inUse: s.GetDbSizeInUse(), quota: s.GetDbSizeQuota()},
			defragment: func(ctx context.Context, urgent bool) error {
				if silent || !urgent && relieve(ctx, client, s, answers) != nil {
					return errNotNow
				}
				_, err := s.client.Defragment(ctx, &pb.DefragmentRequest{})
				return err
			},
		})
	}
	return replicas
}

// statuses returns the answers in order of member id, and whether some endpoint is connected but silent.
func (conns endpoints) statuses(ctx context.Context, client *clientv3.Client) (answers []endpointStatus, silent bool) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, endpoint := range client.Endpoints() {
		if conns[endpoint] == nil {
			conn, err := client.Dial(endpoint)
			if err != nil {
				continue
			}
			conns[endpoint] = conn
		}
		conn := conns[endpoint]
		asking.Go(func() {
			maintenance := pb.NewMaintenanceClient(conn)
			status, err := maintenance.Status(ctx, &pb.StatusRequest{})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				answers = append(answers, endpointStatus{status, maintenance})
			} else if conn.GetState() == connectivity.Ready {
				silent = true
			}
		})
	}
	asking.Wait()
	slices.SortFunc(answers, func(a, b endpointStatus) int { return cmp.Compare(a.id(), b.id()) })
	return slices.CompactFunc(answers, func(a, b endpointStatus) bool { return a.id() == b.id() }), silent
}

// relieve checks that the cluster can do without a member for a while, and moves the leadership away from it.
func relieve(ctx context.Context, client *clientv3.Client, s endpointStatus, answers []endpointStatus) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	list, err := client.MemberList(ctx)
	if err != nil {
		return err
	}
	voters := slices.DeleteFunc(list.Members, (*pb.Member).GetIsLearner)
	others := slices.DeleteFunc(slices.Clone(answers), func(o endpointStatus) bool { return o.id() == s.id() || o.GetIsLearner() })
	if !canSpare(len(voters), len(others)) {
		return errNotNow
	}
	if s.GetLeader() == s.id() && len(others) > 0 {
		_, err = s.client.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: others[0].id()})
	}
	return err
}
