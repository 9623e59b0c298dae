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

// judge says how Curator stands against the row's targets. It leaves out those whose measure is missing.
func (r row) judge(curator, kube, floor *result) string {
	var verdicts []string
	if curator != nil && kube != nil {
		verdicts = append(verdicts, fmt.Sprintf("%s better: %s", times(r.times), verdict(r.advantage(curator, kube) >= r.times)))
	}
	if curator != nil && floor != nil && r.ofFloor > 0 {
		ratio := curator.median() / floor.median()
		verdicts = append(verdicts, fmt.Sprintf("within %s of the floor: %s at %s", times(r.ofFloor), verdict(ratio <= r.ofFloor), times(ratio)))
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
	p.table(append(heads, "Target for Curator")...)
	for _, r := range rows {
		cells, kube := []string{r.title}, c.results[cell{SystemKube, r.name}]
		for _, system := range c.Systems {
			cells = append(cells, r.cell(c.results[cell{system, r.name}], kube))
		}
		p.row(append(cells, r.judge(c.results[cell{SystemCurator, r.name}], kube, c.results[cell{SystemFloor, r.name}]))...)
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
		fmt.Fprintf(p, "- kube-apiserver (%s) has no limits on requests, and its etcd is without TLS. Its clients use protobuf, a token and JSON merge patches, and sync by a list and a watch.\n",
			strings.TrimSpace(string(release)))
	}
	if slices.Contains(c.Systems, SystemFloor) {
		p.WriteString("- The floor for writes is an embedded etcd that commits 100 keys a transaction, or one for one writer. " +
			"The floor for watchers is bare gRPC that sends messages encoded beforehand, a whole burst at once; its clients decode and check every node, as Curator's do.\n")
	}
	if slices.Contains(c.Systems, SystemThree) {
		p.WriteString("- Three members share the same cores and disk. Clients are spread evenly over them, and a lone client calls the founder.\n")
	}
}
