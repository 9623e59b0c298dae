package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

const (
	// hookGrace is the time between SIGTERM and SIGKILL.
	hookGrace = 5 * time.Second
	// tailSize leaves room for the exit status in the 1 KiB that the cluster keeps of an error.
	tailSize = 800
)

var errNoHook = errors.New("there is no such hook")

// runHook runs a hook once. It returns errNoHook only if it is certain that none was meant to run.
func (a *agent) runHook(ctx context.Context, name hook, n *curatorv1.Node) error {
	path, err := findHook(a.cfg.HooksDir, name)
	if err != nil {
		return fmt.Errorf("hook %s: %w", name, err)
	}
	lock, err := lockHooks(ctx, a.folder.dir, a.log)
	if err != nil {
		return fmt.Errorf("hook %s: %w", name, err)
	}
	defer lock.release()

	cmd := exec.CommandContext(ctx, path)
	cmd.Stdin = bytes.NewReader(nodeJSON(n))
	cmd.Env = a.hookEnv(n)
	cmd.ExtraFiles = lock.extraFiles()
	output, err := runGroup(cmd)
	if err == nil {
		a.log.Debug("a hook succeeded", "hook", name, "output", output)
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if output != "" {
		return fmt.Errorf("hook %s: %w: %s", name, err, output)
	}
	return fmt.Errorf("hook %s: %w", name, err)
}

func findHook(dir string, name hook) (string, error) {
	if dir == "" {
		return "", errNoHook
	}
	path := filepath.Join(dir, string(name))
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(dir); err != nil {
			return "", fmt.Errorf("cannot find the hooks folder: %w", err)
		}
		if _, err := os.Lstat(path + ".sh"); err == nil {
			return "", fmt.Errorf("a hook has no extension: rename %s.sh to %s", path, name)
		}
		return "", errNoHook
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s is a link to a file that does not exist", path)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a file", path)
	case info.Mode()&0o111 == 0:
		return "", fmt.Errorf("%s is not executable; run chmod +x on it", path)
	}
	return path, nil
}

// hookEnv is the agent's own environment without any ticket, under whatever name.
func (a *agent) hookEnv(n *curatorv1.Node) []string {
	env := slices.DeleteFunc(os.Environ(), func(pair string) bool {
		name, value, _ := strings.Cut(pair, "=")
		_, notTicket := identity.ParseTicket(value)
		return notTicket == nil || strings.HasPrefix(name, "CURATOR_TICKET") || a.cfg.Ticket != "" && strings.Contains(value, a.cfg.Ticket)
	})
	return append(env,
		"CURATOR_NODE_ID="+n.GetId(),
		"CURATOR_NODE_NAME="+n.GetName(),
		"CURATOR_STATE_DIR="+a.cfg.StateDir,
		"CURATOR_WIREGUARD_CONFIG="+a.cfg.WireGuardConfig)
}

// runGroup runs cmd in a process group that ends with it, and returns the tail of its output. A command that was
// told to stop has failed, even if it then exits 0.
func runGroup(cmd *exec.Cmd) (string, error) {
	// With a pipe of exec's making, Wait would wait for every child that has inherited it.
	r, w, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer func() { _ = r.Close() }()
	cmd.Stdout, cmd.Stderr = w, w
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = hookGrace
	err = cmd.Start()
	_ = w.Close()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("cannot find the interpreter of %s; check its #! line, and that it has no Windows line endings", cmd.Path)
	case errors.Is(err, syscall.ENOEXEC):
		return "", fmt.Errorf("%s is not a program for this machine; a script must start with a line such as #!/bin/sh", cmd.Path)
	case err != nil:
		return "", err
	}

	var output tail
	drained := make(chan struct{})
	go func() {
		_, _ = io.Copy(&output, r)
		close(drained)
	}()
	if err = cmd.Wait(); errors.Is(err, exec.ErrWaitDelay) {
		err = nil // it succeeded, and left a child that has not read all of stdin
	}
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	_ = r.SetReadDeadline(time.Now().Add(time.Second)) // for a daemon that left the group but kept the pipe
	<-drained
	return output.String(), err
}

// tail keeps the last tailSize bytes written to it.
type tail struct {
	data []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	if extra := len(t.data) - tailSize; extra > 0 {
		t.data, t.cut = slices.Delete(t.data, 0, extra), true
	}
	return len(p), nil
}

// String returns one printable line, of at most tailSize bytes and an ellipsis.
func (t *tail) String() string {
	lines := strings.FieldsFunc(strings.ToValidUTF8(string(t.data), "?"), func(r rune) bool { return r == '\n' || r == '\r' })
	text := nodeview.Printable(strings.Join(lines, "; "))
	if t.cut || len(text) > tailSize {
		return "..." + strings.ToValidUTF8(text[max(0, len(text)-tailSize):], "")
	}
	return text
}
