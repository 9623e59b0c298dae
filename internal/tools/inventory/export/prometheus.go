package export

import (
	"cmp"
	"net"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

type targetGroup struct {
	Targets []string          `json:"targets"`
	Labels  map[string]string `json:"labels"`
}

// Prometheus returns the targets for file-based service discovery. A node without an address goes by its name.
func Prometheus(nodes Nodes, port uint16) (Document, error) {
	wanted := newNames()
	err := nodes.exported(func(n *curatorv1.Node) error {
		for _, l := range n.GetLabels().GetPairs() {
			wanted.add(labelFor(l.GetKey()))
		}
		return nil
	})
	return jsonDocument(wanted.collisions(), func(e *jsontext.Encoder) error {
		return cmp.Or(
			e.WriteToken(jsontext.BeginArray),
			nodes.exported(func(n *curatorv1.Node) error { return writeValue(e, targetOf(n, port, wanted.winners)) }),
			e.WriteToken(jsontext.EndArray),
		)
	}), err
}

// labelFor adds a prefix, which keeps a label from replacing job or instance.
func labelFor(key string) (string, claim) {
	return "label_" + identifier(key), claim{what: "the label key " + key, rank: conversionRank(key)}
}

func targetOf(n *curatorv1.Node, port uint16, winners map[string]claim) targetGroup {
	// What changes in a node's life is there for relabelling only, so that its series go on unbroken.
	labels := map[string]string{
		"node":                 n.GetName(),
		"__meta_curator_id":    n.GetId(),
		"__meta_curator_state": nodeview.StateName(n.GetState()),
	}
	if roles := nodeview.RoleNames(n); len(roles) > 0 {
		labels["__meta_curator_roles"] = "," + strings.Join(roles, ",") + ","
	}
	if instanceType := n.GetInstance().GetInstanceType(); instanceType != "" {
		labels["__meta_curator_instance_type"] = instanceType
	}
	for _, l := range n.GetLabels().GetPairs() {
		if name, c := labelFor(l.GetKey()); winners[name] == c {
			labels[name] = l.GetValue()
		}
	}
	target := net.JoinHostPort(cmp.Or(address(n), n.GetName()), strconv.Itoa(int(port)))
	return targetGroup{Targets: []string{target}, Labels: labels}
}
