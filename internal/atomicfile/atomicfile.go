// Package atomicfile replaces a file in one step, so that a reader or a crash finds the old content or the new.
//
// The usual library, renameio, does not build on Windows, does not sync the rename, and picks temporary names at
// random, which after a crash would leave copies of a private key that nothing knows of.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// An Option changes how a file is replaced.
type Option func(*options)

type options struct{ noSync, soleWriter bool }

// NoSync is for a file that need not survive a power loss.
func NoSync(o *options) { o.noSync = true }

// SoleWriter promises that nothing else replaces the file at the same time. The temporary file is then always
// [TempPath], so crashes leave at most one stray copy, in a known place.
func SoleWriter(o *options) { o.soleWriter = true }

// TempPath returns the temporary file that [SoleWriter] uses for path.
func TempPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
}

// Write replaces the file at path with one that holds data and has mode 0600.
func Write(path string, data []byte, opts ...Option) error {
	return WriteFunc(path, func(f *os.File) error {
		_, err := f.Write(data)
		return err
	}, opts...)
}

// WriteFunc is [Write] for content that fill writes to the temporary file. If fill fails, path stays as it was.
func WriteFunc(path string, fill func(*os.File) error, opts ...Option) error {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	temp, err := createTemp(path, o.soleWriter)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot create a file in %s: %w", filepath.Dir(path), pathErr.Err)
	} else if err != nil {
		return err
	}
	err = fill(temp)
	if err == nil && !o.noSync {
		err = temp.Sync()
	}
	if closeErr := temp.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name()) // the first error is the one to report
		return err
	}
	if o.noSync {
		return nil
	}
	return SyncDir(filepath.Dir(path))
}

func createTemp(path string, soleWriter bool) (*os.File, error) {
	if !soleWriter {
		return os.CreateTemp(filepath.Dir(path), ".curator-*")
	}
	_ = os.Remove(TempPath(path)) // if a stray one stays, the next line fails
	return os.OpenFile(TempPath(path), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// SyncDir makes the names in a folder survive a power loss. Windows has no way to ask for that.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// SyncParents makes the path to dir survive a power loss, whoever made its folders. It passes over a folder that cannot
// be synced, such as one that this user may not read.
func SyncParents(dir string) {
	path, err := filepath.Abs(dir)
	if err != nil {
		return
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && target != path {
		SyncParents(target)
	}
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		_ = SyncDir(parent)
	}
}

// MkdirAll makes dir and its parents, with mode 0700, so that they survive a power loss.
func MkdirAll(dir string) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file, not a folder", dir)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MkdirAll(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(filepath.Dir(dir))
}
