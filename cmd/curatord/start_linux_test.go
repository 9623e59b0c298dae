package main

import (
	"bufio"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// newNetwork makes a network namespace with only its loopback up, and returns what makes commands that run there.
func newNetwork(t *testing.T) func(args ...string) *exec.Cmd {
	nsenter, ip := testenv.Require(t, "nsenter"), testenv.Require(t, "ip")
	holder := exec.Command(testenv.Require(t, "unshare"), "--net", "sh", "-c", ip+" link set lo up && echo && read -r _")
	stdin, _ := holder.StdinPipe()
	stdout, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = holder.Wait()
	})
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		testenv.Unavailable(t, "cannot make a network namespace")
	}
	return func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), nsenter, append([]string{"--net", "--target", strconv.Itoa(holder.Process.Pid)}, args...)...)
	}
}

func TestARememberedAddressIsWaitedFor(t *testing.T) {
	for name, flags := range map[string]string{
		"API":           "--listen 192.0.2.1:7835",
		"peers":         "--peer-listen 192.0.2.1:7834",
		"all addresses": "--listen 0.0.0.0:7835",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inside, dir := newNetwork(t), t.TempDir()
			address := func(verb string) {
				t.Helper()
				if out, err := inside("ip", "address", verb, "192.0.2.1/32", "dev", "lo").CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
			}
			curatord := func(flags string) *exec.Cmd {
				return inside(append([]string{testenv.Binary(t, "curatord"), "--data-dir", dir}, strings.Fields(flags)...)...)
			}
			fails := func(flags string) {
				t.Helper()
				if out, err := curatord(flags).CombinedOutput(); fmt.Sprint(err) != "exit status 1" || !strings.Contains(string(out), "address") {
					t.Fatalf("with %s: %v: %s", flags, err, out)
				}
			}
			// runs starts the member, and stops it once it has logged each text. It calls between after all but the last.
			runs := func(flags string, between func(), texts ...string) {
				t.Helper()
				var log testenv.Buffer
				cmd := curatord(flags)
				cmd.Stderr = &log
				if err := cmd.Start(); err != nil {
					t.Fatal(err)
				}
				for i, text := range texts {
					if i > 0 {
						between()
					}
					testenv.Eventually(t, text, func() error {
						if !strings.Contains(log.String(), text) {
							return fmt.Errorf("the log is %q", log.String())
						}
						return nil
					})
				}
				_ = cmd.Process.Signal(syscall.SIGTERM)
				if err := cmd.Wait(); err != nil {
					t.Fatalf("%v: %s", err, log.String())
				}
			}

			fails(flags) // nothing is remembered yet
			address("add")
			runs(flags, nil, "msg=serving")
			address("del")
			fails("--listen 192.0.2.2:7835")
			runs("", nil, "waiting for the network")
			runs(flags, func() { address("add") }, "waiting for the network", "msg=serving")
		})
	}
}
