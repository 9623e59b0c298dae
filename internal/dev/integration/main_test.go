// Package integration has only tests. They use whole clusters as callers do, over real TLS.
package integration

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/nodecurator/nodecurator/curator"
	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	v1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// No goroutine of any member, agent or client outlives its stop.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	memberRole = v1.Role_ROLE_CONSENSUS_MEMBER
	workerRole = v1.Role_ROLE_KUBERNETES_WORKER
)

// limit returns a context that ends a test that hangs.
func limit(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// result lets a call's two values be checked in one expression: is(call()).ok(t).
type result[T any] struct {
	value T
	err   error
}

func is[T any](value T, err error) result[T] { return result[T]{value, err} }

func (r result[T]) ok(t testing.TB) T {
	t.Helper()
	must(t, r.err)
	return r.value
}

func (r result[T]) refused(t testing.TB, reason fault.Reason, saying string) {
	t.Helper()
	if client.Reason(r.err) != reason || !strings.Contains(fmt.Sprint(r.err), saying) {
		t.Fatalf("got %v (%v), want %v with %q", r.err, client.Reason(r.err), reason, saying)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func becomes[T any](t testing.TB, what string, want T, get func() T) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if diff := cmp.Diff(want, get()); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
}

func complains(t testing.TB, err error, saying string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), saying) {
		t.Fatalf("got %v, want an error with %q", err, saying)
	}
}

