package robustness

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/nodecurator/nodecurator/internal/dev/child"
)

// member is one curatord. Only the test's own goroutine starts, stops and cuts it.
type member struct {
	*cluster
	name, endpoint, peerAddress string
	args                        []string
	logPath                     string
	// conn is an admin's plain gRPC connection, which goes to this member whatever its state.
	conn *grpc.ClientConn

	process *process
	// disturbed is when the member was last down, frozen or cut off, in Unix nanoseconds. It is in the future while it is.
	disturbed atomic.Int64
	logged    logged
}

type process struct {
	*os.Process
	// doomed is set before the test ends the process. Any other exit is a failure.
	doomed atomic.Bool
	exited <-chan struct{}
	err    error
}

func (m *member) start(extraArgs ...string) {
	log, err := os.OpenFile(m.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	m.must(err)
	defer func() { m.must(log.Close()) }()
	cmd := exec.Command(m.binary, append(extraArgs, m.args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"HOME=" + m.dir}, log, log
	p := &process{}
	p.exited, err = child.Start(cmd, func(err error) {
		p.err = err
		if !p.doomed.Load() {
			m.fail(fmt.Errorf("%s exited by itself: %v", m.name, cmd.ProcessState))
		}
	})
	m.must(err)
	p.Process, m.process = cmd.Process, p
}

// signalEnd does not wait, so that several members can die at one moment.
func (m *member) signalEnd(signal syscall.Signal) {
	if p := m.process; p != nil {
		p.doomed.Store(true)
		_ = p.Signal(signal) // it may have exited already
	}
}

func (m *member) kill() {
	m.signalEnd(syscall.SIGKILL)
	if m.process != nil {
		<-m.process.exited
	}
}

func (m *member) stop() {
	m.signalEnd(syscall.SIGTERM)
	select {
	case <-m.process.exited:
		if err := m.process.err; err != nil {
			m.must(fmt.Errorf("%s did not stop cleanly: %w", m.name, err))
		}
	case <-time.After(patience):
		m.signalEnd(syscall.SIGQUIT) // puts its stacks in the log
		<-m.process.exited
		m.must(fmt.Errorf("%s did not stop within %v", m.name, patience))
	}
}

// freeze returns once every thread has stopped.
func (m *member) freeze() {
	m.must(m.process.Signal(syscall.SIGSTOP))
	var err error = unix.EINTR
	for err == unix.EINTR {
		err = unix.Waitid(unix.P_PID, m.process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	m.must(err)
}

func (m *member) thaw() { m.must(m.process.Signal(syscall.SIGCONT)) }

// logged is what a member has said of etcd's upkeep, which the API does not show.
type logged struct {
	offset int64
	// compacted is the revision of the latest compaction.
	compacted                    int64
	compactions, snapshotsLoaded int
	// reloads counts the times that its copy of the fleet could not follow etcd, and was read again.
	reloads int
}

func (m *member) readLog() logged {
	file, err := os.Open(m.logPath)
	m.must(err)
	defer func() { m.must(file.Close()) }()
	_, err = file.Seek(m.logged.offset, io.SeekStart)
	m.must(err)
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return m.logged
		}
		m.logged.offset += int64(len(line))
		var entry struct {
			Message  string `json:"msg"`
			Revision int64  `json:"compact-revision"`
		}
		_ = json.Unmarshal(line, &entry) // a line that a kill cut short says nothing
		switch entry.Message {
		case "etcd: finished scheduled compaction":
			m.logged.compacted = entry.Revision
			m.logged.compactions++
		case "etcd: applied snapshot":
			m.logged.snapshotsLoaded++
		case "the watch on etcd broke":
			m.logged.reloads++
		}
	}
}
