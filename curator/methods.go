package curator

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/nodecurator/nodecurator/internal/server/auth"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// method is what the gate knows of an RPC. All but local and quota comes from its descriptor.
type method struct {
	path, name string
	permission curatorv1.Permission
	request    protoreflect.MessageType
	readOnly   bool
	streams    bool
	// local methods are served by the member that is called, and all others by the leader.
	local bool
	quota *auth.Quota
}

var localMethods = map[string]bool{
	curatorv1.CuratorService_Watch_FullMethodName:     true,
	curatorv1.CuratorService_WhoAmI_FullMethodName:    true,
	curatorv1.CuratorService_Heartbeat_FullMethodName: true,
	peerv1.PeerService_Probe_FullMethodName:           true,
}

// learnMethods describes every method of the server. One that declares no permission is denied to everyone.
func (g *gate) learnMethods(server *grpc.Server) {
	calls := auth.NewQuota("calls", 512, 20_000)
	watches := auth.NewQuota("watches", 2048, 200_000)
	listings := auth.NewQuota("listings and bulk changes", 32, 512)

	for service, info := range server.GetServiceInfo() {
		for _, rpc := range info.Methods {
			m := &method{path: "/" + service + "/" + rpc.Name, name: rpc.Name, streams: rpc.IsServerStream, quota: calls}
			m.local = localMethods[m.path]
			g.methods[m.path] = m
			if strings.HasPrefix(service, "grpc.health.") || strings.HasPrefix(service, "grpc.reflection.") {
				m.permission = curatorv1.Permission_PERMISSION_PUBLIC
				continue
			}
			found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + rpc.Name))
			descriptor := found.(protoreflect.MethodDescriptor) // generated code registers both
			options := descriptor.Options().(*descriptorpb.MethodOptions)
			m.permission = proto.GetExtension(options, curatorv1.E_Permission).(curatorv1.Permission)
			m.readOnly = options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
			m.request, _ = protoregistry.GlobalTypes.FindMessageByName(descriptor.Input().FullName())
			if strings.HasPrefix(rpc.Name, "Watch") {
				m.quota = watches
			} else if rpc.IsServerStream {
				m.quota = listings
			}
		}
	}
}