// collect reads a stream to its end.
func collect[T any](stream grpc.ServerStreamingClient[T], err error) (all []*T, _ error) {
	for err == nil {
		var m *T
		if m, err = stream.Recv(); err == nil {
			all = append(all, m)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return all, err
}

func pairs(keysAndValues ...string) (list []*v1.Label) {
	for pair := range slices.Chunk(keysAndValues, 2) {
		list = append(list, &v1.Label{Key: pair[0], Value: pair[1]})
	}
	return list
}

// numbered returns n labels with the keys k0, k1 and so on.
func numbered(n int, value string) (list []*v1.Label) {
	for i := range n {
		list = append(list, &v1.Label{Key: fmt.Sprint("k", i), Value: value})
	}
	return list
}

func get(t testing.TB, c *client.Client, ref string) *v1.Node {
	t.Helper()
	return is(c.Management().GetNode(limit(t), &v1.GetNodeRequest{Id: ref})).ok(t).Node
}

func label(t testing.TB, c *client.Client, ref string, keysAndValues ...string) *v1.Node {
	t.Helper()
	return is(c.Management().SetNodeLabels(limit(t), &v1.SetNodeLabelsRequest{Id: ref, Upsert: pairs(keysAndValues...)})).ok(t).Node
}

// settle is label for a cluster that has just lost a member, where a first try may have an unknown outcome.
func settle(t testing.TB, c *client.Client, ref string, keysAndValues ...string) {
	t.Helper()
	testenv.Eventually(t, "a write succeeds", func() error {
		_, err := c.Management().SetNodeLabels(limit(t), &v1.SetNodeLabelsRequest{Id: ref, Upsert: pairs(keysAndValues...)})
		if err != nil && client.Reason(err) != fault.OutcomeUnknown {
			t.Fatal(err)
		}
		return err
	})
}

func names(nodes []*v1.Node) (list []string) {
	for _, n := range nodes {
		list = append(list, n.Name)
	}
	return list
}

func state(t testing.TB, c *client.Client, ref string) string {
	t.Helper()
	return nodeview.StateName(get(t, c, ref).State)
}

// expect makes EXPECTED nodes called PREFIX-0, PREFIX-1 and so on.
func expect(t testing.TB, c *client.Client, prefix string, count int, labels func(i int) []*v1.Label) {
	t.Helper()
	var machines []*v1.ImportMachinesRequest_Machine
	for i := range count {
		machines = append(machines, &v1.ImportMachinesRequest_Machine{Name: fmt.Sprint(prefix, "-", i), Labels: labels(i)})
	}
	for part := range slices.Chunk(machines, max(1, 5000/(5+len(labels(0))))) {
		is(c.Management().ImportMachines(limit(t), &v1.ImportMachinesRequest{Source: "test", Machines: part})).ok(t)
	}
}

func unlabelled(int) []*v1.Label { return nil }

// withKey returns a config like base, for a key that the cluster has never seen.
func withKey(base client.Config, key *identity.Key) client.Config {
	base.Certificate, base.Key = string(key.SelfSigned()), string(key.PEM())
	return base
}

// plain dials one member as a client in another language would: with ordinary verification, and no retries.
func plain(t testing.TB, config client.Config, endpoint string) *grpc.ClientConn {
	t.Helper()
	settings := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}
	settings.RootCAs.AppendCertsFromPEM([]byte(config.CA))
	if config.Key != "" {
		settings.Certificates = []tls.Certificate{is(tls.X509KeyPair([]byte(config.Certificate), []byte(config.Key))).ok(t)}
	}
	conn := is(grpc.NewClient(endpoint, grpc.WithTransportCredentials(credentials.NewTLS(settings)), grpc.WithNoProxy())).ok(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func dial(t testing.TB, config client.Config, opts ...client.Option) *client.Client {
	t.Helper()
	c := is(client.Dial(config, opts...)).ok(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// follow runs a cache until the test ends.
func follow(t testing.TB, c *client.Client, opts client.CacheOptions) *client.Cache {
	t.Helper()
	cache, done := client.NewCache(c, opts), make(chan struct{})
	go func() {
		defer close(done)
		if err := cache.Run(t.Context()); t.Context().Err() == nil {
			t.Errorf("the cache ended: %v", err)
		}
	}()
	t.Cleanup(func() { <-done })
	must(t, cache.WaitSynced(limit(t)))
	return cache
}

// newConfig is for tests that need more say over a member than curatortest gives.
func newConfig(t testing.TB, name string) curator.Config {
	return curator.Config{Name: name, DataDir: t.TempDir(), Listen: testenv.FreeAddr(t), PeerListen: testenv.FreeAddr(t)}
}

func start(t testing.TB, config curator.Config) *curator.Server {
	t.Helper()
	s := is(curator.Start(limit(t), config)).ok(t)
	t.Cleanup(func() { _ = s.Stop() })
	return s
}

// found starts a cluster, and returns its admin's config.
func found(t testing.TB, config curator.Config) (*curator.Server, client.Config) {
	t.Helper()
	s := start(t, config)
	must(t, s.WaitReady(limit(t)))
	return s, is(client.LoadConfig(filepath.Join(config.DataDir, "admin.yaml"))).ok(t)
}

func ticket(t testing.TB, admin *client.Client, roles ...v1.Role) string {
	t.Helper()
	return is(admin.Management().CreateTicket(limit(t), &v1.CreateTicketRequest{AutoApprove: true, Roles: roles})).ok(t).Ticket
}

func join(t testing.TB, admin *client.Client, config curator.Config) *curator.Server {
	t.Helper()
	config.Ticket = ticket(t, admin, memberRole)
	s := start(t, config)
	must(t, s.WaitReady(limit(t)))
	return s
}

// members returns the name of each member that has a vote, with whether it is healthy.
func members(t testing.TB, admin *client.Client) map[string]bool {
	t.Helper()
	voters := map[string]bool{}
	for _, m := range is(admin.Management().GetClusterInfo(limit(t), &v1.GetClusterInfoRequest{})).ok(t).Members {
		if m.Voter {
			voters[m.Name] = m.Healthy
		}
	}
	return voters
}

func removeMember(t testing.TB, admin *client.Client, name string) result[*v1.UpdateNodeRolesResponse] {
	return is(admin.Management().UpdateNodeRoles(limit(t), &v1.UpdateNodeRolesRequest{Id: name, Remove: []v1.Role{memberRole}}))
}
