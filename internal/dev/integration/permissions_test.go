package integration

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/server/auth"
	peerv1 "github.com/nodecurator/nodecurator/proto/curator/peer/v1"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// everyMethod comes from the descriptors, so that a new method cannot be forgotten.
func everyMethod() (methods []protoreflect.MethodDescriptor) {
	for _, file := range []protoreflect.FileDescriptor{v1.File_curator_v1_curator_proto, v1.File_curator_v1_management_proto, peerv1.File_curator_peer_v1_peer_proto} {
		all := file.Services().Get(0).Methods()
		for i := range all.Len() {
			methods = append(methods, all.Get(i))
		}
	}
	return methods
}

// invoke calls any method, and waits for its first reply.
func invoke(ctx context.Context, conn *grpc.ClientConn, m protoreflect.MethodDescriptor, request proto.Message) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+string(m.Parent().FullName())+"/"+string(m.Name()))
	if err != nil {
		return err
	}
	_ = stream.SendMsg(request) // a failure shows in the reply
	if err := stream.RecvMsg(&emptypb.Empty{}); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// allowed lists by hand, apart from the protos' options, who may call each method. "scoped" is an operator with a
// selector, and "holder" one who may only hold.
var allowed = map[string]string{
	"GetCACertificate": "none self-signed foreign deleted revoked expired pending forced node member viewer holder scoped operator admin",
	"Register":         "self-signed foreign deleted revoked pending forced node member",
	"WhoAmI":           "pending forced node member viewer holder scoped operator admin",

	"Watch WatchAndHeartbeat": "node member viewer holder scoped operator admin",
	"ChangeNodes":             "holder scoped operator admin",

	"Commit ReportHardware ReportRollback BeginDecommission ReportCleanup":       "pending forced node member",
	"UpdateStatus UpdateClusternet Heartbeat RotateKey BeginReboot ReportReboot": "node member",
	"Join Announce RelayHeartbeats Probe IssueAdmin":                             "member",
	"UpdateUser":  "admin",
	"CheckAccess": "viewer holder scoped operator admin",
	"AddUser RevokeUser UpdateClusterConfig FinalizeUpgrade Backup ConfirmBackup": "admin",
	"GetNode ListNodes WatchHealth ListTickets ListUsers ListHistory":             "viewer holder scoped operator admin",

	"StartCARotation FinishCARotation AbortCARotation": "admin",
	"GetCARotation":      "viewer holder scoped operator admin",
	"ReportMove":         "pending forced node member viewer holder scoped operator admin",
	"ReportRotationStep": "member",

	"ReportEraseProgress": "pending forced node member",
	"UpdateFacts":         "node member",
	"AttestNode AnnotateNode RenameNode JoinNodes":                "scoped operator admin",
	"GetClusterInfo ListBudgets Forecast ListReceipts ListEvents": "viewer holder scoped operator admin",
	"SetBudget DeleteBudget UnfreezeCluster ProtectCluster":       "admin",
	"FreezeCluster":                    "operator admin",
	"HoldNode ReleaseNode ReportDrain": "holder scoped operator admin",
	"StartMaintenance EndMaintenance":  "scoped operator admin",

	"SetNodeLabels SetLabelsBySelector UpdateNode ApproveNode RejectNode UpdateNodeRoles":          "scoped operator admin",
	"DecommissionNode CancelDecommission DeleteNode ReplaceNode RequestKeyRotation AcceptHardware": "scoped operator admin",
	"ImportMachines PruneMachines CreateTicket RevokeTicket ResumeTicket":                          "scoped operator admin",
}

