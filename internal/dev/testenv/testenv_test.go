package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
)

// recorder notes how a test would have ended.
type recorder struct {
	testing.TB
	outcome string
}

func (r *recorder) Skip(args ...any) { r.end("skip: " + fmt.Sprint(args...)) }

func (r *recorder) Fatalf(format string, args ...any) { r.end("fail: " + fmt.Sprintf(format, args...)) }

func (r *recorder) end(outcome string) {
	r.outcome = outcome
	runtime.Goexit()
}

func wantOutcome(t *testing.T, want string, test func(testing.TB)) {
	t.Helper()
	r := &recorder{TB: t, outcome: "pass"}
	var wg sync.WaitGroup
	wg.Go(func() { test(r) })
	wg.Wait()
	if !strings.HasPrefix(r.outcome, want) {
		t.Errorf("got %q, want %q", r.outcome, want)
	}
}

func TestRequireSkipsExceptInCI(t *testing.T) {
	missing := func(t testing.TB) { Require(t, "no-such-program") }
	t.Setenv("CI", "")
	wantOutcome(t, "skip: this test needs no-such-program", missing)
	t.Setenv("CI", "true")
	wantOutcome(t, "fail: this test needs no-such-program", missing)
	if path := Require(t, "go"); !filepath.IsAbs(path) {
		t.Errorf("go is at %q", path)
	}
}

func TestEventually(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		wantOutcome(t, "pass", func(t testing.TB) {
			Eventually(t, "the third call", func() error {
				calls++
				if calls < 3 {
					return errors.New("not yet")
				}
				return nil
			})
		})
		if calls != 3 {
			t.Errorf("%d calls", calls)
		}
		wantOutcome(t, "fail: waited 1m0s for rain: still dry", func(t testing.TB) {
			Eventually(t, "rain", func() error { return errors.New("still dry") })
		})
	})
}

func TestBinaryReportsAFailedBuild(t *testing.T) {
	wantOutcome(t, "fail: building cmd/no-such-command", func(t testing.TB) { Binary(t, "no-such-command") })
}

func TestBuildLinksOnlyAfterAChange(t *testing.T) {
	root := t.TempDir()
	write := func(name, text string) {
		path := filepath.Join(root, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	// Holding each file open keeps its inode from being used again by the next.
	buildAndRun := func(want string) os.FileInfo {
		path, err := build(filepath.Join(root, "cmd"), "hello")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(path)) })
		if out, err := exec.Command(path).CombinedOutput(); err != nil || string(out) != want {
			t.Fatalf("got %q, %v; want %q", out, err, want)
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		info, err := file.Stat()
		if err != nil {
			t.Fatal(err)
		}
		return info
	}
	write("go.mod", "module example.test/hello\n")
	write("cmd/hello/main.go", `package main; func main() { print("one") }`)
	if !os.SameFile(buildAndRun("one"), buildAndRun("one")) {
		t.Error("an unchanged command was linked again")
	}
	write("cmd/hello/main.go", `package main; func main() { print("two") }`)
	buildAndRun("two")
}
