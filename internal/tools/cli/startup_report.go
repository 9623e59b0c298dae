package cli

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	"github.com/nodecurator/nodecurator/internal/tools/readiness"
)

const (
	// blockersInProgress is how many blockers of a gate are named while it waits.
	blockersInProgress = 5
	// linesInReport is how many lines each list of the last report has.
	linesInReport = 50
)

// startupProgress turns a result every second into a log that says each thing once.
type startupProgress struct {
	*console
	passing map[string]bool
	// told holds, by gate, the blockers that have had their line since it last passed.
	told map[string]map[string]bool
}

func newStartupProgress(c *console) *startupProgress {
	return &startupProgress{console: c, passing: map[string]bool{}, told: map[string]map[string]bool{}}
}

// quantities are what changes in a reason that is otherwise no news: ages, counts and ports.
var quantities = regexp.MustCompile(`\d[\dhms.]*`)

func (p *startupProgress) show(g readiness.Gate) {
	switch {
	case g.Status == readiness.Passed:
		if !p.passing[g.Name] {
			p.endProgress()
			p.notef("%s passed: %s", g.Name, g.Summary)
		}
		p.passing[g.Name] = true
		delete(p.told, g.Name)
	case len(g.Blockers) == 0:
		p.tickf("%s: %s", g.Name, g.Summary)
	case g.Status == readiness.Waiting:
		p.waiting(g)
	}
}

func (p *startupProgress) waiting(g readiness.Gate) {
	if p.passing[g.Name] {
		p.notef("%s no longer passes", g.Name)
	}
	p.passing[g.Name] = false
	if p.told[g.Name] == nil {
		p.told[g.Name] = map[string]bool{}
	}
	shown := g.Blockers[:min(len(g.Blockers), blockersInProgress)]
	var names []string
	for _, f := range shown {
		names = append(names, cmp.Or(f.Name, f.Kind))
	}
	if more := len(g.Blockers) - len(shown); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	p.progressf("%s: %s; waiting for %s", g.Name, g.Summary, strings.Join(names, ", "))
	prefix := "  "
	if p.live {
		prefix = g.Name + ": " // The line that they would stand under does not stay.
	}
	for _, f := range shown {
		if key := f.Kind + " " + f.Name + " " + quantities.ReplaceAllString(f.Reason, ""); !p.told[g.Name][key] {
			p.told[g.Name][key] = true
			p.notef("%s%s", prefix, f)
		}
	}
}

func (c *console) printStartupReport(report *readiness.Report) error {
	var blockers, warnings []readiness.Finding
	t := newTable(c.stdout, "GATE", "STATUS", "DETAIL")
	for _, g := range report.Gates {
		t.row(g.Name, string(g.Status), g.Summary)
		blockers, warnings = append(blockers, g.Blockers...), append(warnings, g.Warnings...)
	}
	if err := t.flush(); err != nil {
		return err
	}
	changed := "Labels set"
	if report.DryRun {
		changed = "Labels that would be set (dry run)"
	}
	printStartupList(c, changed, report.LabelChanges)
	printStartupList(c, "Warnings", warnings)
	printStartupList(c, "Still down, but not required", report.StillDown)
	printStartupList(c, "Blocking "+report.BlockedBy, blockers)
	if report.Ready {
		c.resultf("")
		c.resultf("Every gate passed after %s.", time.Duration(report.ElapsedSeconds*float64(time.Second)).Round(100*time.Millisecond))
	}
	return nil
}

func printStartupList[T fmt.Stringer](c *console, title string, items []T) {
	if len(items) == 0 {
		return
	}
	c.resultf("")
	c.resultf("%s:", title)
	for _, item := range items[:min(len(items), linesInReport)] {
		c.resultf("  %s", item)
	}
	if more := len(items) - linesInReport; more > 0 {
		c.resultf("  and %d more; -o json lists them all", more)
	}
}

// startupError is the one line for whoever sees only stderr.
func startupError(report *readiness.Report, why string) error {
	g := report.Gates[slices.IndexFunc(report.Gates, func(g readiness.Gate) bool { return g.Name == report.BlockedBy })]
	more := ""
	if len(g.Blockers) > 1 {
		more = fmt.Sprintf(" (and %d more)", len(g.Blockers)-1)
	}
	return fmt.Errorf("the site is not ready: %s at the %s gate: %s%s", why, g.Name, nodeview.Printable(g.Blockers[0].String()), more)
}