// callers returns a config for every kind of caller.
func callers(t *testing.T, c *curatortest.Cluster) map[string]client.Config {
	ctx, m, base := limit(t), c.Admin().Management(), c.AdminConfig()
	foreignKey, foreign := identity.NewKey(), base
	foreign.Certificate, foreign.Key = string(is(identity.NewCA("curator CA").IssueClient("admin", foreignKey.Public())).ok(t)), string(foreignKey.PEM())
	expiredKey := identity.NewKey()
	all := map[string]client.Config{
		"none": {CA: base.CA}, "self-signed": withKey(base, identity.NewKey()), "foreign": foreign, "admin": base,
		"viewer": c.User("viewer", v1.UserRole_USER_ROLE_VIEWER), "operator": c.User("operator", v1.UserRole_USER_ROLE_OPERATOR),
		"revoked": c.User("revoked", v1.UserRole_USER_ROLE_ADMIN), "expired": withKey(base, expiredKey),
		"node": c.AddNode("node", nil).Config, "deleted": c.AddNode("deleted", nil).Config, "forced": c.AddNode("forced", nil).Config,
		"scoped": scoped(t, c, "scoped", "team!=other"), "holder": scoped(t, c, "holder", "", mayHold),
		"pending": withKey(base, identity.NewKey()), "member": withKey(base, identity.NewKey()),
	}
	is(m.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "revoked"})).ok(t)
	c.User("revoked", v1.UserRole_USER_ROLE_ADMIN) // the name again does not revive the old certificate
	is(m.AddUser(ctx, &v1.AddUserRequest{Name: "expired", Role: v1.UserRole_USER_ROLE_ADMIN, PublicKey: expiredKey.Public(), Ttl: durationpb.New(time.Nanosecond)})).ok(t)
	is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "deleted", Force: true})).ok(t)
	is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "forced", Force: true})).ok(t)
	is(c.Dial(all["pending"]).Curator().Register(ctx, &v1.RegisterRequest{Name: "pending", Ticket: c.Ticket(&v1.CreateTicketRequest{})})).ok(t)

	// A member that has enrolled and never starts. Nothing listens on its ports.
	member := c.Dial(all["member"]).Curator()
	is(member.Register(ctx, &v1.RegisterRequest{Name: "member", Ticket: ticket(t, c.Admin(), memberRole), Member: idleMember(t)})).ok(t)
	is(member.Commit(ctx, &v1.CommitRequest{})).ok(t)
	return all
}

func TestEveryMethodAgainstEveryCaller(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t, curatortest.WithMembers(2))
	all, mayCall := callers(t, c), map[protoreflect.Name][]string{}
	for methods, kinds := range allowed {
		for method := range strings.FieldsSeq(methods) {
			mayCall[protoreflect.Name(method)] = strings.Fields(kinds)
		}
	}
	equal(t, len(everyMethod()), len(mayCall))

	// One of the two leads, and the other forwards.
	for _, member := range c.Members() {
		for kind, config := range all {
			conn := plain(t, config, member.Endpoint())
			equal(t, healthv1.HealthCheckResponse_SERVING, is(healthv1.NewHealthClient(conn).Check(limit(t), &healthv1.HealthCheckRequest{})).ok(t).Status)
			for _, m := range everyMethod() {
				err := invoke(limit(t), conn, m, &emptypb.Empty{})
				denied := status.Code(err) == codes.Unauthenticated || status.Code(err) == codes.PermissionDenied
				if denied == slices.Contains(mayCall[m.Name()], kind) || status.Code(err) == codes.Unavailable {
					t.Errorf("%s calling %s on %s: %v", kind, m.Name(), member.Name(), err)
				}
			}
		}
	}
}

