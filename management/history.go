package management

import (
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/wire"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) ListHistory(req *curatorv1.ListHistoryRequest, stream grpc.ServerStreamingServer[curatorv1.ListHistoryResponse]) error {
	if ref := req.GetId(); ref != "" {
		if err := node.ValidateRef(ref); err != nil {
			return err
		}
	}
	reply, size, count := &curatorv1.ListHistoryResponse{}, 0, uint32(0)
	var sendErr error
	err := s.store.History(stream.Context(), req.GetId(), req.GetSince().AsTime(), func(at time.Time, e *storagev1.HistoryPage_Entry) bool {
		reply.Entries = append(reply.Entries, &curatorv1.HistoryEntry{
			Time: timestamppb.New(at), Actor: e.Actor, NodeId: e.NodeId, NodeName: e.NodeName, Changes: node.Changes(e.Changes).Proto(), Cleanup: cleanupOf(e),
		})
		if size += proto.Size(e); size >= wire.ChunkBytes {
			sendErr = stream.Send(reply)
			reply, size = &curatorv1.ListHistoryResponse{}, 0
		}
		count++
		return sendErr == nil && count != req.GetLimit()
	})
	if err != nil {
		return err
	}
	if sendErr != nil || len(reply.Entries) == 0 {
		return sendErr
	}
	return stream.Send(reply)
}

func cleanupOf(e *storagev1.HistoryPage_Entry) curatorv1.Cleanup {
	for _, c := range e.Changes {
		if c.Kind == "cleanup" {
			return curatorv1.Cleanup(curatorv1.Cleanup_value["CLEANUP_"+strings.ToUpper(strings.ReplaceAll(c.NewValue, "-", "_"))])
		}
	}
	return 0
}
