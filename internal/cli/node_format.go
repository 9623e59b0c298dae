package cli

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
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

func writeNodeTable(w io.Writer, wide bool, nodes []*curatorv1.Node) error {
	t := newTable(w, "NAME", "STATE", "HEALTH", "ROLES", "ADDRESS", "LABELS")
	if wide {
		t = newTable(w, "NAME", "STATE", "HEALTH", "ROLES", "ADDRESS", "ID", "TYPE", "VERSION", "CAPACITY", "NOTES", "LABELS")
	}
	for _, n := range nodes {
		address := cmp.Or(n.GetStatus().GetExternalAddress(), n.GetInstance().GetAddress())
		cells := []string{n.GetName(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()), rolesCell(n), address}
		if wide {
			cells = append(cells, n.GetId(), n.GetInstance().GetInstanceType(), n.GetStatus().GetVersion(), joinCapacity(n, ","), notesCell(n))
		}
		t.row(append(cells, labelsCell(n))...)
	}
	return t.flush()
}

// writeNodeCSV writes what an inventory can read back, so the address is the inventory's and not the node's own.
func writeNodeCSV(w io.Writer, nodes []*curatorv1.Node) error {
	out := csv.NewWriter(w)
	_ = out.Write([]string{"id", "name", "state", "health", "roles", "external_id", "instance_type", "address", "labels", "capacity"})
	for _, n := range nodes {
		instance := n.GetInstance()
		cells := []string{
			n.GetId(), n.GetName(), nodeview.StateName(n.GetState()), nodeview.HealthName(n.GetHealth()),
			strings.Join(nodeview.RoleNames(n), "|"), instance.GetExternalId(), instance.GetInstanceType(), instance.GetAddress(),
			joinLabels(n.GetLabels().GetPairs(), "|"), joinCapacity(n, "|"),
		}
		for i, cell := range cells {
			// A spreadsheet would run these as formulas. An apostrophe gets one too, so that stripping it is exact.
			if strings.IndexAny(cell, "=+-@\t\r'") == 0 {
				cells[i] = "'" + cell
			}
		}
		_ = out.Write(cells)
	}
	out.Flush()
	return out.Error()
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

// oddities are what can be unusual about a node: a word for tables, and a sentence for describe.
var oddities = []struct {
	word, meaning string
	applies       func(*curatorv1.Node) bool
}{
	{"cloned", "two live agents share this identity; stop one, or replace the node", (*curatorv1.Node).GetCloned},
	{"replacement-pending", "the old key is shut out, and no agent has used the replacement ticket", (*curatorv1.Node).GetReplacementPending},
	{"key-rotation-requested", "the agent has yet to replace its key", (*curatorv1.Node).GetKeyRotationRequested},
	{"missing", "its inventory no longer lists it", func(n *curatorv1.Node) bool { return n.GetInstance().GetMissing() }},
	{"clean-up-failing", "the clean-up hook has failed, and will run again", func(n *curatorv1.Node) bool { return n.GetDecommission().GetLastError() != "" }},
	{"clean-up-unconfirmed", "the decommission was forced, and the machine may still hold its data", unconfirmed},
}

func unconfirmed(n *curatorv1.Node) bool {
	return n.GetDecommission().GetCleanup() == curatorv1.Cleanup_CLEANUP_UNCONFIRMED
}

func notesCell(n *curatorv1.Node) string {
	notes := convert(n.GetHolds(), func(h *curatorv1.Hold) string { return "hold:" + h.GetName() })
	for _, oddity := range oddities {
		if oddity.applies(n) {
			notes = append(notes, oddity.word)
		}
	}
	return strings.Join(notes, ",")
}
