// Package export describes the fleet to Ansible and Prometheus.
package export

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Document is an export. The same nodes in the same order give the same one.
type Document struct {
	JSON []byte
	// Collisions has a line for each thing that was left out because another has its converted name.
	Collisions []string
}

// exported leaves out a machine that nobody has approved, whose claims are unchecked, and one that is gone for good.
func exported(nodes []*curatorv1.Node) []*curatorv1.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *curatorv1.Node) bool {
		return n.GetState() == curatorv1.NodeState_NODE_STATE_NEW || n.GetState() == curatorv1.NodeState_NODE_STATE_DECOMMISSIONED
	})
}

// address is where a node says that it is, or else where its inventory does. It may be empty.
func address(n *curatorv1.Node) string {
	return cmp.Or(n.GetStatus().GetExternalAddress(), n.GetInstance().GetAddress())
}

// identifier turns a label's key or value into what both tools accept in a name.
var identifier = strings.NewReplacer("-", "_", ".", "_").Replace

// claim is something that wants a name in the export.
type claim struct {
	// what is the thing in words, such as "the label key a.b". It identifies the claim.
	what string
	// rank decides between claims to one name: the lowest wins, and then the first in sorted order.
	rank int
}

// conversionRank prefers the texts that need no conversion.
func conversionRank(text string) int {
	if strings.ContainsAny(text, "-.") {
		return 2
	}
	return 1
}

// names gives each name to one claim for the whole fleet. Sharing it would mix machines that have nothing in common.
type names map[string]map[claim]bool

func (ns names) add(name string, c claim) {
	if ns[name] == nil {
		ns[name] = map[claim]bool{}
	}
	ns[name][c] = true
}

// settle returns the winner of each name, and a line for each loser.
func (ns names) settle() (winners map[string]claim, collisions []string) {
	winners = make(map[string]claim, len(ns))
	for name, claims := range ns {
		sorted := slices.SortedFunc(maps.Keys(claims), func(a, b claim) int { return cmp.Or(a.rank-b.rank, strings.Compare(a.what, b.what)) })
		winners[name] = sorted[0]
		for _, loser := range sorted[1:] {
			collisions = append(collisions, fmt.Sprintf("%s and %s would both become %s, so the second is left out; rename one", sorted[0].what, loser.what, name))
		}
	}
	slices.Sort(collisions)
	return winners, collisions
}

func encode[T any](v T, collisions []string) (Document, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	err := encoder.Encode(v)
	return Document{JSON: out.Bytes(), Collisions: collisions}, err
}
