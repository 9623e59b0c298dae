package consensustest

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

// The functions here damage the folder of a stopped embedded etcd.

// DatabasePath returns the database file in an embedded etcd's folder.
func DatabasePath(dir string) string { return filepath.Join(dir, "member", "snap", "db") }

// LogPath returns the folder of its write-ahead log.
func LogPath(dir string) string { return filepath.Join(dir, "member", "wal") }

// lastLogFile returns the log's last file, and how much of it is in use.
func lastLogFile(t testing.TB, dir string) (path string, used int64) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(LogPath(dir), "*.wal"))
	check(t, err)
	path = files[len(files)-1]
	content, err := os.ReadFile(path) //nolint:gosec // the test's own folder
	check(t, err)
	return path, int64(len(bytes.TrimRight(content, "\x00")))
}

// ShortenLog cuts off the last third of the log.
func ShortenLog(t testing.TB, dir string) {
	t.Helper()
	path, used := lastLogFile(t, dir)
	check(t, os.Truncate(path, used/3*2))
}

// GarbleLog overwrites a few bytes near the end of the log.
func GarbleLog(t testing.TB, dir string) {
	t.Helper()
	path, used := lastLogFile(t, dir)
	file, err := os.OpenFile(path, os.O_WRONLY, 0) //nolint:gosec // the test's own folder
	check(t, err)
	_, err = file.WriteAt(bytes.Repeat([]byte("garbage"), 8), used-100)
	check(t, err)
	check(t, file.Close())
}

// TruncateDatabase leaves only the database's first three pages.
func TruncateDatabase(t testing.TB, dir string) {
	t.Helper()
	check(t, os.Truncate(DatabasePath(dir), 3*int64(os.Getpagesize())))
}

// Keep copies a file or a folder, and returns a function that puts the copy back in its place.
func Keep(t testing.TB, path string) (revert func()) {
	t.Helper()
	kept := filepath.Join(t.TempDir(), "kept")
	if content, err := os.ReadFile(path); err == nil { //nolint:gosec // the test's own file
		check(t, os.WriteFile(kept, content, 0o600))
	} else {
		check(t, os.CopyFS(kept, os.DirFS(path)))
	}
	return func() {
		t.Helper()
		check(t, os.RemoveAll(path))
		check(t, os.Rename(kept, path))
	}
}
