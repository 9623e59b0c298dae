package hooks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/nodecurator/nodecurator/internal/atomicfile"
)

const (
	hookLockFile = "hook.lock"
	// hookLockFD is far above the descriptors that scripts redirect.
	hookLockFD = 50
)

// hookLock keeps a hook from overlapping one that a killed agent left behind. The hook inherits the locked file, so
// the lock lasts until it and its children are gone, whatever becomes of the agent. Having that file open also marks
// them, which a saved process id cannot do safely. Each run has a new file, so a daemon that an earlier hook started
// on purpose is not marked. The zero value is no lock.
type hookLock struct{ file *os.File }

// lockHooks kills what is left of an earlier hook. It waits only briefly for that to end, since an approval to clean up
// must be fresh.
func lockHooks(ctx context.Context, dir string, log *slog.Logger) (hookLock, error) {
	file, err := openLock(dir)
	if err != nil {
		// A disk that has gone read-only is a common reason to decommission a machine.
		log.Warn("running the hook without its lock, so it would outlive an agent that is killed", "error", err)
		return hookLock{}, nil
	}
	for start, first := time.Now(), true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil:
			return hookLock{file}, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return hookLock{}, errors.Join(fmt.Errorf("cannot lock %s: %w", file.Name(), err), file.Close())
		case ctx.Err() != nil || time.Since(start) > hookGrace:
			return hookLock{}, errors.Join(fmt.Errorf("a hook from before the agent's restart is still running, and has %s open", file.Name()), file.Close())
		case first:
			log.Warn("killing a hook that was left running when the agent died")
		}
		killHolders(file)
		time.Sleep(50 * time.Millisecond)
	}
}

func openLock(dir string) (*os.File, error) {
	if err := atomicfile.MkdirAll(dir); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, hookLockFile), os.O_RDONLY|os.O_CREATE, 0o600)
}

// killHolders kills the process group of each process that has inherited file from an agent.
func killHolders(file *os.File) {
	ours, err := file.Stat()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// Reading the link first spares a stat of other programs' files, which can hang on a network mount.
		link := fmt.Sprintf("/proc/%d/fd/%d", pid, hookLockFD)
		if target, err := os.Readlink(link); err != nil || filepath.Base(target) != hookLockFile {
			continue
		}
		if theirs, err := os.Stat(link); err != nil || !os.SameFile(ours, theirs) {
			continue
		}
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 && group != syscall.Getpgrp() {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
}

// extraFiles is for [exec.Cmd], whose list starts at descriptor 3.
func (l hookLock) extraFiles() []*os.File { return append(make([]*os.File, hookLockFD-3), l.file) }

func (l hookLock) release() {
	if l.file == nil {
		return
	}
	_ = os.Remove(l.file.Name())
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN) // in case the file could not be removed
	_ = l.file.Close()
}