func TestOnlyAMemberCanSpeakForAnother(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t)
	admin := is(identity.ParseKey([]byte(c.AdminConfig().Key))).ok(t)
	ctx := auth.Forwarding(limit(t), auth.Origin{Key: admin.Fingerprint()})
	for kind, config := range callers(t, c) {
		_, err := v1.NewManagementServiceClient(plain(t, config, c.Members()[0].Endpoint())).ListUsers(ctx, &v1.ListUsersRequest{})
		if (err == nil) != (kind == "member") {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

func TestAnOperatorHasNoPathToAdmin(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t), limit(t)
	m := c.Dial(c.User("oncall", v1.UserRole_USER_ROLE_OPERATOR)).Management()
	own := c.AddNode("own", nil)
	unused := ticket(t, c.Admin(), memberRole)
	is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{
		Name: "waiting", Ticket: c.Ticket(&v1.CreateTicketRequest{Roles: []v1.Role{memberRole}}), Member: idleMember(t),
	})).ok(t)

	for _, err := range []error{
		is(m.CreateTicket(ctx, &v1.CreateTicketRequest{Roles: []v1.Role{workerRole, memberRole}})).err,
		is(m.RevokeTicket(ctx, &v1.RevokeTicketRequest{Id: unused})).err,
		is(m.UpdateNodeRoles(ctx, &v1.UpdateNodeRolesRequest{Id: own.ID, Add: []v1.Role{memberRole}})).err,
		is(m.UpdateNodeRoles(ctx, &v1.UpdateNodeRolesRequest{Id: "curatord-1", Remove: []v1.Role{memberRole}})).err,
		is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "curatord-1", Force: true})).err,
		is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "curatord-1"})).err,
		is(m.ApproveNode(ctx, &v1.ApproveNodeRequest{Id: "waiting"})).err,
		is(m.RejectNode(ctx, &v1.RejectNodeRequest{Id: "waiting"})).err,
	} {
		is(0, err).refused(t, fault.Denied, "only an admin")
	}
	ordinary := is(m.CreateTicket(ctx, &v1.CreateTicketRequest{AutoApprove: true})).ok(t).Ticket
	is(newMachine(t, c, "").Register(ctx, &v1.RegisterRequest{Name: "x", Ticket: ordinary, Member: idleMember(t)})).refused(t, fault.BadTicket, "for agents")
	admin := is(identity.ParseKey([]byte(c.AdminConfig().Key))).ok(t)
	is(c.Dial(own.Config).Curator().RotateKey(ctx, &v1.RotateKeyRequest{PublicKey: admin.Public()})).refused(t, fault.Taken, "belongs to another")
}

func TestLosingAccessEndsOpenStreamsOnEveryMember(t *testing.T) {
	t.Parallel()
	c, ctx := curatortest.New(t, curatortest.WithMembers(2)), limit(t)
	m := c.Admin().Management()
	ends := func(config client.Config, reason fault.Reason, take func() error) {
		t.Helper()
		var rests []func() error
		for _, member := range c.Members() {
			conn := plain(t, config, member.Endpoint())
			fleet := is(v1.NewCuratorServiceClient(conn).Watch(ctx, watchAll)).ok(t)
			is(fleet.Recv()).ok(t)
			rests = append(rests, func() error { return is(collect(fleet, nil)).err })
			if health := is(v1.NewManagementServiceClient(conn).WatchHealth(ctx, &v1.WatchHealthRequest{})).ok(t); is(health.Recv()).err == nil {
				rests = append(rests, func() error { return is(collect(health, nil)).err })
			}
		}
		must(t, take())
		for _, member := range c.Members() {
			is(collect(v1.NewCuratorServiceClient(plain(t, config, member.Endpoint())).Watch(ctx, watchAll))).refused(t, reason, "")
		}
		for _, rest := range rests {
			is(0, rest()).refused(t, reason, "")
		}
	}
	ends(c.User("ci", v1.UserRole_USER_ROLE_VIEWER), fault.UnknownIdentity, func() error { return is(m.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "ci"})).err })
	ends(c.AddNode("a", nil).Config, fault.UnknownIdentity, func() error { return is(m.DeleteNode(ctx, &v1.DeleteNodeRequest{Id: "a", Force: true})).err })
	ends(c.AddNode("b", nil).Config, fault.UnknownIdentity, func() error { return is(m.ReplaceNode(ctx, &v1.ReplaceNodeRequest{Id: "b"})).err })
	ends(c.AddNode("c", nil).Config, fault.Denied, func() error {
		return is(m.DecommissionNode(ctx, &v1.DecommissionNodeRequest{Id: "c", Force: true})).err
	})

	key := identity.NewKey()
	is(m.AddUser(ctx, &v1.AddUserRequest{Name: "brief", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: key.Public(), Ttl: durationpb.New(time.Second)})).ok(t)
	brief := c.Dial(withKey(c.AdminConfig(), key))
	is(collect(brief.Curator().Watch(ctx, watchAll))).refused(t, fault.UnknownIdentity, "ended at")

	renewal := &v1.AddUserRequest{Name: "brief", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: key.Public(), Ttl: durationpb.New(time.Hour)}
	equal(t, is(m.AddUser(ctx, renewal)).ok(t).User, is(m.AddUser(ctx, renewal)).ok(t).User)
	get(t, brief, "c")
	renewal.Ttl = nil
	is(m.AddUser(ctx, renewal)).refused(t, fault.Taken, "already")
}

