//go:build !race

// Package compat has only tests. They run today's programs with those of the latest release, which they build from
// git's history. All of it happens in other processes, so the race detector would add nothing.
package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// release is the commit of the latest release.
const release = "de5cedaf54c9a5c6c99f2998cb375c5be0bb47bb"

const root = "../../.."

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A build returns the path of one of the commands.
type build func(t testing.TB, name string) string

var today build = testenv.Binary

func released(t testing.TB, name string) string {
	t.Helper()
	return testenv.BinaryIn(t, releasedSources(t), name)
}

// extraction is guarded by a file lock, since other runs share its folder.
var extraction = sync.OnceValues(func() (string, error) {
	cache, err := exec.Command("go", "env", "GOCACHE").Output()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(strings.TrimSpace(string(cache))+"-curator-tests", release)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	if _, err := os.Stat(filepath.Join(dir, ".complete")); err == nil {
		return dir, nil
	}
	const script = `set -e; git -C "$1" archive --output "$3/sources.tar" "$2"; cd "$3"; tar -xf sources.tar; mv sources.tar .complete`
	if out, err := exec.Command("sh", "-c", script, "sh", root, release, dir).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return dir, nil
})

func releasedSources(t testing.TB) string {
	t.Helper()
	dir, err := extraction()
	if err != nil {
		testenv.Unavailable(t, fmt.Sprintf("this test needs git, and a clone that has the commit %s (%v)", release, err))
	}
	return dir
}

func output(t testing.TB, dir, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 10*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		return string(out), fmt.Errorf("%s %v: %w\n%s", filepath.Base(program), args, err, &stderr)
	}
	return string(out), nil
}

func run(t testing.TB, dir, program string, args ...string) string {
	t.Helper()
	out, err := output(t, dir, program, args...)
	must(t, err)
	return out
}

func fails(t testing.TB, saying, dir, program string, args ...string) {
	t.Helper()
	_, err := output(t, dir, program, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 || !strings.Contains(err.Error(), saying) {
		t.Fatalf("got %v, want exit status 1 and %q", err, saying)
	}
}
