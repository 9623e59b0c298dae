package atomicfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// holds fails unless the file has that content and mode 0600, and is alone in its folder.
func holds(t *testing.T, path, want string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	if err != nil || len(entries) != 1 {
		t.Fatalf("the folder holds %v (%v), want one file", entries, err)
	}
	got, err := os.ReadFile(path)
	if err != nil || string(got) != want {
		t.Errorf("the file holds %q (%v), want %q", got, err, want)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v (%v), want mode 0600", info, err)
	}
}

func TestAFailedWriteChangesNothing(t *testing.T) {
	for _, opts := range [][]Option{nil, {NoSync}, {SoleWriter}} {
		path := filepath.Join(t.TempDir(), "file")
		if err := Write(path, []byte("old"), opts...); err != nil {
			t.Fatal(err)
		}
		failure := errors.New("cut short")
		err := WriteFunc(path, func(f *os.File) error {
			_, _ = f.WriteString("ne")
			return failure
		}, opts...)
		if !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
		holds(t, path, "old")
		if err := Write(path, []byte("new"), opts...); err != nil {
			t.Fatal(err)
		}
		holds(t, path, "new")
	}
}

func TestASoleWriterClearsWhatACrashLeft(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(TempPath(path), []byte("a stray secret"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := Write(path, []byte("new"), SoleWriter); err != nil {
		t.Fatal(err)
	}
	holds(t, path, "new")
}

func TestAMissingFolderIsNamed(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gone")
	err := Write(filepath.Join(dir, "file"), nil)
	if !errors.Is(err, os.ErrNotExist) || !strings.Contains(err.Error(), "cannot create a file in "+dir+":") {
		t.Errorf("got %v", err)
	}
}
