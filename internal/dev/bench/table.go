package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

const none = "–"

// advantage returns how many times better ours is than theirs.
func (r row) advantage(ours, theirs *result) float64 {
	if r.isRate {
		return ours.median() / theirs.median()
	}
	return theirs.median() / ours.median()
}

// result returns a system's result for a row, or nil.
func (c *comparison) result(system string, r row) *result {
	if system == SystemKube && r.onStream {
		return c.results[cell{system, "writes"}]
	}
	return c.results[cell{system, r.name}]
}

// judge says how Curator stands against the row's targets. It leaves out those whose measure is missing.
func (c *comparison) judge(r row) string {
	goals := r.goals
	if len(goals) == 0 {
		goals = []goal{keepsUp}
	}
	var verdicts []string
	for _, g := range goals {
		if ours, theirs := c.result(g.system, r), c.result(g.against, r); ours != nil && theirs != nil {
			got := r.advantage(ours, theirs)
			verdicts = append(verdicts, fmt.Sprintf("%s at %s %s: %s at %s", g.system, times(g.times), g.against, verdict(got >= g.times), times(got)))
		}
	}
	if len(verdicts) == 0 {
		return none
	}
	return strings.Join(verdicts, "; ")
}

func (c *comparison) report() *page {
	p := new(page)
	rows := slices.DeleteFunc(c.rows(), func(r row) bool { return !c.wants(r.name) })
	p.textf("%s nodes with %d labels each. Figures are medians of %d runs. In brackets: how many times better than kube-apiserver.",
		count(c.Nodes), usualLabels, c.Runs)
	heads := []string{"Work"}
	for _, system := range c.Systems {
		heads = append(heads, systemTitles[system])
	}
	p.table(append(heads, "Target")...)
	for _, r := range rows {
		cells, kube := []string{r.title}, c.result(SystemKube, r)
		for _, system := range c.Systems {
			cells = append(cells, r.cell(c.results[cell{system, r.name}], kube))
		}
		p.row(append(cells, c.judge(r))...)
	}
	c.notes(p)

	p.table("Row", "System", "Runs", "Server CPU", "Client CPU", "RSS at the end", "Anonymous")
	for _, r := range rows {
		for _, system := range c.Systems {
			if got := c.results[cell{system, r.name}]; got != nil {
				p.row(r.name, system, got.spread(r.unit), r.cost(got.serverCPU), r.cost(got.clientCPU), mebibytes(got.after.Resident), mebibytes(got.after.Anonymous))
			}
		}
	}
	return p
}

func (r row) cell(got, kube *result) string {
	switch {
	case got == nil:
		return none
	case kube == nil || got == kube:
		return r.unit(got.median())
	}
	return fmt.Sprintf("%s (%s)", r.unit(got.median()), times(r.advantage(got, kube)))
}

func (r row) cost(cpu float64) string {
	if r.op == "" {
		return none
	}
	return seconds(cpu) + " a " + r.op
}

func (c *comparison) notes(p *page) {
	p.WriteString("\n- Each client has its own TLS connection and decodes all that it receives. A burst changes each node once, so no version can be left out.\n")
	if slices.Contains(c.Systems, SystemKube) {
		release, _ := exec.Command(c.KubeAPIServer, "--version").Output() // one that cannot run has failed already
		fmt.Fprintf(p, "- kube-apiserver (%s) has no limits on requests, and its etcd is without TLS. Its clients use protobuf, a token and JSON merge patches, and sync by a list and a watch. "+
			"It has no stream for writes, so those rows are compared with its unary writes.\n",
			strings.TrimSpace(string(release)))
	}
	if slices.Contains(c.Systems, SystemFloor) {
		p.WriteString("- The floor for many writers is bare gRPC that decodes each request and encodes a node. That for one client is an embedded etcd, which commits 100 keys a transaction, or one for one writer. " +
			"The floor for watchers is bare gRPC that sends messages encoded beforehand, a whole burst at once; its clients decode and check every node, as Curator's do.\n")
	}
	if slices.Contains(c.Systems, SystemBaseline) {
		p.WriteString("- The baseline is the curatord of --baseline, with the same clients.\n")
	}
	if slices.Contains(c.Systems, SystemThree) {
		p.WriteString("- Three members share the same cores and disk. Clients are spread evenly over them, and a lone client calls the founder.\n")
	}
}
