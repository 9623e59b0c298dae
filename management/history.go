package management

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/history"
	"github.com/nodecurator/nodecurator/internal/wire"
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
	err := history.List(stream.Context(), s.store, req.GetId(), req.GetSince().AsTime(), func(at time.Time, e *history.Entry) bool {
		reply.Entries = append(reply.Entries, history.Proto(at, e))
		size += proto.Size(e)
		if size >= wire.ChunkBytes {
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
