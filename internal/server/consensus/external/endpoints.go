package external

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/wait"
)

const (
	probeInterval = 500 * time.Millisecond
	askTimeout    = time.Second
	// An endpoint is avoided after this many failed probes in a row.
	maxFailedProbes = 2
)

// dialOptions reconnect quickly. gRPC pings no more often than every 10 s.
var dialOptions = []grpc.DialOption{
	grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 3 * time.Second}),
	grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: consensus.RetryPause, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
		MinConnectTimeout: 5 * time.Second,
	}),
	grpc.WithNoProxy(),
}

// endpoint is one address of an external etcd.
type endpoint struct {
	url, address string
	// probe is a connection apart from the client's, which may be avoiding this endpoint.
	probe *grpc.ClientConn
	quota *quotaReader

	mu   sync.Mutex
	conn net.Conn // the client's latest
}

type endpoints []*endpoint

func openEndpoints(urls []string, tlsConfig *tls.Config) (endpoints, error) {
	creds := insecure.NewCredentials()
	if tlsConfig != nil {
		creds = credentials.NewTLS(tlsConfig)
	}
	var list endpoints
	for _, url := range urls {
		_, address, _ := strings.Cut(url, "://")
		probe, err := grpc.NewClient("passthrough:///"+address, append(slices.Clone(dialOptions), grpc.WithTransportCredentials(creds))...)
		if err != nil {
			list.close()
			return nil, err
		}
		list = append(list, &endpoint{url: url, address: address, probe: probe, quota: newQuotaReader(url, tlsConfig)})
	}
	return list, nil
}

func (list endpoints) close() {
	for _, ep := range list {
		_ = ep.probe.Close()
	}
}

// dial connects the client, and remembers the connection for hangUp.
func (list endpoints) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if i := slices.IndexFunc(list, func(ep *endpoint) bool { return ep.address == address }); i >= 0 && err == nil {
		list[i].mu.Lock()
		defer list[i].mu.Unlock()
		list[i].conn = conn
	}
	return conn, err
}

// hangUp makes the client's watches on this endpoint resume on another.
func (ep *endpoint) hangUp() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.conn != nil {
		_ = ep.conn.Close()
	}
}

// answer is what came of asking an endpoint for its status.
type answer struct {
	*pb.StatusResponse
	from *endpoint
	err  error
}

func (a answer) id() uint64 { return a.GetHeader().GetMemberId() }

// silent tells an endpoint that is frozen or being defragmented from one that is down.
func (a answer) silent() bool { return a.err != nil && a.from.probe.GetState() == connectivity.Ready }

// unreachable is false for a refusal, such as one for lack of a permission.
func unreachable(err error) bool {
	return status.Code(err) == codes.Unavailable || status.Code(err) == codes.DeadlineExceeded
}

// ask returns every endpoint's answer, in order of member id. One without a leader is [unreachable]; etcd checks that
// before it checks permissions.
func (list endpoints) ask(ctx context.Context) []answer {
	ctx, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), askTimeout)
	defer cancel()
	answers := make([]answer, len(list))
	var asking sync.WaitGroup
	for i, ep := range list {
		asking.Go(func() {
			resp, err := pb.NewMaintenanceClient(ep.probe).Status(ctx, &pb.StatusRequest{})
			answers[i] = answer{resp, ep, err}
		})
	}
	asking.Wait()
	slices.SortStableFunc(answers, func(a, b answer) int { return cmp.Compare(a.id(), b.id()) })
	return answers
}

// checkEndpoints keeps the client to the endpoints that answer and have a leader. Left to itself, it would send a share of
// its calls to a frozen one until the keepalive fails, and to a cut-off one for ever.
func (e *cluster) checkEndpoints(ctx context.Context) {
	failures := map[*endpoint]int{}
	for wait.Sleep(ctx, probeInterval) {
		for _, a := range e.endpoints.ask(ctx) {
			if unreachable(a.err) {
				failures[a.from]++
			} else {
				failures[a.from] = 0
			}
		}
		var good []string
		for _, ep := range e.endpoints {
			if failures[ep] < maxFailedProbes {
				good = append(good, ep.url)
			}
		}
		before := e.client.Endpoints()
		if len(good) == 0 || slices.Equal(good, before) || ctx.Err() != nil {
			continue
		}
		e.client.SetEndpoints(good...)
		for _, ep := range e.endpoints {
			if slices.Contains(before, ep.url) && !slices.Contains(good, ep.url) {
				e.log.Warn("avoiding an etcd endpoint while it does not answer or has no leader", "endpoint", ep.url)
				ep.hangUp()
			}
		}
	}
}
