package readiness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// sshd is a real server on loopback that lets the current user in with the key "user". It and its clients read
// nothing of the machine's own ssh set-up.
type sshd struct{ program, dir, addr, port string }

func newSSHD(t *testing.T) *sshd {
	testenv.Require(t, "ssh")
	s := &sshd{program: testenv.Require(t, "sshd"), dir: t.TempDir(), addr: testenv.FreeAddr(t)}
	_, s.port, _ = net.SplitHostPort(s.addr)
	for _, key := range []string{"host", "user", "stranger"} {
		must(exec.Command(testenv.Require(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(s.dir, key)).Output())(t)
	}
	if os.Geteuid() == 0 {
		// As root, sshd insists on this empty folder, which its service unit would have made.
		if err := os.MkdirAll("/run/sshd", 0o755); err != nil {
			testenv.Unavailable(t, err.Error())
		}
	}
	writeFile(t, s.dir, "sshd_config", fmt.Sprintf(`
ListenAddress %s
HostKey %[2]s/host
AuthorizedKeysFile %[2]s/user.pub
SetEnv HOME=%[2]s
PidFile none
StrictModes no
PermitUserRC no
PasswordAuthentication no
KbdInteractiveAuthentication no
`, s.addr, s.dir))
	return s
}

func (s *sshd) start(t *testing.T) {
	cmd := exec.Command(s.program, "-D", "-E", filepath.Join(s.dir, "log"), "-f", filepath.Join(s.dir, "sshd_config"))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("sshd:\n%s", must(os.ReadFile(filepath.Join(s.dir, "log")))(t))
		}
	})
}

// section returns a plan's ssh section that logs in with one key, and expects the server to have another. Whatever
// host it is given, ssh connects to loopback.
func (s *sshd) section(t *testing.T, key, hostKey, more string) string {
	dir := t.TempDir()
	known := writeFile(t, dir, "known_hosts", fmt.Sprintf("[127.0.0.1]:%s %s", s.port, must(os.ReadFile(filepath.Join(s.dir, hostKey+".pub")))(t)))
	config := writeFile(t, dir, "config", fmt.Sprintf(`
HostName 127.0.0.1
IdentityAgent none
UserKnownHostsFile %s
GlobalKnownHostsFile /dev/null
Host db-1
  User no-such-user
`, known))
	return fmt.Sprintf("ssh: {port: %s, identityFile: %q, configFile: %q, %s}\n", s.port, filepath.Join(s.dir, key), config, more)
}

func TestSSH(t *testing.T) {
	t.Parallel()
	server := newSSHD(t)
	cluster := newCluster(t)
	opts := Options{Curator: cluster.Admin()}
	cluster.StartAgent(agent.Config{Name: "db-1", Address: "127.0.0.1"})

	w := start(t, opts, server.section(t, "user", "host", ""))
	w.sees(`ssh waiting
		node curatord-1: ssh ...: connect to host 127.0.0.1 port ...: Connection refused
		node db-1: ssh 127.0.0.1: connect to host 127.0.0.1 port ...: Connection refused`)
	server.start(t)
	w.ends(reached + "ssh passed")

	for name, test := range map[string]struct{ key, hostKey, more, want string }{
		"a wrong key":        {"stranger", "host", "", "127.0.0.1: ...Permission denied (publickey)."},
		"a wrong user":       {"user", "host", "user: nobody-here", "127.0.0.1: ...nobody-here@127.0.0.1: Permission denied (publickey)."},
		"a changed host key": {"user", "stranger", "", "127.0.0.1: ...Host key verification failed."},
		"settings by name":   {"user", "host", "byName: true", "db-1: ...no-such-user@127.0.0.1: Permission denied (publickey)."},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, opts, server.section(t, test.key, test.hostKey, "required: db-1, "+test.more)).sees("ssh waiting\nnode db-1: ssh " + test.want)
		})
	}
	t.Run("the plan's user wins", func(t *testing.T) {
		me := must(user.Current())(t).Username
		start(t, opts, server.section(t, "user", "host", "required: db-1, byName: true, user: "+me)).ends(reached + "ssh passed")
	})
	t.Run("a misspelled name fails", func(t *testing.T) {
		start(t, opts, server.section(t, "user", "host", "required: [db1]")).ends(reached + `ssh failed
			node db1: does not exist; did you mean "db-1"?`)
	})
}

func TestAnAddressStaysAnAddress(t *testing.T) {
	for _, host := range []string{"192.0.2.1", "::1", "2001:db8::1", "db-1.example.com"} {
		args := must((&SSH{}).arguments(host))(t)
		if want := []string{"--", host, "true"}; !slices.Equal(args[len(args)-3:], want) {
			t.Errorf("got %q, want it to end in %q", args, want)
		}
	}
	for _, host := range []string{"", "-v", "root@db-1", "ssh://db-1", "a b", "a\n", "$(a)", "a;b", "%h"} {
		if args, err := (&SSH{}).arguments(host); err == nil {
			t.Errorf("%q became %q", host, args)
		}
	}
}

func TestOnlyTheEndOfSSHsOutputIsKept(t *testing.T) {
	var output tail
	fmt.Fprint(&output, strings.Repeat("banner\r\n", 10_000))
	fmt.Fprint(&output, "cause\r\n\r\nssh: verdict\r\n")
	if got := output.explain(nil).Error(); got != "cause verdict" || len(output) > keptOutput {
		t.Errorf("got %q from %d bytes", got, len(output))
	}
}