func TestACallerWhoIsNotOnRecordCanHoldOnlySoManyCallsOpen(t *testing.T) {
	t.Parallel()
	c := curatortest.New(t)
	conn := plain(t, client.Config{CA: c.AdminConfig().CA}, c.Members()[0].Endpoint())
	register := v1.File_curator_v1_curator_proto.Services().Get(0).Methods().ByName("Register")
	ctx, hangUp := context.WithCancel(limit(t))
	defer hangUp()
	for range 256 { // each never sends its request
		is(conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, v1.CuratorService_Register_FullMethodName)).ok(t)
	}
	is(0, invoke(ctx, conn, register, &emptypb.Empty{})).refused(t, fault.Overloaded, "256 calls")
	for range 64 {
		is(is(healthv1.NewHealthClient(conn).Watch(ctx, &healthv1.HealthCheckRequest{})).ok(t).Recv()).ok(t)
	}
	is(healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})).refused(t, fault.Overloaded, "64 public")
	get(t, c.Admin(), "curatord-1")

	hangUp()
	becomes(t, "the quota is free again", fault.UnknownIdentity, func() fault.Reason { return client.Reason(invoke(limit(t), conn, register, &emptypb.Empty{})) })
}

func TestTheLastAdminStaysAndADataFolderIssuesAnother(t *testing.T) {
	t.Parallel()
	config, ctx := newConfig(t, "m"), limit(t)
	server, first := found(t, config)
	m := dial(t, first).Management()
	is(m.AddUser(ctx, &v1.AddUserRequest{Name: "brief", Role: v1.UserRole_USER_ROLE_ADMIN, PublicKey: identity.NewKey().Public(), Ttl: durationpb.New(time.Hour)})).ok(t)
	is(m.RevokeUser(ctx, &v1.RevokeUserRequest{Name: "admin"})).refused(t, fault.WrongState, "last admin")
	is(m.AddUser(ctx, &v1.AddUserRequest{Name: "admin", Role: v1.UserRole_USER_ROLE_VIEWER, PublicKey: identity.NewKey().Public()})).refused(t, fault.Taken, "already")

	issued := is(curator.IssueAdmin(ctx, config.DataDir, "admin")).ok(t)
	equal(t, v1.UserRole_USER_ROLE_ADMIN, is(dial(t, issued).WhoAmI(ctx)).ok(t).UserRole)
	is(m.ListUsers(ctx, &v1.ListUsersRequest{})).refused(t, fault.UnknownIdentity, "")

	old, err := tls.Dial("tcp", server.Endpoint(), &tls.Config{MaxVersion: tls.VersionTLS12})
	complains(t, err, "protocol version")
	if err == nil {
		_ = old.Close()
	}
	must(t, server.Stop())
	complains(t, is(curator.IssueAdmin(ctx, config.DataDir, "admin")).err, "not running")
}

