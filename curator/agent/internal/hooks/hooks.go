// Package hooks runs the executables that a site gives its agents, one process group at a time.
package hooks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
)

// Name is that of an executable in the hooks folder.
type Name string

// The hooks.
const (
	Changed      Name = "changed"
	Mesh         Name = "mesh"
	Decommission Name = "decommission"
)

// ErrNoHook says that it is certain that no hook of that name was meant to run.
var ErrNoHook = errors.New("there is no such hook")

// Runner runs the hooks of one agent.
type Runner struct {
	// Dir holds the hooks. Empty means that there are none.
	Dir string
	// StateDir is where the lock goes.
	StateDir string
	Log      *slog.Logger
}

// Run runs a hook once.
func (r Runner) Run(ctx context.Context, name Name, stdin []byte, env []string) error {
	path, err := find(r.Dir, name)
	if err != nil {
		return fmt.Errorf("hook %s: %w", name, err)
	}
	lock, err := lockHooks(ctx, r.StateDir, r.Log)
	if err != nil {
		return fmt.Errorf("hook %s: %w", name, err)
	}
	defer lock.release()

	cmd := exec.CommandContext(ctx, path)
	cmd.Stdin, cmd.Env, cmd.ExtraFiles = bytes.NewReader(stdin), env, lock.extraFiles()
	output, err := runGroup(cmd)
	if err == nil {
		r.Log.Debug("a hook succeeded", "hook", name, "output", output)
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

func find(dir string, name Name) (string, error) {
	if dir == "" {
		return "", ErrNoHook
	}
	path := filepath.Join(dir, string(name))
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(dir); err != nil {
			return "", fmt.Errorf("cannot find the hooks folder: %w", err)
		}
		if _, err := os.Lstat(path + ".sh"); err == nil {
			return "", fmt.Errorf("a hook has no extension: rename %s.sh to %s", path, name)
		}
		return "", ErrNoHook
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
