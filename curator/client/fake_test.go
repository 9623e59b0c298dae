package client

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var testCA = identity.NewCA("test")

func configFor(t testing.TB, ca *identity.CA, endpoints ...string) Config {
	t.Helper()
	key := identity.NewKey()
	cert, err := ca.IssueClient("oncall", key.Public())
	check(t, err)
	return Config{Cluster: "test", Endpoints: endpoints, CA: string(ca.CertificatePEM()), Certificate: string(cert), Key: string(key.PEM())}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient is a context that only a hung test outlasts.
func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func next[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(time.Minute):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func withPolicy(change func(*retryPolicy)) Option {
	return func(o *options) {
		o.policy = new(*o.policy)
		change(o.policy)
	}
}

// trusting keeps a busy machine from making a client probe or move when a test does not expect it.
var trusting = withPolicy(func(p *retryPolicy) {
	p.callQuiet, p.streamQuiet, p.headStart, p.refresh = time.Hour, time.Hour, time.Hour, time.Hour
})

func dial(t testing.TB, endpoints []string, opts ...Option) *Client {
	t.Helper()
	c, err := Dial(configFor(t, testCA, endpoints...), opts...)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

// dialPair returns a client that is connected to first, and has learned of second.
func dialPair(t testing.TB, opts ...Option) (c *Client, first, second *fake) {
	t.Helper()
	first, second = newFake(t, testCA), newFake(t, testCA)
	first.advertise(first.addr, second.addr)
	second.advertise(first.addr, second.addr)
	c = dial(t, []string{first.addr}, opts...)
	check(t, read(patient(t), c))
	return c, first, second
}

func read(ctx context.Context, c *Client) error {
	_, err := c.Management().GetNode(ctx, &curatorv1.GetNodeRequest{})
	return err
}

func write(ctx context.Context, c *Client) error {
	_, err := c.Management().SetNodeLabels(ctx, &curatorv1.SetNodeLabelsRequest{})
	return err
}

func heartbeat(ctx context.Context, c *Client) error {
	_, err := c.Curator().Heartbeat(ctx, &curatorv1.HeartbeatRequest{})
	return err
}

// fake is a member, over real TLS, whose failures a test decides.
type fake struct {
	curatorv1.UnimplementedCuratorServiceServer
	curatorv1.UnimplementedManagementServiceServer

	t      testing.TB
	ca     *identity.CA
	addr   string
	server *grpc.Server
	// streams has each stream that a client opens, for the test to answer.
	streams chan *fakeStream

	accepted, open, bytesRead atomic.Int64
	probes, calls             atomic.Int64
	notServing                atomic.Bool
	endpoints                 atomic.Pointer[[]string]
	// onCall answers every unary call but a probe.
	onCall atomic.Pointer[func(context.Context) error]
	frozen atomic.Pointer[chan struct{}]
	conns  sync.Map
}

func newFake(t testing.TB, ca *identity.CA) *fake {
	t.Helper()
	f := &fake{t: t, ca: ca, addr: testenv.FreeAddr(t), streams: make(chan *fakeStream)}
	f.advertise()
	f.answer(func(context.Context) error { return nil })
	f.start()
	t.Cleanup(f.kill)
	return f
}

func (f *fake) start() {
	settings, err := identity.ServerTLS(f.ca, identity.NewKey())
	check(f.t, err)
	listener, err := net.Listen("tcp", f.addr)
	check(f.t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(settings)),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}))
	curatorv1.RegisterCuratorServiceServer(server, f)
	curatorv1.RegisterManagementServiceServer(server, f)
	served := make(chan struct{})
	f.server = server
	go func() { _ = server.Serve(&fakeListener{listener, f, sync.OnceFunc(func() { close(served) })}) }()
	<-served
}

func (f *fake) kill() {
	f.cut()
	f.server.Stop()
}

// cut drops every connection, as a failing network would.
func (f *fake) cut() {
	for conn := range f.conns.Range {
		_ = conn.(*fakeConn).Close()
	}
}

// freeze is SIGSTOP: the kernel still accepts connections, but no byte moves.
func (f *fake) freeze() (thaw func()) {
	gate := make(chan struct{})
	f.frozen.Store(&gate)
	return func() { close(gate) }
}