// scramble fills a message with values that are mostly wrong.
func scramble(m protoreflect.Message, random *rand.Rand, depth int) {
	texts := []string{"", "target", "k", "labels", "a/b", "\x00\n", "10.0.0.1/8", "-1", strings.Repeat("é", 2000)}
	value := func(f protoreflect.FieldDescriptor, empty func() protoreflect.Value) protoreflect.Value {
		number := []int64{0, 1, 2, -1, 1 << 62}[random.IntN(5)]
		switch f.Kind() {
		case protoreflect.MessageKind:
			v := empty()
			scramble(v.Message(), random, depth+1)
			return v
		case protoreflect.StringKind:
			return protoreflect.ValueOf(texts[random.IntN(len(texts))])
		case protoreflect.BytesKind:
			return protoreflect.ValueOf([]byte(texts[random.IntN(len(texts))]))
		case protoreflect.BoolKind:
			return protoreflect.ValueOf(number == 1)
		case protoreflect.EnumKind:
			return protoreflect.ValueOf(protoreflect.EnumNumber(number))
		case protoreflect.Int32Kind:
			return protoreflect.ValueOf(int32(number))
		case protoreflect.Uint32Kind:
			return protoreflect.ValueOf(uint32(number))
		case protoreflect.DoubleKind:
			return protoreflect.ValueOf(1 / float64(number))
		case protoreflect.Int64Kind:
			return protoreflect.ValueOf(number)
		}
		return protoreflect.ValueOf(uint64(number))
	}
	for i := range m.Descriptor().Fields().Len() {
		switch f := m.Descriptor().Fields().Get(i); {
		case depth > 3 || random.IntN(3) == 0:
		case f.IsMap():
			entries := m.Mutable(f).Map()
			entries.Set(value(f.MapKey(), nil).MapKey(), value(f.MapValue(), entries.NewValue))
		case f.IsList():
			list := m.Mutable(f).List()
			list.Append(value(f, list.NewElement))
		default:
			m.Set(f, value(f, func() protoreflect.Value { return m.NewField(f) }))
		}
	}
}

func TestEmptyAndMalformedRequestsGetAClearError(t *testing.T) {
	t.Parallel()
	c, random := curatortest.New(t), rand.New(rand.NewPCG(9, 10))
	// Later there is a member that does not answer.
	is(c.Admin().Management().FinalizeUpgrade(limit(t), &v1.FinalizeUpgradeRequest{})).ok(t)
	all, endpoint := callers(t, c), c.Members()[0].Endpoint()
	c.AddNode("target", nil)
	conns := map[protoreflect.Name]*grpc.ClientConn{
		"CuratorService": plain(t, all["node"], endpoint), "ManagementService": plain(t, all["admin"], endpoint), "PeerService": plain(t, all["member"], endpoint),
	}
	needsNothing := strings.Fields("GetCACertificate WhoAmI Commit UpdateClusternet Heartbeat ListNodes WatchHealth CreateTicket ListTickets " +
		"ListUsers ListHistory GetClusterInfo FinalizeUpgrade Backup Join RelayHeartbeats Probe Forecast ListBudgets UnfreezeCluster ProtectCluster " +
		"ChangeNodes StartCARotation GetCARotation AbortCARotation ReportEraseProgress ListReceipts ListEvents")
	for _, m := range everyMethod() {
		conn := conns[m.Parent().Name()]
		for try := range 40 {
			request := dynamicpb.NewMessage(m.Input())
			if try > 0 {
				scramble(request, random, 0)
			}
			err := invoke(limit(t), conn, m, request)
			if try == 0 && (err == nil) != slices.Contains(needsNothing, string(m.Name())) || err != nil && fault.ReasonOf(err) == fault.None {
				t.Errorf("%s with %.300v: %v", m.Name(), request, err)
			}
			if m.Input().Fields().Len() == 0 {
				break
			}
		}
		huge, garbled := &emptypb.Empty{}, &emptypb.Empty{}
		huge.ProtoReflect().SetUnknown(make([]byte, 1<<20+1))
		garbled.ProtoReflect().SetUnknown([]byte{0xff})
		complains(t, invoke(limit(t), conn, m, huge), "1048576")
		complains(t, invoke(limit(t), conn, m, garbled), "unmarshal")
	}
	get(t, c.Admin(), "curatord-1")
}
