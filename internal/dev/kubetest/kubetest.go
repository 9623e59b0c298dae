// Package kubetest gives a test a real kube-apiserver. Starting one takes seconds of CPU, so share it among subtests.
package kubetest

import (
	"context"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/nodecurator/nodecurator/internal/dev/apiserver"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// A Server is a kube-apiserver that stops when its test ends.
type Server struct {
	*apiserver.Server
	admin kubernetes.Interface
}

// New starts the kube-apiserver on PATH, with extraArgs after its default flags.
func New(t testing.TB, extraArgs ...string) *Server {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	s, err := apiserver.Start(ctx, apiserver.Options{
		Binary: testenv.Require(t, "kube-apiserver"), Dir: t.TempDir(), NoFsync: true, ExtraArgs: extraArgs,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Stop)
	admin, err := kubernetes.NewForConfig(s.Config())
	if err != nil {
		t.Fatal(err)
	}
	return &Server{Server: s, admin: admin}
}

// Admin returns a client that may do anything.
func (s *Server) Admin() kubernetes.Interface { return s.admin }
