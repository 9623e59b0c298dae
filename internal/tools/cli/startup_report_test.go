package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodecurator/nodecurator/internal/tools/readiness"
)

func TestStartupProgressSaysEachThingOnce(t *testing.T) {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = log.Close() })
	waiting := func(reason string) readiness.Gate {
		return readiness.Gate{
			Name: "reach", Status: readiness.Waiting, Summary: "0 of 1",
			Blockers: []readiness.Finding{{Kind: "node", Name: "db-1", Reason: reason}},
		}
	}
	passed := readiness.Gate{Name: "reach", Status: readiness.Passed, Summary: "1 of 1"}
	progress := newStartupProgress(newConsole(log, log))
	for _, g := range []readiness.Gate{
		{Name: "reach", Status: readiness.Waiting, Summary: "checking"},
		waiting("silent for 59s"), waiting("silent for 1m0s"), waiting("says \x1b[2J"), passed, passed, waiting("silent for 15s"),
	} {
		progress.show(g)
	}
	got, err := os.ReadFile(log.Name())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(`reach: 0 of 1; waiting for db-1
  node db-1: silent for 59s
  node db-1: says \x1b[2J
reach passed: 1 of 1
reach no longer passes
reach: 0 of 1; waiting for db-1
  node db-1: silent for 15s
`, string(got)); diff != "" {
		t.Error(diff)
	}
}
