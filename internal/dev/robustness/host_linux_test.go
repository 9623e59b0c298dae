package robustness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodecurator/nodecurator/internal/dev/child"
	"github.com/nodecurator/nodecurator/internal/dev/robustness/disk"
	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// host is a disk with one program, a member or an agent. Only the test's own goroutine starts, stops and cuts it.
type host struct {
	*cluster
	name, binary, logPath string
	args                  []string
	ticket                string
	// mayExit says whether the program may end by itself, with this status.
	mayExit func(status int) bool

	// root is where the disk is mounted, or a plain folder if disk is nil.
	root    string
	disk    *disk.Disk
	process *process
}

type process struct {
	*os.Process
	// doomed is set before the test ends the process.
	doomed atomic.Bool
	exited <-chan struct{}
	status int
	// logStart is where its lines begin in the log.
	logStart int64
}

func (c *cluster) newHost(name, program string, rules disk.Rules) *host {
	h := &host{cluster: c, name: name, binary: testenv.Binary(c.t, program), root: filepath.Join(c.dir, name), logPath: filepath.Join(c.evidence, name+".log")}
	c.must(os.Mkdir(h.root, 0o700))
	if c.volatile {
		var err error
		h.disk, err = disk.Mount(h.root, rules)
		c.must(err)
	}
	c.t.Cleanup(h.close)
	return h
}

func (h *host) dataDir() string { return filepath.Join(h.root, "data") }

// close may be called again.
func (h *host) close() {
	h.signalEnd(syscall.SIGKILL)
	if h.disk != nil {
		h.disk.Cut()
	}
	h.kill()
	if h.disk != nil {
		if err := h.disk.Unmount(); err != nil {
			h.t.Error(err)
		}
	}
}

func (h *host) start() {
	log, err := os.OpenFile(h.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	h.must(err)
	defer func() { h.must(log.Close()) }()
	info, err := log.Stat()
	h.must(err)
	cmd := exec.Command(h.binary, append([]string{"--name", h.name, "--log-format", "json", "--log-level", "debug"}, h.args...)...)
	// These heaps are small, so collecting them less often saves much time for little memory.
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"GOGC=400", "HOME=" + h.dir, "PATH=" + os.Getenv("PATH")}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that Ctrl-C reaches only the test
	if h.ticket != "" {
		cmd.Args = append(cmd.Args, "--ticket", h.ticket)
	}
	p := &process{logStart: info.Size()}
	p.exited, err = child.Start(cmd, func(error) {
		if p.status = cmd.ProcessState.ExitCode(); !p.doomed.Load() && !h.mayExit(p.status) {
			h.fail(fmt.Errorf("%s exited by itself: %v", h.name, cmd.ProcessState))
		}
	})
	h.must(err)
	p.Process, h.process = cmd.Process, p
}

func (h *host) running() bool {
	select {
	case <-h.process.exited:
		return false
	default:
		return true
	}
}

// signalEnd does not wait, so that several programs can die at one moment.
func (h *host) signalEnd(signal syscall.Signal) {
	if p := h.process; p != nil {
		p.doomed.Store(true)
		_ = p.Signal(signal) // it may have exited already
	}
}

func (h *host) kill() {
	h.signalEnd(syscall.SIGKILL)
	if h.process != nil {
		<-h.process.exited
	}
}

func (h *host) stop() {
	h.signalEnd(syscall.SIGTERM)
	select {
	case <-h.process.exited:
		if status := h.process.status; status != 0 && !h.mayExit(status) {
			h.must(fmt.Errorf("%s did not stop cleanly: its exit status is %d", h.name, status))
		}
	case <-time.After(patience):
		h.signalEnd(syscall.SIGQUIT) // puts its stacks in the log
		<-h.process.exited
		h.must(fmt.Errorf("%s did not stop within %v", h.name, patience))
	}
}

// freeze returns once every thread has stopped. Like thaw, it leaves it to start to judge an exit.
func (h *host) freeze() {
	err := h.process.Signal(syscall.SIGSTOP)
	for again := err == nil; again; again = errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, h.process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	if !errors.Is(err, os.ErrProcessDone) && !errors.Is(err, unix.ECHILD) {
		h.must(err)
	}
}

func (h *host) thaw() {
	if err := h.process.Signal(syscall.SIGCONT); !errors.Is(err, os.ErrProcessDone) {
		h.must(err)
	}
}

// cutPower ends the programs at one moment, and drops what they had not synced. Their syncs hang for a while before
// that, so that there is something to lose.
func (c *cluster) cutPower(hosts ...*host) {
	for _, h := range hosts {
		h.disk.Stall(0)
	}
	sleep(c.ctx, 30*time.Millisecond)
	for _, h := range hosts {
		h.signalEnd(syscall.SIGKILL)
	}
	for _, h := range hosts {
		h.disk.Cut()
		h.kill()
		// Half of the disks lose all, and the others are torn.
		chance := pick(c.writeBacks, []float64{0, 0.5})
		dropped, err := h.disk.PowerCycle(func() bool { return c.writeBacks.Float64() < chance })
		c.must(err)
		c.dropped += dropped
	}
}
