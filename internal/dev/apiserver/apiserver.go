// Package apiserver runs a real kube-apiserver on loopback, for tests and benchmarks. No controller, scheduler or
// kubelet runs beside it, so its user writes the status of pods and workloads.
package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/nodecurator/nodecurator/internal/dev/child"
	"github.com/nodecurator/nodecurator/internal/freeport"
)

// Options configure Start.
type Options struct {
	// Binary is the program to run. Empty means kube-apiserver on PATH.
	Binary string
	// Dir receives the keys, the kubeconfig, the log and the embedded etcd's data.
	Dir string
	// EtcdEndpoint is the http:// URL of the etcd to use. Empty embeds one in this process.
	EtcdEndpoint string
	// NoFsync lets the embedded etcd skip fsync, which suits a test but not a benchmark.
	NoFsync bool
	// ExtraArgs come last, so they override the defaults.
	ExtraArgs []string
}

// A Server is one kube-apiserver with its data. Its methods must not be called concurrently with Down, Up or Stop.
type Server struct {
	opts   Options
	port   string
	config *rest.Config
	// cleanups run in reverse at Stop.
	cleanups []func()

	// process is nil while the server is down. exited closes once it has been reaped.
	process *os.Process
	exited  <-chan struct{}
}

// Start returns once the server is ready. ctx bounds only the start: call Stop to end the server.
func Start(ctx context.Context, opts Options) (*Server, error) {
	if opts.Dir == "" {
		return nil, errors.New("kube-apiserver needs a directory for its files")
	}
	opts.Binary = cmp.Or(opts.Binary, "kube-apiserver")
	s := &Server{opts: opts}
	if err := s.start(ctx); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

func (s *Server) start(ctx context.Context) error {
	if err := os.MkdirAll(s.opts.Dir, 0o700); err != nil {
		return err
	}
	addr, release, err := freeport.Reserve()
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, release)
	_, s.port, _ = net.SplitHostPort(addr)
	if err := s.writeCredentials(); err != nil {
		return err
	}
	if s.opts.EtcdEndpoint == "" {
		etcd, err := startEtcd(ctx, s.path("etcd"), s.opts.NoFsync)
		if err != nil {
			return fmt.Errorf("start etcd: %w", err)
		}
		s.cleanups = append(s.cleanups, etcd.Close)
		s.opts.EtcdEndpoint = "http://" + etcd.Clients[0].Addr().String()
	}
	return s.Up(ctx)
}

// Config returns an administrator's client configuration, without a rate limit. The caller may change it.
func (s *Server) Config() *rest.Config { return rest.CopyConfig(s.config) }

// Kubeconfig returns the path of an administrator's kubeconfig file.
func (s *Server) Kubeconfig() string { return s.path("kubeconfig") }

// PID returns the id of the kube-apiserver process, or 0 while it is down.
func (s *Server) PID() int {
	if s.process == nil {
		return 0
	}
	return s.process.Pid
}

// Up starts the process again after Down, on the same port and data, and returns once it is ready.
func (s *Server) Up(ctx context.Context) error {
	if s.process != nil {
		return errors.New("kube-apiserver is already running")
	}
	if err := s.spawn(); err != nil {
		return err
	}
	if err := s.waitReady(ctx); err != nil {
		s.Down()
		log, _ := os.ReadFile(s.path("apiserver.log"))
		return fmt.Errorf("kube-apiserver did not become ready: %w; its log ends:\n%s", err, log[max(0, len(log)-2000):])
	}
	return nil
}

// Down kills the process, as a power cut would. Its etcd and its port are kept for Up.
func (s *Server) Down() {
	if s.process == nil {
		return
	}
	_ = s.process.Kill() // fails only if it has already exited
	<-s.exited
	s.process = nil
}

// Stop ends the server and its embedded etcd for good. It leaves Dir in place, and may be called again.
func (s *Server) Stop() {
	s.Down()
	for i := len(s.cleanups) - 1; i >= 0; i-- {
		s.cleanups[i]()
	}
	s.cleanups = nil
}

func (s *Server) path(name string) string { return filepath.Join(s.opts.Dir, name) }

func (s *Server) url() string { return "https://" + net.JoinHostPort("127.0.0.1", s.port) }

func (s *Server) args() []string {
	return append([]string{
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--secure-port=" + s.port,
		"--endpoint-reconciler-type=none",
		"--etcd-servers=" + s.opts.EtcdEndpoint,
		"--tls-cert-file=" + s.path("serving.crt"),
		"--tls-private-key-file=" + s.path("serving.key"),
		"--token-auth-file=" + s.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=" + s.url(),
		"--service-account-key-file=" + s.path("sa.key"),
		"--service-account-signing-key-file=" + s.path("sa.key"),
		"--service-cluster-ip-range=127.255.0.0/24",
		// No controller is there to give each namespace its default service account.
		"--disable-admission-plugins=ServiceAccount",
	}, s.opts.ExtraArgs...)
}

func (s *Server) spawn() error {
	log, err := os.OpenFile(s.path("apiserver.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // the child has its own copy
	cmd := exec.Command(s.opts.Binary, s.args()...)
	cmd.Stdout, cmd.Stderr = log, log
	exited, err := child.Start(cmd, nil) // the log says why it ended
	if err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited
	return nil
}

func (s *Server) waitReady(ctx context.Context) error {
	client, err := discovery.NewDiscoveryClientForConfig(s.config)
	if err != nil {
		return err
	}
	for {
		// The default namespace is made in the background, and readiness does not wait for it.
		err := client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
		if err == nil {
			err = client.RESTClient().Get().AbsPath("/api/v1/namespaces/default").Do(ctx).Error()
		}
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return errors.New("it exited")
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}
