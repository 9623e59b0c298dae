package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var nodeFormats = []string{"table", "wide", "json", "yaml", "csv", "name"}

func writeNodes(w io.Writer, format string, nodes []*curatorv1.Node) error {
	switch format {
	case "json", "yaml":
		return writeList(w, format, nodes, nodeview.From)
	case "csv":
		return writeNodeCSV(w, nodes)
	case "name":
		buffer := bufio.NewWriter(w)
		for _, n := range nodes {
			fmt.Fprintln(buffer, nodeview.Printable(n.GetName()))
		}
		return buffer.Flush()
	}
	return writeNodeTable(w, format == "wide", nodes)
}

// writeNodeTable has a column of notes only if it is wide or there are any, so that they stand out.
func writeNodeTable(w io.Writer, wide bool, nodes []*curatorv1.Node) error {
	header := []string{"NAME", "STATE", "HEALTH", "ROLES", "ADDRESS"}
	if wide {
		header = append(header, "ID", "TYPE", "VERSION", "CAPACITY")
	}
	noted := wide || slices.ContainsFunc(nodes, func(n *curatorv1.Node) bool { return notesCell(n) != "" })
	if noted {
		header = append(header, "NOTES")
	}
	t := newTable(w, append(header, "LABELS")...)
	for _, n := range nodes {
		address := cmp.Or(n.GetStatus().GetExternalAddress(), n.GetInstance().GetAddress())
		cells := []string{n.GetName(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()), rolesCell(n), address}
		if wide {
			cells = append(cells, n.GetId(), n.GetInstance().GetInstanceType(), n.GetStatus().GetVersion(), joinCapacity(n, ","))
		}
		if noted {
			cells = append(cells, notesCell(n))
		}
		t.row(append(cells, labelsCell(n))...)
	}
	return t.flush()
}

// writeNodeCSV writes what an inventory can read back, so the address is the inventory's and not the node's own.
func writeNodeCSV(w io.Writer, nodes []*curatorv1.Node) error {
	out := csv.NewWriter(w)
	_ = out.Write([]string{"id", "name", "state", "health", "roles", "external_id", "instance_type", "address", "labels", "capacity", "cleanup"})
	for _, n := range nodes {
		instance := n.GetInstance()
		cells := []string{
			n.GetId(), n.GetName(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()),
			strings.Join(nodeview.RoleNames(n), "|"), instance.GetExternalId(), instance.GetInstanceType(), instance.GetAddress(),
			joinLabels(n.GetLabels().GetPairs(), "|"), joinCapacity(n, "|"), nodeview.CleanupName(n.GetDecommission().GetCleanup()),
		}
		_ = out.Write(convert(cells, guardFormulas))
	}
	out.Flush()
	return out.Error()
}

var innerFormula = regexp.MustCompile(`([;\t])([=+\-@'])`)

// guardFormulas puts an apostrophe before what a spreadsheet would run: at the start of a cell, and where one that
// splits on semicolons or tabs would start a cell. An apostrophe gets one too, so that stripping it is exact.
func guardFormulas(cell string) string {
	cell = innerFormula.ReplaceAllString(cell, "$1'$2")
	if strings.IndexAny(cell, "=+-@\t\r'") == 0 {
		return "'" + cell
	}
	return cell
}

func rolesCell(n *curatorv1.Node) string  { return strings.Join(nodeview.RoleNames(n), ",") }
func labelsCell(n *curatorv1.Node) string { return joinLabels(n.GetLabels().GetPairs(), ",") }

func joinLabels[L interface {
	GetKey() string
	GetValue() string
}](labels []L, separator string) string {
	return strings.Join(convert(labels, func(l L) string { return l.GetKey() + "=" + l.GetValue() }), separator)
}

func joinCapacity(n *curatorv1.Node, separator string) string {
	return strings.Join(convert(n.GetCapacity(), func(c *curatorv1.Capacity) string { return c.GetName() + "=" + c.GetQuantity() }), separator)
}

func notesCell(n *curatorv1.Node) string { return strings.Join(nodeview.Notes(n), ",") }
