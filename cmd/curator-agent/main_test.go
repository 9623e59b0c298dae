package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

func TestBadInput(t *testing.T) {
	for _, c := range []struct {
		args string
		exit int
		says string
	}{
		{"--state-dir=", 2, "--state-dir is required"},
		{"--ticket a --ticket-file b", 2, "ticket-file"},
		{"--ticket " + os.DevNull, 2, "use --ticket-file"},
		{"--label rack", 2, "--label"},
		{"--label example.com/a=b", 2, "curator-kube"},
		{"--label a=" + strings.Repeat("x", 64), 2, "63"},
		{"--label a=1 --label a=2", 2, `"a" is given twice`},
		{"--address web-1", 2, "not an IP address"},
		{"--prefix 10.192.3.0/24", 2, "need a WireGuard config"},
		{"--wireguard-config wg.conf --prefix 10.192.3.1", 2, "ends in /32"},
		{"--wireguard-config wg.conf --prefix 10.192.3.1/24", 2, "did you mean 10.192.3.0/24?"},
		{"--wireguard-port 0", 2, "from 1 to 65535"},
		{"--hook-timeout 0", 2, "more than 0"},
		{"--decommission-timeout -1s", 2, "negative"},
		{"", 1, "curatorctl ticket create"},
		{"--ticket hunter2", 1, "not a ticket"},
		{"--ticket-file missing", 1, "no such file"},
	} {
		cmd := exec.Command(testenv.Binary(t, "curator-agent"), strings.Fields("--state-dir state "+c.args)...)
		cmd.Dir, cmd.Env = t.TempDir(), []string{}
		out, err := cmd.CombinedOutput()
		exit, failed := errors.AsType[*exec.ExitError](err)
		if !failed || exit.ExitCode() != c.exit || !strings.Contains(string(out), c.says) || strings.Contains(string(out), "hunter2") {
			t.Errorf("%s: %v: %s\nwant exit %d and %q", c.args, err, out, c.exit, c.says)
		}
		if left, _ := os.ReadDir(filepath.Join(cmd.Dir, "state")); len(left) > 0 {
			t.Errorf("%s: left %v behind", c.args, left)
		}
	}
}
