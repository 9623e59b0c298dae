//go:build unix

package client

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// lockLimit keeps a stopped process that holds the lock from stopping every other.
const lockLimit = 2 * time.Second

// lockFile keeps other clients from replacing the file. It locks the file itself, so as to leave nothing beside it.
// The function that it returns is never nil.
func lockFile(path string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), lockLimit)
	defer cancel()
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	unlock = func() { _ = lock.Unlock() }
	for {
		if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
			return unlock, err
		}
		locked, lockedErr := lock.Stat()
		current, currentErr := os.Stat(path)
		if err := errors.Join(lockedErr, currentErr); err != nil || os.SameFile(locked, current) {
			return unlock, err
		}
		unlock() // the previous holder has replaced the file
	}
}

func copyAccess(to *os.File, from string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		if err := to.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	return to.Chmod(info.Mode().Perm())
}
