package readiness

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodecurator/nodecurator/internal/dev/testenv"
)

// A waiter is a call of Run in the background, which a test watches as an operator would.
type waiter struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	report *Report
	err    error

	mu     sync.Mutex
	latest map[string]Gate
}

func start(t *testing.T, opts Options, text string) *waiter {
	t.Helper()
	plan, err := ReadPlan(strings.NewReader(text), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	plan.Timeout = time.Minute
	ctx, cancel := context.WithCancel(t.Context())
	w := &waiter{t: t, cancel: cancel, done: make(chan struct{}), latest: map[string]Gate{}}
	opts.Interval = cmp.Or(opts.Interval, 20*time.Millisecond)
	opts.Progress = func(g Gate) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.latest[g.Name] = g
	}
	go func() {
		defer close(w.done)
		w.report, w.err = Run(ctx, plan, opts)
	}()
	t.Cleanup(func() { <-w.done })
	return w
}

// matches compares texts without regard to indentation. In want, "..." stands for any part of a line.
func matches(want, got string) bool {
	indentation := regexp.MustCompile(`\n\s*`)
	flat := func(s string) string { return indentation.ReplaceAllString(strings.TrimSpace(s), "\n") }
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(flat(want)), `\.\.\.`, ".*") + "$").MatchString(flat(got))
}

// sees waits until a gate has the given outline, whose first word names it.
func (w *waiter) sees(want string) {
	w.t.Helper()
	testenv.Eventually(w.t, want, func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if got := outline(&Report{Gates: []Gate{w.latest[strings.Fields(want)[0]]}}); !matches(want, got) {
			return fmt.Errorf("got%s", got)
		}
		return nil
	})
}

// ends waits for the report, which must have the given outline and must not come from the time limit.
func (w *waiter) ends(want string) *Report {
	w.t.Helper()
	<-w.done
	if w.err != nil {
		w.t.Fatal(w.err)
	}
	if got := outline(w.report); !matches(want, got) || w.report.TimedOut {
		w.t.Fatalf("timed out: %v\ngot:%s\nwant:\n%s", w.report.TimedOut, got, want)
	}
	if ready := !regexp.MustCompile(`(?m)^\s*\w+ (waiting|failed)$`).MatchString(want); w.report.Ready != ready {
		w.t.Fatalf("ready is %v with%s", w.report.Ready, outline(w.report))
	}
	return w.report
}

// reached is how the outline of a run starts that gets past the gates which always run.
const reached = "quorum passed\nreach passed\n"

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}
