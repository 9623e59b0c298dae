package cli_test

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodecurator/nodecurator/curator/curatortest"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func TestUI(t *testing.T) {
	t.Parallel()
	cluster := curatortest.New(t)
	config := filepath.Join(t.TempDir(), "oncall.yaml")
	if err := cluster.User("oncall", curatorv1.UserRole_USER_ROLE_VIEWER).Save(config); err != nil {
		t.Fatal(err)
	}
	ui := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "curatorctl", append([]string{"ui", "--config", config}, args...)...)
		cmd.Stderr = &strings.Builder{}
		return cmd
	}
	ends := func(cmd *exec.Cmd, wait func() error, status int, message string) {
		t.Helper()
		err := wait()
		if said := cmd.Stderr.(*strings.Builder).String(); cmd.ProcessState.ExitCode() != status || !strings.Contains(said, message) {
			t.Errorf("%v ended with %v and %q; want status %d and %q", cmd.Args, err, said, status, message)
		}
	}
	// serving starts the command, and fetches the URL that it prints.
	serving := func() (cmd *exec.Cmd, address string) {
		t.Helper()
		cmd = ui()
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		url, _ := bufio.NewReader(stdout).ReadString('\n')
		reply, err := http.Get(strings.TrimSpace(url))
		if err != nil {
			t.Fatal(err)
		}
		reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			t.Errorf("the page's status is %s", reply.Status)
		}
		return cmd, reply.Request.URL.Host
	}

	cmd := ui("--listen", "7836")
	ends(cmd, cmd.Run, 2, "not a loopback HOST:PORT")

	first, address := serving()
	cmd = ui("--listen", address)
	ends(cmd, cmd.Run, 1, "choose another --listen")
	if err := first.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	ends(first, first.Wait, 0, "as oncall")

	cmd, _ = serving()
	if _, err := cluster.Admin().Management().RevokeUser(t.Context(), &curatorv1.RevokeUserRequest{Name: "oncall"}); err != nil {
		t.Fatal(err)
	}
	ends(cmd, cmd.Wait, 1, "Error: ")
}
