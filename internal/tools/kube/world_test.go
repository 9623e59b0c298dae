package kube

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/fieldmaskpb"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/nodecurator/nodecurator/curator/client"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/kubetest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// A site is a kube-apiserver with the manifest applied.
type site struct {
	*kubetest.Server
	// token is that of the manifest's service account.
	token string
}

func newSite(t testing.TB) *site {
	s := &site{Server: kubetest.New(t)}
	apply := exec.CommandContext(t.Context(), testenv.Require(t, "kubectl"),
		"--kubeconfig", s.Kubeconfig(), "--cache-dir", t.TempDir(), "create", "-f", "../../../docs/deploy/curator-kube.yaml")
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	token, err := s.Admin().CoreV1().ServiceAccounts("kube-system").CreateToken(t.Context(), component, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	s.token = token.Status.Token
	testenv.Eventually(t, "each role takes effect", func() error {
		for _, attributes := range []authorizationv1.ResourceAttributes{
			{Verb: "list", Resource: "nodes"},
			{Verb: "create", Resource: "events", Namespace: "default"},
			{Verb: "create", Group: "coordination.k8s.io", Resource: "leases", Namespace: "kube-system"},
		} {
			if !s.allows(t.Context(), attributes) {
				return fmt.Errorf("may not %s %s", attributes.Verb, attributes.Resource)
			}
		}
		return nil
	})
	return s
}

// allows reports whether the manifest's service account may do something.
func (s *site) allows(ctx context.Context, attributes authorizationv1.ResourceAttributes) bool {
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "system:serviceaccount:kube-system:" + component, ResourceAttributes: &attributes,
	}}
	return must(s.Admin().AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})).Status.Allowed
}

// A world is one test's use of a site, which it leaves empty, and of a curator cluster.
type world struct {
	*site
	t        testing.TB
	ctx      context.Context
	cluster  *curatortest.Cluster
	operator client.Config
	manage   curatorv1.ManagementServiceClient
	nodes    typedcorev1.NodeInterface
	pods     typedcorev1.PodInterface

	// writes counts the requests other than reads that controllers send to Kubernetes.
	writes atomic.Int64
	// onResponse, if set, runs after Kubernetes has answered a controller and before the controller hears of it.
	onResponse atomic.Pointer[func(*http.Request)]
}

func (s *site) world(t testing.TB) *world {
	w := &world{site: s, t: t, ctx: t.Context(), nodes: s.Admin().CoreV1().Nodes(), pods: s.Admin().CoreV1().Pods("default")}
	w.use(curatortest.New(t))
	t.Cleanup(func() {
		ctx, now := context.WithoutCancel(w.ctx), *metav1.NewDeleteOptions(0)
		w.check(w.pods.DeleteCollection(ctx, now, metav1.ListOptions{}))
		w.check(w.nodes.DeleteCollection(ctx, now, metav1.ListOptions{}))
		w.check(s.Admin().CoreV1().Events("default").DeleteCollection(ctx, now, metav1.ListOptions{}))
		w.check(s.Admin().PolicyV1().PodDisruptionBudgets("default").DeleteCollection(ctx, now, metav1.ListOptions{}))
	})
	return w
}

func (w *world) use(cluster *curatortest.Cluster) {
	w.cluster, w.manage = cluster, cluster.Admin().Management()
	w.operator = cluster.User(component, curatorv1.UserRole_USER_ROLE_OPERATOR)
	// Every controller in these tests has just the rights that the manual gives it.
	must(w.manage.UpdateUser(w.ctx, &curatorv1.UpdateUserRequest{
		Name: component, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"scope"}},
		Scope: &curatorv1.Scope{Allow: []curatorv1.UserAction{curatorv1.UserAction_USER_ACTION_HOLD}, OwnHolds: []string{defaultPolicy().HoldName}},
	}))
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// must panics on an error, which lets a call be used in place.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// controller returns a controller with the manifest's access to Kubernetes and the manual's to curator.
func (w *world) controller(changes ...func(*Config)) *Controller {
	rest := w.Config()
	rest.BearerToken = w.token
	rest.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet {
				w.writes.Add(1)
			}
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusForbidden {
				w.t.Errorf("the manifest does not allow %s %s", req.Method, req.URL.Path)
			}
			if hook := w.onResponse.Load(); hook != nil {
				(*hook)(req)
			}
			return resp, err
		})
	})
	cfg := Config{
		Curator: w.cluster.Dial(w.operator), Kube: must(kubernetes.NewForConfig(rest)), Policy: defaultPolicy(),
		PruneWindow: time.Hour, DrainGrace: time.Hour, PollInterval: 50 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(w.t.Output(), &slog.HandlerOptions{Level: slog.LevelError})),
	}
	for _, change := range changes {
		change(&cfg)
	}
	return must(New(cfg))
}

