package testenv

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Both are read before any test can change the folder or set a scratch HOME, which would hide Go's caches.
var (
	startEnv             = os.Environ()
	startDir, errNoStart = os.Getwd()
)

var builds struct {
	sync.Mutex
	byName map[string]func() (string, error)
}

// Binary returns the path of cmd/NAME, built from the current sources without the race detector. All test packages
// of a checkout share that file, so it is linked once. Tests must not change it.
func Binary(t testing.TB, name string) string {
	t.Helper()
	return BinaryIn(t, startDir, name)
}

// BinaryIn is [Binary] for the checkout that holds dir.
func BinaryIn(t testing.TB, dir, name string) string {
	t.Helper()
	key := filepath.Join(dir, name)
	builds.Lock()
	if builds.byName == nil {
		builds.byName = make(map[string]func() (string, error))
	}
	once, ok := builds.byName[key]
	if !ok {
		once = sync.OnceValues(func() (string, error) { return build(dir, name) })
		builds.byName[key] = once
	}
	builds.Unlock()

	path, err := once()
	if err = errors.Join(errNoStart, err); err != nil {
		t.Fatalf("building cmd/%s: %v", name, err)
	}
	return path
}

// build builds cmd/NAME of the module that holds dir.
func build(dir, name string) (string, error) {
	env, err := goCommand(dir, "env", "GOMOD", "GOCACHE")
	if err != nil {
		return "", err
	}
	root := filepath.Dir(env[0])
	if err := dependOnSources(root, name); err != nil {
		return "", err
	}
	// One folder for each checkout, beside Go's own cache, where each build replaces the last.
	checkout := sha256.Sum256([]byte(root))
	path := filepath.Join(env[1]+"-curator-tests", fmt.Sprintf("%x", checkout[:8]), name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	// The go command leaves a file that is up to date alone. A VCS stamp would outdate it at every commit.
	_, err = goCommand(root, "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "./cmd/"+name)
	return path, err
}

// dependOnSources makes "go test" run this package again when the command's sources change. Its cache of results
// knows only the files that the test process itself looked at; for a folder, that takes in every entry's size and time.
func dependOnSources(root, name string) error {
	const folders = `{{if and .Module .Module.Main}}{{.Dir}}{{"\n"}}{{range .EmbedFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	paths, err := goCommand(root, "list", "-buildvcs=false", "-deps", "-f", folders, "./cmd/"+name)
	if err != nil {
		return err
	}
	for _, path := range append(paths, filepath.Join(root, "go.mod")) {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_ = file.Close()
	}
	return nil
}

// goCommand runs the go command and returns the lines that it printed.
func goCommand(dir string, args ...string) ([]string, error) {
	var stderr strings.Builder
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, startEnv, &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' }), nil
}
