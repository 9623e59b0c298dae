//go:build unix

package client

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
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

// replaceFile writes text to path atomically, with mode 0600. Given what the file held before, it is an edit
// instead: it keeps the mode and the owner, and does nothing if the file has changed.
func replaceFile(path string, text, before []byte) error {
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }()
	if _, err := pending.Write(text); err != nil {
		return err
	}
	if before != nil {
		if err := errors.Join(copyAccess(pending.File, path), pending.Sync()); err != nil {
			return err
		}
		// Editors and cp take no lock, so look again now that the slow part is over.
		if now, err := readConfig(path); err != nil || !bytes.Equal(now, before) {
			return err
		}
	}
	return pending.CloseAtomicallyReplace()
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
