package cli_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodecurator/nodecurator/curator/agent"
	"github.com/nodecurator/nodecurator/curator/curatortest"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// These tests act on a command while it runs, which a script cannot: they answer it, signal it, and close its pipes.

// transcript is what a command has printed so far.
type transcript struct{ testenv.Buffer }

func (s *transcript) await(t *testing.T, pattern string) {
	t.Helper()
	testenv.Eventually(t, pattern, func() error {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(s.String()) {
			return fmt.Errorf("the output is %q", s.String())
		}
		return nil
	})
}

// process is one curatorctl.
type process struct {
	*exec.Cmd
	t      *testing.T
	output transcript
}

func prepare(t *testing.T, cluster *curatortest.Cluster, args string) *process {
	p := &process{t: t, Cmd: exec.CommandContext(t.Context(), "curatorctl", strings.Fields(args)...)}
	p.Env = []string{"CURATOR_CONFIG=" + cluster.ConfigFile(), "GORACE=atexit_sleep_ms=0", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR")}
	p.Stdout, p.Stderr = &p.output, &p.output
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// startOnTerminal returns the keyboard.
func (p *process) startOnTerminal() io.Writer {
	p.t.Helper()
	check := func(err error) {
		if err != nil {
			p.t.Fatal(err)
		}
	}
	outside, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	p.t.Cleanup(func() { _ = outside.Close() })
	check(unix.IoctlSetPointerInt(int(outside.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(outside.Fd()), unix.TIOCGPTN)
	check(err)
	inside, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	p.Stdin, p.Stdout, p.Stderr = inside, inside, inside
	p.start()
	check(inside.Close())
	go func() { _, _ = io.Copy(&p.output, outside) }()
	return outside
}

func (p *process) signal(s os.Signal) *process {
	_ = p.Process.Signal(s)
	return p
}

func (p *process) interrupt() *process { return p.signal(os.Interrupt) }

func (p *process) exits(status int) *transcript {
	p.t.Helper()
	defer time.AfterFunc(time.Minute, func() { _ = p.Process.Kill() }).Stop()
	if err := p.Wait(); p.ProcessState.ExitCode() != status {
		p.t.Fatalf("%v ended with error %v, want status %d; it printed %q", p.Args, err, status, p.output.String())
	}
	return &p.output
}

func TestRunningCommands(t *testing.T) {
	t.Parallel()
	cluster := curatortest.New(t)
	run := func(t *testing.T, args string) *transcript {
		t.Helper()
		return prepare(t, cluster, args).start().exits(0)
	}

	t.Run("yes covers only the nodes shown", func(t *testing.T) {
		cluster.AddNode("shown", map[string]string{"rack": "r4"})
		p := prepare(t, cluster, "node decommission -l rack=r4")
		keyboard := p.startOnTerminal()
		p.output.await(t, `(?s)shown .* UP .*Decommission shown\? \[y/N\]`)
		cluster.AddNode("late", map[string]string{"rack": "r4"})
		fmt.Fprintln(keyboard, "y")
		p.exits(0)
		run(t, "node list -l rack=r4").await(t, `^late +UP .*\nshown +DECOMMISSION_REQUESTED `)
	})

	t.Run("yes does not pass to a namesake", func(t *testing.T) {
		cluster.AddNode("twin", nil)
		p := prepare(t, cluster, "node delete twin --force")
		keyboard := p.startOnTerminal()
		p.output.await(t, `\[y/N\]`)
		run(t, "node delete twin --force --yes")
		cluster.AddNode("twin", nil)
		fmt.Fprintln(keyboard, "yes")
		p.exits(1)
		run(t, "node get twin")
	})

	t.Run("yes does not pass to a successor", func(t *testing.T) {
		cluster.AddNode("swapped", nil)
		cluster.AddNode("relabelled", nil)
		p := prepare(t, cluster, "node decommission swapped relabelled")
		keyboard := p.startOnTerminal()
		p.output.await(t, `Type the number`)
		run(t, "node label relabelled rack=r9")
		replaced, err := cluster.Admin().Management().ReplaceNode(t.Context(), &curatorv1.ReplaceNodeRequest{Id: "swapped"})
		if err != nil {
			t.Fatal(err)
		}
		cluster.StartAgent(agent.Config{Name: "swapped", Ticket: replaced.GetTicket()})
		fmt.Fprintln(keyboard, "2")
		p.exits(1).await(t, "swapped has changed its key")
		run(t, "node get swapped").await(t, `^swapped +UP `)
		run(t, "node get relabelled").await(t, `^relabelled +DECOMMISSION_REQUESTED `)
	})

	t.Run("anything but yes is no", func(t *testing.T) {
		cluster.AddNode("kept", nil)
		for _, answer := range []string{"\n", "n\n", "yep\n", "\x04", ""} {
			p := prepare(t, cluster, "node decommission kept")
			keyboard := p.startOnTerminal()
			p.output.await(t, `\[y/N\]`)
			fmt.Fprint(keyboard, answer)
			if answer == "" {
				p.interrupt()
			}
			p.exits(1).await(t, "nothing was changed")
		}
		run(t, "node get kept").await(t, `^kept +UP `)
	})

	t.Run("a wait says what it is stuck on", func(t *testing.T) {
		cluster.AddNode("held", nil)
		run(t, "node hold held backup --reason copying")
		const stuck = `held is waiting for hold "backup" \(copying\)`
		p := prepare(t, cluster, "node decommission held --wait --yes").start()
		p.output.await(t, "^"+stuck+"$")
		p.interrupt().exits(1).await(t, `^Error: interrupted with 1 of 1 left; what was requested still stands:\n  `+stuck)

		p = prepare(t, cluster, "node decommission held --wait --yes")
		p.startOnTerminal()
		p.output.await(t, `\r\S \[\d+s\] `+stuck+` *\r`)
		p.interrupt().exits(1)
	})

	t.Run("a wait tells a clean-up from a deletion", func(t *testing.T) {
		cluster.AddNode("dropped", nil)
		p := prepare(t, cluster, "node decommission dropped --wait --yes").start()
		p.output.await(t, "waiting for its agent")
		run(t, "node delete dropped --force --yes")
		p.exits(1).await(t, "deleted before it confirmed its clean-up")
	})

	t.Run("leaving the selector is no deletion", func(t *testing.T) {
		cluster.AddNode("moved", map[string]string{"pool": "old"})
		watch := prepare(t, cluster, "node watch -l pool=old -o json").start()
		table := prepare(t, cluster, "node watch moved").start()
		wait := prepare(t, cluster, "node wait -l pool=old --for deleted").start()
		watch.output.await(t, `^\{"id":"[^"]+","name":"moved","state":"UP","roles":\[\],"labels":\{"pool":"old"\}.*\}$`)
		table.output.await(t, `moved +UP +- +pool=old$`)
		wait.output.await(t, "moved is UP")

		run(t, "node label moved pool=new")
		watch.output.await(t, `"deleted":true,"left_selector":true\}$`)
		run(t, "node decommission moved --yes")
		wait.output.await(t, "moved is DECOMMISSION_REQUESTED")
		run(t, "node delete moved --force --yes")
		wait.exits(0).await(t, "^moved is deleted$")
		table.output.await(t, `moved +\(deleted\)$`)
		watch.interrupt().exits(0)
		table.interrupt().exits(0)
	})

	t.Run("a closed pipe is no error, and stops no change", func(t *testing.T) {
		cluster.AddNode("piped-1", nil)
		cluster.AddNode("piped-2", nil)
		for _, args := range []string{"node watch", "node list", "node role add kubernetes-worker piped-1 piped-2"} {
			p := prepare(t, cluster, args)
			p.Stdout = nil
			pipe, err := p.StdoutPipe()
			if err != nil {
				t.Fatal(err)
			}
			p.start()
			if args == "node watch" {
				_, _ = bufio.NewReader(pipe).ReadString('\n')
			}
			_ = pipe.Close()
			p.exits(0).await(t, `\A\z`)
		}
		run(t, "node get piped-2").await(t, "kubernetes-worker")
	})

	t.Run("revoking ends a watch and a wait", func(t *testing.T) {
		config := filepath.Join(t.TempDir(), "ci.yaml")
		run(t, "user add ci --role viewer --out "+config)
		watch := prepare(t, cluster, "node watch absent --config "+config).start()
		wait := prepare(t, cluster, "node wait absent --for state=UP --config "+config).start()
		watch.output.await(t, "No node matches yet")
		wait.output.await(t, "absent does not exist yet")
		run(t, "user revoke ci")
		watch.exits(1).await(t, "^Error: .*revoked")
		wait.exits(1).await(t, "^Error: .*revoked")
	})

	t.Run("lost output is an error", func(t *testing.T) {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = full.Close() }()
		p := prepare(t, cluster, "ticket create")
		p.Stdout = full
		p.start().exits(1).await(t, "no space left")
	})
}

// A controller may delete a node as soon as it is DECOMMISSIONED, and a watch need not show the version between.
func TestWaitSucceedsIfItMissedTheEndOfACleanUp(t *testing.T) {
	t.Parallel()
	cluster := curatortest.New(t)
	var waits []*process
	for name, hook := range map[string]func(context.Context, *curatorv1.Node) error{
		"with-hook": func(context.Context, *curatorv1.Node) error { return nil }, "without": nil,
	} {
		cluster.StartAgent(agent.Config{Name: name, Decommission: hook})
		prepare(t, cluster, "node hold "+name+" backup").start().exits(0)
		wait := prepare(t, cluster, "node decommission --wait --yes "+name).start()
		wait.output.await(t, "waiting for hold")
		waits = append(waits, wait.signal(unix.SIGSTOP))
	}
	cluster.Members()[0].Stop()
	cluster.Members()[0].Start()
	for _, args := range []string{
		"release with-hook backup", "release without backup",
		"wait with-hook without --for state=DECOMMISSIONED", "delete with-hook without --yes",
	} {
		prepare(t, cluster, "node "+args).start().exits(0)
	}
	for _, wait := range waits {
		wait.signal(unix.SIGCONT).exits(0).await(t, "was DECOMMISSIONED, and then deleted")
	}
}

func TestWaitsRideOutARestart(t *testing.T) {
	t.Parallel()
	cluster := curatortest.New(t)
	cluster.StartAgent(agent.Config{Name: "web-1"})
	prepare(t, cluster, "node hold web-1 backup").start().exits(0)
	watch := prepare(t, cluster, "node watch web-1").start()
	wait := prepare(t, cluster, "node decommission web-1 --wait --yes").start()
	watch.output.await(t, "DECOMMISSION_REQUESTED")
	wait.output.await(t, "waiting for hold")

	member := cluster.Members()[0]
	member.Stop()
	watch.output.await(t, "Connection lost")
	member.Start()
	prepare(t, cluster, "node release web-1 backup").start().exits(0)
	wait.exits(0).await(t, "web-1 is DECOMMISSIONED")
	watch.output.await(t, "web-1 +DECOMMISSIONED")
	watch.interrupt().exits(0)
}
