// Package proc runs the benchmark's child processes, which never outlive it, and reads what they use from /proc.
package proc

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/nodecurator/nodecurator/internal/dev/child"
)

// Process is a child.
type Process struct {
	process *os.Process
	killed  atomic.Bool
	exited  <-chan struct{}
}

// Start runs a program with its output appended to the file logPath. If it ends before Kill, died is told why.
func Start(logPath string, died func(error), program string, args ...string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close() //nolint:errcheck // only the child writes to it
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	// These variables are flags, and could join a child to a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "CURATOR_") })
	// In a group of its own the child misses Ctrl-C, which would look like a crash.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}

	p := &Process{}
	p.exited, err = child.Start(cmd, func(error) {
		if !p.killed.Load() {
			text, _ := os.ReadFile(logPath)
			died(fmt.Errorf("%s ended by itself (%v); its log ends:\n%s", program, cmd.ProcessState, text[max(0, len(text)-2000):]))
		}
	})
	if err != nil {
		return nil, err
	}
	p.process = cmd.Process
	return p, nil
}

// PID returns the id of the process.
func (p *Process) PID() int { return p.process.Pid }

// Kill sends SIGKILL and waits. It may be called again.
func (p *Process) Kill() {
	p.killed.Store(true)
	_ = p.process.Kill() // fails only if it has ended
	<-p.exited
}

// Usage is what some processes use together. Sizes are in bytes.
type Usage struct {
	// Resident includes mapped files, such as the program and etcd's database. Anonymous leaves them out.
	Resident, Anonymous float64
	// Peak is the sum of the highest Resident of each process.
	Peak float64
	// CPU counts user and system time since the start, in steps of 10 ms.
	CPU time.Duration
}

// Read adds up the usage of these processes.
func Read(pids ...int) (Usage, error) {
	var sum Usage
	for _, pid := range pids {
		p, err := procfs.NewProc(pid)
		if err != nil {
			return sum, err
		}
		status, err := p.NewStatus()
		if err != nil {
			return sum, err
		}
		stat, err := p.Stat()
		if err != nil {
			return sum, err
		}
		sum.Resident += float64(status.VmRSS)
		sum.Anonymous += float64(status.RssAnon)
		sum.Peak += float64(status.VmHWM)
		sum.CPU += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return sum, nil
}
