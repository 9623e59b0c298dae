package rpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	"github.com/nodecurator/nodecurator/internal/server/consensus/consensustest"
	"github.com/nodecurator/nodecurator/internal/server/records"
	"github.com/nodecurator/nodecurator/internal/server/store"
	st "github.com/nodecurator/nodecurator/internal/server/store/storetest"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func registerAll(server grpc.ServiceRegistrar) {
	curatorv1.RegisterCuratorServiceServer(server, curatorv1.UnimplementedCuratorServiceServer{})
	curatorv1.RegisterManagementServiceServer(server, curatorv1.UnimplementedManagementServiceServer{})
	peerv1.RegisterPeerServiceServer(server, peerv1.UnimplementedPeerServiceServer{})
}

func allMethods() map[string]*method {
	server := grpc.NewServer()
	defer server.Stop()
	registerAll(server)
	return describeMethods(server.GetServiceInfo())
}

// The lists are kept by hand, apart from the protos' options.
func TestRoutesAndQuotas(t *testing.T) {
	methods, got := allMethods(), map[string][]string{}
	quotas := map[*auth.Quota]string{
		methods[curatorv1.CuratorService_Watch_FullMethodName].quota:        "watches",
		methods[curatorv1.ManagementService_ListNodes_FullMethodName].quota: "listings",
	}
	for _, path := range slices.Sorted(maps.Keys(methods)) {
		m := methods[path]
		if m.local {
			got["local"] = append(got["local"], m.name)
		}
		if quota, special := quotas[m.quota]; special {
			got[quota] = append(got[quota], m.name)
		} else if m.streams {
			t.Errorf("%s is a stream, so it must declare its quota", m.name)
		}
	}
	want := map[string][]string{
		"local":    {"Probe", "Heartbeat", "Watch", "WatchAndHeartbeat", "WhoAmI", "ChangeNodes"},
		"watches":  {"Watch", "WatchAndHeartbeat", "ChangeNodes", "ListEvents", "WatchHealth"},
		"listings": {"Backup", "GetCARotation", "ListHistory", "ListNodes", "ListReceipts", "ListTickets", "SetLabelsBySelector"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// Calls that wait for a slow disk fill the quota and cost no processor time, so nothing else shows that heartbeats are refused.
func TestAMemberThatRefusesHeartbeatsIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Server{handshaker: &handshaker{queue: newHandshakeQueue(nil), gate: newGate(idle)}, methods: allMethods()}
		quota := s.methods[curatorv1.CuratorService_Heartbeat_FullMethodName].quota
		if quota != s.methods[peerv1.PeerService_RelayHeartbeats_FullMethodName].quota {
			t.Fatal("relayed heartbeats have a quota of their own, which Behind must look at")
		}
		node := func(i int) *auth.Caller {
			return &auth.Caller{Origin: auth.Origin{Key: identity.Fingerprint{byte(i), byte(i >> 8)}}, Node: &store.Entry{}}
		}
		for quota.Take(node(0)) == nil {
		}
		if s.Behind() {
			t.Error("one node at its own limit makes the member behind")
		}
		for i := 1; quota.Take(node(i)) == nil; i++ {
		}
		if !s.Behind() {
			t.Error("the member refuses every node, and is not behind")
		}
		time.Sleep(slowQueue)
		if s.Behind() {
			t.Error("the member stays behind")
		}
	})
}

// callerStream is a stream with an empty request.
type callerStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s callerStream) Context() context.Context { return s.ctx }
func (callerStream) RecvMsg(any) error          { return nil }
func (callerStream) SendMsg(any) error          { return nil }

// leaderWithOperator returns the interceptor of a leader, and the context of a call by the operator "oncall".
func leaderWithOperator(t *testing.T) (*interceptor, context.Context) {
	etcd := consensustest.Embedded(t)
	s := st.Found(t, etcd)
	i := &interceptor{methods: allMethods(), Config: Config{
		Store: s, Streams: auth.NewStreams(s.Mirror), Serving: t.Context(), Term: t.Context,
		Available: func() error { return nil }, OnCall: func(string, codes.Code, time.Time) {},
	}}
	st.Run(t, s)
	st.Lead(t, s, etcd)
	key := identity.NewKey()
	user, err := auth.NewUser("oncall", auth.Operator, key.Public(), 0)
	st.Must(t, err)
	st.Write(t, s, func(tx *store.Tx) error { return records.Users.Put(tx, user) })
	certificate, err := identity.ParseCertificate(key.SelfSigned())
	st.Must(t, err)
	return i, grpcpeer.NewContext(t.Context(), &grpcpeer.Peer{
		AuthInfo: credentials.TLSInfo{State: tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}},
	})
}