func (f *fake) advertise(endpoints ...string)        { f.endpoints.Store(new(sortedSet(endpoints))) }
func (f *fake) answer(h func(context.Context) error) { f.onCall.Store(&h) }

// failNext answers the next calls with errs, and the rest with success.
func (f *fake) failNext(errs ...error) {
	var n atomic.Int64
	f.answer(func(context.Context) error {
		if i := int(n.Add(1)) - 1; i < len(errs) {
			return errs[i]
		}
		return nil
	})
}

var errNoQuorum = fault.New(fault.NotServing, "this member has no quorum")

func (f *fake) WhoAmI(context.Context, *curatorv1.WhoAmIRequest) (*curatorv1.WhoAmIResponse, error) {
	f.probes.Add(1)
	if f.notServing.Load() {
		return nil, errNoQuorum
	}
	return &curatorv1.WhoAmIResponse{Name: "oncall", Endpoints: *f.endpoints.Load()}, nil
}

func (f *fake) call(ctx context.Context) error {
	if f.notServing.Load() {
		return errNoQuorum
	}
	f.calls.Add(1)
	return (*f.onCall.Load())(ctx)
}

func (f *fake) Heartbeat(ctx context.Context, _ *curatorv1.HeartbeatRequest) (*curatorv1.HeartbeatResponse, error) {
	return &curatorv1.HeartbeatResponse{Endpoints: *f.endpoints.Load()}, f.call(ctx)
}

func (f *fake) GetNode(ctx context.Context, _ *curatorv1.GetNodeRequest) (*curatorv1.GetNodeResponse, error) {
	return &curatorv1.GetNodeResponse{}, f.call(ctx)
}

func (f *fake) SetNodeLabels(ctx context.Context, _ *curatorv1.SetNodeLabelsRequest) (*curatorv1.SetNodeLabelsResponse, error) {
	return &curatorv1.SetNodeLabelsResponse{}, f.call(ctx)
}

type fakeStream struct {
	grpc.ServerStream
	watch *curatorv1.WatchRequest
	end   chan error
}

func (f *fake) stream(s grpc.ServerStream, watch *curatorv1.WatchRequest) error {
	stream := &fakeStream{s, watch, make(chan error, 1)}
	for offer := f.streams; ; offer = nil {
		select {
		case offer <- stream:
		case err := <-stream.end:
			return err
		case <-s.Context().Done():
			return s.Context().Err()
		}
	}
}

func (f *fake) Watch(req *curatorv1.WatchRequest, s curatorv1.CuratorService_WatchServer) error {
	return f.stream(s, req)
}

func (f *fake) ListNodes(_ *curatorv1.ListNodesRequest, s curatorv1.ManagementService_ListNodesServer) error {
	return f.stream(s, nil)
}

func (f *fake) WatchHealth(_ *curatorv1.WatchHealthRequest, s curatorv1.ManagementService_WatchHealthServer) error {
	return f.stream(s, nil)
}

func (f *fake) SetLabelsBySelector(_ *curatorv1.SetLabelsBySelectorRequest, s curatorv1.ManagementService_SetLabelsBySelectorServer) error {
	return f.stream(s, nil)
}

type fakeListener struct {
	net.Listener
	fake    *fake
	serving func()
}

func (l *fakeListener) Accept() (net.Conn, error) {
	l.serving()
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	conn := &fakeConn{Conn: socket, fake: l.fake, closed: make(chan struct{})}
	l.fake.conns.Store(conn, nil)
	l.fake.accepted.Add(1)
	l.fake.open.Add(1)
	return conn, nil
}

type fakeConn struct {
	net.Conn
	fake   *fake
	closed chan struct{}
}

func (c *fakeConn) wait() {
	if gate := c.fake.frozen.Load(); gate != nil {
		select {
		case <-*gate:
		case <-c.closed:
		}
	}
}

func (c *fakeConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.fake.bytesRead.Add(int64(n))
	c.wait()
	select {
	case <-c.closed:
		return 0, net.ErrClosed
	default:
		return n, err
	}
}

func (c *fakeConn) Write(p []byte) (int, error) {
	c.wait()
	return c.Conn.Write(p)
}

func (c *fakeConn) Close() error {
	err := c.Conn.Close()
	if _, first := c.fake.conns.LoadAndDelete(c); first {
		c.fake.open.Add(-1)
		close(c.closed)
	}
	return err
}
