package floor

import (
	"context"

	"google.golang.org/grpc"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Answer makes up the reply to a write.
type Answer func(*curatorv1.SetNodeLabelsRequest) *curatorv1.SetNodeLabelsResponse

// writes decodes each write and encodes a reply, and does nothing in between.
type writes struct {
	curatorv1.UnimplementedManagementServiceServer
	answer Answer
}

func (w writes) SetNodeLabels(_ context.Context, request *curatorv1.SetNodeLabelsRequest) (*curatorv1.SetNodeLabelsResponse, error) {
	return w.answer(request), nil
}

func (w writes) ChangeNodes(stream curatorv1.ManagementService_ChangeNodesServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		response := &curatorv1.ChangeNodesResponse{}
		for _, c := range request.GetChanges() {
			response.Outcomes = append(response.Outcomes, &curatorv1.ChangeNodesResponse_Outcome{
				Tag: c.GetTag(), Result: &curatorv1.ChangeNodesResponse_Outcome_SetNodeLabels{SetNodeLabels: w.answer(c.GetSetNodeLabels())},
			})
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
}

func answerHeartbeats(stream grpc.ServerStream) error {
	reply := &curatorv1.WatchAndHeartbeatResponse{Kind: &curatorv1.WatchAndHeartbeatResponse_Heartbeat{Heartbeat: &curatorv1.HeartbeatResponse{}}}
	for {
		if err := stream.RecvMsg(&curatorv1.WatchAndHeartbeatRequest{}); err != nil {
			return err
		}
		if err := stream.SendMsg(reply); err != nil {
			return err
		}
	}
}
