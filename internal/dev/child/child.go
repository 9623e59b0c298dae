// Package child starts programs that must not outlive this process, for tests and benchmarks. It needs Linux.
package child

import (
	"os/exec"
	"runtime"
	"syscall"
)

// Start starts cmd so that the kernel kills it, even a frozen one, if this process dies. When the program has ended
// it calls ended, unless that is nil, with the result of cmd.Wait, and then closes the channel.
func Start(cmd *exec.Cmd, ended func(error)) (<-chan struct{}, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Linux sends Pdeathsig when the thread that forked ends, so that thread is kept as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err != nil {
			return
		}
		if err := cmd.Wait(); ended != nil {
			ended(err)
		}
	}()
	return exited, <-started
}
