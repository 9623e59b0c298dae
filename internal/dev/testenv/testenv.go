// Package testenv gives tests what they need from outside the process: programs, ports and patience.
package testenv

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/freeport"
)

// patience is generous because it is spent only on a test that fails.
const patience = time.Minute

// Require returns the path of a program on PATH. If there is none, the test is [Unavailable].
func Require(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Unavailable(t, "this test needs "+program+" on PATH")
	}
	return path
}

// Unavailable skips a test that this machine cannot run. If CI is set it fails the test instead, so that a green
// build has skipped nothing.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s; CI is set, so the test cannot be skipped", reason)
	}
	t.Skip(reason)
}

// Eventually polls check until it returns nil. After a minute it fails the test with the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", patience, what, err)
		}
		time.Sleep(pause)
	}
}

// FreeAddr returns a loopback HOST:PORT for TCP that is this test's until it ends, even while nothing listens there.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, release, err := freeport.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(release)
	return addr
}
