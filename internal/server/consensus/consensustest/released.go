package consensustest

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	"github.com/nodecurator/nodecurator/internal/server/consensus"
	"github.com/nodecurator/nodecurator/internal/server/consensus/external"
)

// Release is a minor version of etcd that is installed as a program.
type Release struct{ Version, program string }

// The releases that tests run. The 3.6 must be one that keeps its status from all users but root, as 3.6.8 does.
var (
	Etcd34 = Release{"3.4", "etcd"}
	Etcd36 = Release{"3.6", "etcd-3.6"}
)

// Server is a running release.
type Server struct {
	// Root connects as the user root.
	Root  external.Config
	files *tlsFiles
	// command is the program, with the flags that every start has.
	command []string
	stop    func()
}

// Start runs the release as [ExternalServer] does, with more flags.
func (r Release) Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	program := testenv.Require(t, r.program)
	if out, _ := exec.CommandContext(t.Context(), program, "--version").Output(); !strings.Contains(string(out), "Version: "+r.Version+".") {
		testenv.Unavailable(t, fmt.Sprintf("this test needs %s on PATH to be etcd %s", r.program, r.Version))
	}
	files := newTLSFiles(t)
	clientURL, peerURL := "https://"+testenv.FreeAddr(t), "http://"+testenv.FreeAddr(t)
	s := &Server{Root: files.client(t, "root", clientURL), files: files, stop: func() {}, command: []string{
		program, "--data-dir", filepath.Join(files.dir, "data"), "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default=" + peerURL,
		"--cert-file", files.server.CertFile, "--key-file", files.server.KeyFile, "--trusted-ca-file", files.server.TrustedCAFile,
		"--client-cert-auth", "--enable-grpc-gateway=false",
	}}
	s.Restart(t, flags...)
	return s
}

// Restart kills the server, and starts it with other flags.
func (s *Server) Restart(t testing.TB, flags ...string) {
	t.Helper()
	s.stop()
	cmd := exec.Command(s.command[0], slices.Concat(s.command[1:], flags)...)
	var log testenv.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	check(t, cmd.Start())
	s.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // it may have ended already
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("etcd said:\n%s", log.String())
		}
	})
	t.Cleanup(s.stop)
}

// LimitedUser turns authentication on, and returns the config of a user who may only read and write the default prefix.
func (s *Server) LimitedUser(t testing.TB) external.Config {
	t.Helper()
	const user = "curator"
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c := Connect(t, s.Root).Client
	for _, name := range []string{"root", user} {
		_, userErr := c.UserAddWithOptions(ctx, name, "", &clientv3.UserAddOptions{NoPassword: true})
		_, roleErr := c.RoleAdd(ctx, name)
		_, grantErr := c.UserGrantRole(ctx, name, name)
		check(t, errors.Join(userErr, roleErr, grantErr))
	}
	const prefix = consensus.DefaultPrefix
	_, err := c.RoleGrantPermission(ctx, user, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite))
	check(t, err)
	_, err = c.AuthEnable(ctx)
	check(t, err)
	return s.files.client(t, user, s.Root.Endpoints[0])
}
