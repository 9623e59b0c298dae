package bench

import (
	"context"
	"net"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/nodecurator/nodecurator/internal/dev/apiserver"
)

// startKube runs kube-apiserver without its limits on requests, and gives it Nodes that have only labels.
func startKube(ctx context.Context, s *site) (*target, error) {
	etcd, etcdPID, err := s.serve(ctx, childEtcd)
	if err != nil {
		return nil, err
	}
	server, err := apiserver.Start(ctx, apiserver.Options{Binary: s.KubeAPIServer, Dir: s.path("kube"), EtcdEndpoint: "http://" + etcd, ExtraArgs: []string{
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0",
		"--disable-admission-plugins=TaintNodesByCondition", // it would add a taint to each Node
		"--request-timeout=" + patience.String(),
	}})
	if err != nil {
		return nil, err
	}
	s.atEnd(server.Stop)
	s.pids = func() []int { return []int{etcdPID, server.PID()} }

	f := newFleet(s.Nodes, false)
	t := &target{site: s, fleet: f, dial: func(ctx context.Context, _ int) (conn, error) { return dialKube(ctx, f, server.Config()) }}
	return t, t.withClients(ctx, 1, func(clients []conn) error {
		return each(ctx, s.Nodes, 32, func(ctx context.Context, i int) error {
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.names[i], Labels: f.firstLabels(i)}}
			_, err := clients[0].(*kubeConn).nodes.Create(ctx, node, metav1.CreateOptions{})
			return err
		})
	})
}

type kubeConn struct {
	fleet *fleet
	nodes typedcorev1.NodeInterface

	mu      sync.Mutex
	sockets []net.Conn
}

func dialKube(ctx context.Context, f *fleet, config *rest.Config) (conn, error) {
	c := &kubeConn{fleet: f}
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	config.DisableCompression = true // on loopback it only costs time
	// Clients share a connection unless each has a dialer of its own.
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		socket, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.sockets = append(c.sockets, socket)
		}
		return socket, err
	}
	core, err := typedcorev1.NewForConfig(config)
	if err == nil {
		err = core.RESTClient().Get().AbsPath("/livez/ping").Do(ctx).Error()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	c.nodes = core.Nodes()
	return c, nil
}

func (c *kubeConn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, socket := range c.sockets {
		_ = socket.Close()
	}
}

func (c *kubeConn) record(n *corev1.Node) record {
	version, _ := strconv.ParseUint(n.ResourceVersion, 10, 64) // 0 fails the checks
	return record{name: n.Name, value: n.Labels[c.fleet.key], version: version, labels: len(n.Labels)}
}

func (c *kubeConn) set(ctx context.Context, name, value string) (record, error) {
	patch := `{"metadata":{"labels":{"` + c.fleet.key + `":"` + value + `"}}}`
	n, err := c.nodes.Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	if err != nil {
		return record{}, err
	}
	return c.record(n), nil
}

func (c *kubeConn) list(ctx context.Context, selector string, see func(record) error) error {
	_, err := c.listAt(ctx, selector, see)
	return err
}

// listAt asks for all in one page, which kube-apiserver serves from its cache.
func (c *kubeConn) listAt(ctx context.Context, selector string, see func(record) error) (version string, err error) {
	list, err := c.nodes.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return "", err
	}
	for i := range list.Items {
		if err := see(c.record(&list.Items[i])); err != nil {
			return "", err
		}
	}
	return list.ResourceVersion, nil
}

// watch lists and then watches, as an informer does. kube-apiserver hangs up on a slow watcher, which then resumes.
func (c *kubeConn) watch(ctx context.Context, from string, see func(record) error, synced func(string) error) (err error) {
	if from == "" {
		if from, err = c.listAt(ctx, "", see); err != nil {
			return err
		}
	}
	for first := true; err == nil; first = false {
		var w watch.Interface
		if w, err = c.nodes.Watch(ctx, metav1.ListOptions{ResourceVersion: from, Watch: true}); err != nil {
			return err
		}
		if first {
			err = synced(from)
		}
		if err == nil {
			from, err = c.follow(w, from, see)
		}
		w.Stop()
	}
	return err
}

// follow returns the last version that it saw when the server ends the watch.
func (c *kubeConn) follow(w watch.Interface, from string, see func(record) error) (string, error) {
	for event := range w.ResultChan() {
		n, ok := event.Object.(*corev1.Node)
		if !ok {
			return from, apierrors.FromObject(event.Object)
		}
		if event.Type != watch.Modified {
			return from, wrongf("a watch says that %s was %s", n.Name, event.Type)
		}
		if err := see(c.record(n)); err != nil {
			return from, err
		}
		from = n.ResourceVersion
	}
	return from, nil
}
