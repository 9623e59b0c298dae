package rpc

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

// method is what the interceptor knows of an RPC, from its descriptor.
type method struct {
	path, name string
	permission curatorv1.Permission
	request    protoreflect.MessageType
	reply      protoreflect.MessageType
	readOnly   bool
	// streams is set if the method sends a stream of replies, and manyRequests if it takes a stream of requests.
	streams, manyRequests bool
	// local methods are served by the member that is called, and all others by the leader.
	local bool
	// linearizable methods wait for the mirror to catch up.
	linearizable bool
	quota        *auth.Quota
}

// describeMethods returns every method by its path. One that declares no permission is denied to everyone.
func describeMethods(services map[string]grpc.ServiceInfo) map[string]*method {
	quotas := map[curatorv1.Quota]*auth.Quota{
		curatorv1.Quota_QUOTA_UNSPECIFIED: auth.NewQuota("calls", 512, 20_000),
		curatorv1.Quota_QUOTA_WATCHES:     auth.NewQuota("watches", 2048, 200_000),
		curatorv1.Quota_QUOTA_LISTINGS:    auth.NewQuota("listings and bulk changes", 32, 512),
	}
	methods := map[string]*method{}
	for service, info := range services {
		for _, rpc := range info.Methods {
			m := &method{path: "/" + service + "/" + rpc.Name, name: rpc.Name, streams: rpc.IsServerStream, manyRequests: rpc.IsClientStream}
			methods[m.path] = m
			if strings.HasPrefix(service, "grpc.health.") || strings.HasPrefix(service, "grpc.reflection.") {
				m.permission = curatorv1.Permission_PERMISSION_PUBLIC
				continue
			}
			found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(service + "." + rpc.Name))
			descriptor := found.(protoreflect.MethodDescriptor) // generated code registers both
			options := descriptor.Options().(*descriptorpb.MethodOptions)
			m.request, _ = protoregistry.GlobalTypes.FindMessageByName(descriptor.Input().FullName())
			m.reply, _ = protoregistry.GlobalTypes.FindMessageByName(descriptor.Output().FullName())
			m.permission = proto.GetExtension(options, curatorv1.E_Permission).(curatorv1.Permission)
			m.quota = quotas[proto.GetExtension(options, curatorv1.E_Quota).(curatorv1.Quota)]
			m.local = proto.GetExtension(options, curatorv1.E_Route).(curatorv1.Route) == curatorv1.Route_ROUTE_LOCAL
			m.readOnly = options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS
			// A probe measures the mirror's lag, so it catches up by itself, afterwards.
			m.linearizable = m.readOnly && m.path != peerv1.PeerService_Probe_FullMethodName
		}
	}
	return methods
}