// NotServing promises that nothing was changed, and makes clients repeat the call.
func TestALostLeadershipAfterPartOfAWriteIsAnUnknownOutcome(t *testing.T) {
	i, ctx := leaderWithOperator(t)
	for method, want := range map[string]fault.Reason{
		curatorv1.ManagementService_SetLabelsBySelector_FullMethodName: fault.OutcomeUnknown,
		curatorv1.ManagementService_ListNodes_FullMethodName:           fault.NotServing,
	} {
		runs := 0
		err := i.stream(nil, callerStream{ctx: ctx}, &grpc.StreamServerInfo{FullMethod: method}, func(_ any, stream grpc.ServerStream) error {
			// The first run has sent nothing, so it may be repeated. The second may not.
			runs++
			if runs > 1 {
				st.Must(t, stream.SendMsg(nil))
			}
			return store.ErrNotLeader
		})
		if fault.ReasonOf(err) != want || runs != 2 {
			t.Errorf("%s ran %d times and ended with %v, want twice and %v", method, runs, err, want)
		}
	}
}

func TestAnImmediateChangeDoesNotWaitForALeader(t *testing.T) {
	i, ctx := leaderWithOperator(t)
	for immediate, want := range map[bool]fault.Reason{true: fault.NotServing, false: fault.None} {
		c := &call{method: i.methods[curatorv1.ManagementService_SetNodeLabels_FullMethodName], request: &curatorv1.SetNodeLabelsRequest{}, immediate: immediate}
		next := store.ErrNotLeader
		_, err := i.serveUnary(ctx, c, func(context.Context, any) (_ any, err error) {
			err, next = next, nil
			return c.request, err
		})
		if fault.ReasonOf(err) != want || (err != nil) != immediate {
			t.Errorf("immediate is %v: got %v, want %v", immediate, err, want)
		}
	}
}

func TestABusyMemberAsksForFewerHeartbeatsOnStreams(t *testing.T) {
	i, ctx := leaderWithOperator(t)
	m := i.methods[curatorv1.CuratorService_Heartbeat_FullMethodName]
	m.permission = curatorv1.Permission_PERMISSION_KNOWN // which lets the operator stand in for a node
	i.unaryHandlers = map[string]grpc.UnaryHandler{m.path: func(context.Context, any) (any, error) {
		return &curatorv1.HeartbeatResponse{Interval: durationpb.New(i.Store.Cluster().HeartbeatInterval())}, nil
	}}
	st.Write(t, i.Store, func(tx *store.Tx) error {
		return tx.Configure(&storagev1.Cluster_Config{HeartbeatInterval: int64(5 * time.Second), HeartbeatTimeout: int64(15 * time.Second)})
	})
	for busy, want := range map[bool]time.Duration{false: 5 * time.Second, true: 10 * time.Second} {
		i.Excused = func() bool { return busy }
		s := &heartbeatStream{ServerStream: callerStream{ctx: ctx}, interceptor: i}
		if got := s.answer(new(sourceOf(ctx)), &curatorv1.HeartbeatRequest{}); got.GetHeartbeat().GetInterval().AsDuration() != want {
			t.Errorf("busy is %v: got %v, want %v", busy, got, want)
		}
	}
}

func TestAReadThatIsCutShortReportsWhy(t *testing.T) {
	i, ctx := leaderWithOperator(t)
	serving, stop := context.WithCancelCause(t.Context())
	i.Serving = serving
	cause := fault.New(fault.Denied, "the true cause")
	info := &grpc.StreamServerInfo{FullMethod: curatorv1.ManagementService_ListEvents_FullMethodName}
	err := i.stream(nil, callerStream{ctx: ctx}, info, func(_ any, stream grpc.ServerStream) error {
		stop(cause)
		<-stream.Context().Done()
		return store.ErrNotLeader
	})
	if fault.ReasonOf(err) != fault.Denied {
		t.Errorf("got %v, want %v", err, cause)
	}
}
