package bench

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/bench/floor"
	"github.com/nodecurator/nodecurator/internal/wait"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// answerWrites returns replies of the size of Curator's, which pass the fleet's checks.
func answerWrites() floor.Answer {
	f := newFleet(1, false)
	usual := f.likeCurators(0, "0", 1)
	written := slices.IndexFunc(usual.Labels.Pairs, func(p *curatorv1.NodeLabels_Pair) bool { return p.GetKey() == f.key })
	var writes atomic.Uint64
	return func(request *curatorv1.SetNodeLabelsRequest) *curatorv1.SetNodeLabelsResponse {
		const firstVersion = 1 << 20 // above any that the rows for watchers have made up
		pairs := slices.Clone(usual.Labels.Pairs)
		pairs[written] = &curatorv1.NodeLabels_Pair{Key: f.key, Value: request.GetUpsert()[0].GetValue()}
		return &curatorv1.SetNodeLabelsResponse{Changed: true, Node: &curatorv1.Node{
			Id: usual.Id, Name: request.GetId(), Version: firstVersion + writes.Add(1), State: usual.State,
			Labels: &curatorv1.NodeLabels{Pairs: pairs}, Instance: usual.Instance, CreateTime: usual.CreateTime,
		}}
	}
}

// floorStream writes on a bare stream, one change at a time.
type floorStream struct {
	*floorConn
	stream curatorv1.ManagementService_ChangeNodesClient
}

func (c *floorConn) onStream(ctx context.Context) (conn, error) {
	stream, err := c.management.ChangeNodes(ctx)
	return &floorStream{c, stream}, err
}

func (c *floorStream) set(_ context.Context, name, value string) (record, error) {
	call := &curatorv1.ChangeNodesRequest_Change_SetNodeLabels{SetNodeLabels: c.request(name, value)}
	if err := c.stream.Send(&curatorv1.ChangeNodesRequest{Changes: []*curatorv1.ChangeNodesRequest_Change{{Call: call}}}); err != nil {
		return record{}, err
	}
	response, err := c.stream.Recv()
	if err != nil {
		return record{}, err
	}
	return c.record(response.GetOutcomes()[0].GetSetNodeLabels().GetNode()), nil
}

// agentsFloor is what bare gRPC takes for as many connections as there are agents.
type agentsFloor struct {
	// connected has the seconds that it took, each time, to accept them, 16 at a time, and answer a call on each.
	connected []float64
	// atRest is with a heartbeat on a stream of each.
	atRest
}

// measure has the connections rest only the first time.
func (r *agentsFloor) measure(ctx context.Context, s *site, o *ScaleOptions) error {
	bare, err := startGRPCFloor(ctx, s)
	if err != nil {
		return err
	}
	empty, err := s.usage()
	if err != nil {
		return err
	}
	began := time.Now()
	return bare.withClients(ctx, o.Agents, func(clients []conn) error {
		took := time.Since(began)
		s.logf("agents: the floor is %s", elapsed(took))
		if r.connected = append(r.connected, took.Seconds()); len(r.connected) > 1 {
			return nil
		}
		r.empty = empty
		var beating sync.WaitGroup
		defer beating.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		for i, c := range clients {
			beating.Go(func() {
				if err := c.(*floorConn).beat(ctx, o.Heartbeat*time.Duration(i)/time.Duration(len(clients)), o.Heartbeat); ctx.Err() == nil {
					s.fail(err)
				}
			})
		}
		return r.atRest.measure(ctx, s, o.Rest, nil)
	})
}

// beat sends heartbeats from after first until ctx ends.
func (c *floorConn) beat(ctx context.Context, first, interval time.Duration) error {
	wait.Sleep(ctx, first)
	stream, err := curatorv1.NewCuratorServiceClient(c.link).WatchAndHeartbeat(ctx)
	request := &curatorv1.WatchAndHeartbeatRequest{Kind: &curatorv1.WatchAndHeartbeatRequest_Heartbeat{Heartbeat: &curatorv1.HeartbeatRequest{RunId: 1}}}
	for next := time.Now(); err == nil; wait.Sleep(ctx, time.Until(next)) {
		if next, err = next.Add(interval), stream.Send(request); err == nil {
			_, err = stream.Recv()
		}
	}
	return err
}