// once does a pass with a new controller, which so remembers nothing.
func (w *world) once(changes ...func(*Config)) error {
	return w.controller(changes...).Once(w.ctx, time.Minute)
}

// blocked does a pass that must leave work, for a cause that includes each of the texts.
func (w *world) blocked(texts ...string) {
	w.t.Helper()
	w.contains(fmt.Sprint(w.once()), append(texts, "work is left")...)
}

func (w *world) contains(got string, texts ...string) {
	w.t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			w.t.Fatalf("got %q, want it to contain %q", got, text)
		}
	}
}

func (w *world) run(c *Controller) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			w.t.Errorf("Run: %v", err)
		}
	})
	w.t.Cleanup(stop)
	return stop
}

// between runs f one time, after Kubernetes has answered a request whose path ends in suffix.
func (w *world) between(method, suffix string, f func()) {
	var ran atomic.Bool
	w.onResponse.Store(new(func(req *http.Request) {
		if req.Method == method && strings.HasSuffix(req.URL.Path, suffix) && !ran.Swap(true) {
			f()
		}
	}))
	w.t.Cleanup(func() {
		if !ran.Load() {
			w.t.Errorf("the controller never sent %s %s", method, suffix)
		}
	})
}

func (w *world) until(what string, done func() bool) {
	w.t.Helper()
	testenv.Eventually(w.t, what, func() error {
		if !done() {
			return fmt.Errorf("not yet: %s", what)
		}
		return nil
	})
}

func (w *world) expect(what string, ok bool) {
	w.t.Helper()
	if !ok {
		w.t.Fatalf("expected that %s", what)
	}
}

// machine adds an UP record and a Ready Node.
func (w *world) machine(name string) *curatortest.Node {
	w.addNode(bareNode(name))
	return w.cluster.AddNode(name, nil)
}

func (w *world) addNode(kn *corev1.Node) {
	kn.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	must(w.nodes.Create(w.ctx, kn, metav1.CreateOptions{}))
}

// fleet adds n EXPECTED records with a Node each, and returns their names.
func (w *world) fleet(n int) (names []string) {
	req := &curatorv1.ImportMachinesRequest{Source: "test"}
	for i := range n {
		names = append(names, fmt.Sprintf("node-%04d", i))
		req.Machines = append(req.Machines, &curatorv1.ImportMachinesRequest_Machine{Name: names[i], Labels: []*curatorv1.Label{{Key: "rack", Value: "a"}}})
		w.addNode(bareNode(names[i]))
	}
	must(w.manage.ImportMachines(w.ctx, req))
	return names
}

// node returns the Node called name, or nil.
func (w *world) node(name string) *corev1.Node {
	kn, err := w.nodes.Get(w.ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return must(kn, err)
}

func (w *world) patchNode(name, patch string, subresource ...string) {
	must(w.nodes.Patch(w.ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...))
}

// events returns the messages of a Node's Events with this reason.
func (w *world) events(name, reason string) (messages []string) {
	selector := "involvedObject.name=" + name + ",reason=" + reason
	for _, event := range must(w.Admin().CoreV1().Events("default").List(w.ctx, metav1.ListOptions{FieldSelector: selector})).Items {
		messages = append(messages, event.Message)
	}
	slices.Sort(messages)
	return messages
}

func (w *world) record(name string) *curatorv1.Node {
	return must(w.manage.GetNode(w.ctx, &curatorv1.GetNodeRequest{Id: name})).GetNode()
}

func (w *world) hold(name string) *curatorv1.Hold { return findHold(w.record(name), DefaultHoldName) }

// label takes KEY=VALUE and KEY- arguments.
func (w *world) label(name string, args ...string) {
	patch := must(labels.ParsePatch(args))
	req := &curatorv1.SetNodeLabelsRequest{Id: name, Delete: patch.Delete}
	for _, label := range patch.Upsert {
		req.Upsert = append(req.Upsert, &curatorv1.Label{Key: label.Key, Value: label.Value})
	}
	must(w.manage.SetNodeLabels(w.ctx, req))
}

func (w *world) decommission(name string) {
	must(w.manage.DecommissionNode(w.ctx, &curatorv1.DecommissionNodeRequest{Id: name}))
}

func (w *world) cancel(name string) {
	must(w.manage.CancelDecommission(w.ctx, &curatorv1.CancelDecommissionRequest{Id: name}))
}

func (w *world) release(name, hold string) {
	must(w.manage.ReleaseNode(w.ctx, &curatorv1.ReleaseNodeRequest{Id: name, Hold: hold}))
}

func (w *world) deleteRecords(names ...string) {
	for _, name := range names {
		must(w.manage.DeleteNode(w.ctx, &curatorv1.DeleteNodeRequest{Id: name, Force: true}))
	}
}
