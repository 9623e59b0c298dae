package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/fault"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// olderServer answers about one node as a curatord of the first release does.
type olderServer struct {
	grpc.ClientConnInterface
	node     *curatorv1.Node
	released string
}

func (s *olderServer) Invoke(ctx context.Context, _ string, request, reply any, _ ...grpc.CallOption) error {
	switch request := request.(type) {
	case *curatorv1.GetNodeRequest:
		proto.Merge(reply.(proto.Message), &curatorv1.GetNodeResponse{Node: s.node})
	case *curatorv1.ReleaseNodeRequest:
		s.released = request.GetHold()
		proto.Merge(reply.(proto.Message), &curatorv1.ReleaseNodeResponse{Node: s.node})
	case *curatorv1.CancelDecommissionRequest:
		return fault.New(fault.WrongState, "it is too late to cancel")
	default:
		return withCause(ctx, status.Error(codes.Unimplemented, "unknown method"))
	}
	return nil
}

func TestAgainstAnOlderServer(t *testing.T) {
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = output.Close() }()
	e := &env{console: newConsole(output, output), stdin: output}
	server := &olderServer{node: &curatorv1.Node{Name: "web-1", State: stateUp, Cloned: true}}
	m := curatorv1.NewManagementServiceClient(server)

	if err := e.acceptHardware(t.Context(), m, server.node); !errors.Is(err, errServerTooOld) {
		t.Errorf("accept-hardware: %v", err)
	}

	if err := e.release(t.Context(), m, server.node, "cloned"); err != nil || server.released != "cloned" {
		t.Errorf("with only the flag, the server released %q, error %v", server.released, err)
	}
	if said, _ := os.ReadFile(output.Name()); !strings.HasPrefix(string(said), "Warning: web-1 is still flagged as cloned") {
		t.Errorf("the release printed %q", said)
	}

	server.node = &curatorv1.Node{Name: "web-1", State: stateDecommissioned, Decommission: &curatorv1.Decommission{Cleanup: curatorv1.Cleanup_CLEANUP_UNCONFIRMED}}
	if _, err := cancelOne(t.Context(), m, "web-1", false); err == nil || !strings.Contains(err.Error(), "too late to cancel, because the server that forced it is too old") {
		t.Errorf("cancel: %v", err)
	}
}
