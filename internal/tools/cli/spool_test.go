package cli

import (
	"context"
	"io"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// actorStream sends one entry for each letter of actors, and then ends with an error.
type actorStream struct {
	grpc.ClientStream
	actors string
	end    error
}

func (s *actorStream) Recv() (*curatorv1.ListHistoryResponse, error) {
	if s.actors == "" {
		return nil, s.end
	}
	entry := &curatorv1.HistoryEntry{Actor: s.actors[:1]}
	s.actors = s.actors[1:]
	return &curatorv1.ListHistoryResponse{Entries: []*curatorv1.HistoryEntry{entry}}, nil
}

func TestASpoolStartsOverAfterAFailover(t *testing.T) {
	streams := []*actorStream{{actors: "ab", end: status.Error(codes.Unavailable, "lost")}, {actors: "abc", end: io.EOF}}
	open := func(context.Context, *curatorv1.ListHistoryRequest, ...grpc.CallOption) (grpc.ServerStreamingClient[curatorv1.ListHistoryResponse], error) {
		next := streams[0]
		streams = streams[1:]
		return next, nil
	}
	entries, err := spoolItems(t.Context(), &env{patience: time.Hour}, open, nil, (*curatorv1.ListHistoryResponse).GetEntries)
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		got := ""
		err := entries.each(func(entry *curatorv1.HistoryEntry) error { got += entry.GetActor(); return nil })
		if err != nil || got != "abc" || entries.count != 3 {
			t.Errorf("got %q, a count of %d and %v", got, entries.count, err)
		}
	}
}
