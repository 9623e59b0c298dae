package export

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// hostVars are a host's variables. Only the external id is free text: the grammar of the others has no room for a
// template.
type hostVars struct {
	Host         string            `json:"ansible_host,omitempty"`
	ID           string            `json:"curator_id"`
	State        string            `json:"curator_state"`
	Roles        []string          `json:"curator_roles"`
	Labels       map[string]string `json:"curator_labels"`
	Capacity     map[string]string `json:"curator_capacity"`
	ExternalID   inertText         `json:"curator_external_id,omitempty"`
	InstanceType string            `json:"curator_instance_type,omitempty"`
}

// inertText is text that Ansible must not evaluate.
type inertText string

func (t inertText) MarshalJSON() ([]byte, error) {
	// Every template has a '{', unless it sets other delimiters in a first line that starts with "#jinja2:".
	if strings.ContainsAny(string(t), "{#") {
		return json.Marshal(map[string]string{"__ansible_unsafe": string(t)})
	}
	return json.Marshal(string(t))
}

// ansibleMember is a member of the inventory's top level: a group, or "_meta".
type ansibleMember struct {
	Hosts    []string            `json:"hosts,omitempty"`
	Children []string            `json:"children,omitzero"`
	HostVars map[string]hostVars `json:"hostvars,omitzero"`
}

func varsOf(n *curatorv1.Node) hostVars {
	v := nodeview.From(n)
	return hostVars{
		Host: address(n), ID: v.ID, State: v.State, Roles: v.Roles, Labels: v.Labels, Capacity: v.Capacity,
		ExternalID: inertText(v.ExternalID), InstanceType: v.InstanceType,
	}
}

// Ansible returns a dynamic inventory, as a script prints it for --list.
func Ansible(nodes []*curatorv1.Node) (Document, error) {
	vars := map[string]hostVars{}
	wanted, hosts := names{}, map[claim][]string{}
	for _, n := range exported(nodes) {
		v := varsOf(n)
		vars[n.GetName()] = v
		join := func(group string, c claim) {
			wanted.add(group, c)
			hosts[c] = append(hosts[c], n.GetName())
		}
		join("state_"+strings.ToLower(v.State), claim{what: "the state " + v.State})
		for _, role := range v.Roles {
			join("role_"+identifier(role), claim{what: "the role " + role})
		}
		for key, value := range v.Labels {
			join(groupFor(key, value), claim{what: "the label " + key + "=" + value, rank: conversionRank(strings.TrimPrefix(key, "group.") + value)})
		}
	}
	winners, collisions := wanted.settle()
	inventory := map[string]ansibleMember{
		"_meta": {HostVars: vars},
		"all":   {Children: append(slices.Sorted(maps.Keys(winners)), "ungrouped")},
	}
	for group, c := range winners {
		inventory[group] = ansibleMember{Hosts: hosts[c]}
	}
	return encode(inventory, collisions)
}

// groupFor returns the group of the nodes with a label. One that was imported from a group gets that name back,
// unless Ansible or this export has another use for it.
func groupFor(key, value string) string {
	name, imported := strings.CutPrefix(key, "group.")
	name = identifier(name)
	reserved := name == "" || name == "all" || name == "ungrouped" || name == "_meta" || name[0] >= '0' && name[0] <= '9' ||
		strings.HasPrefix(name, "role_") || strings.HasPrefix(name, "state_")
	if imported && value == "true" && !reserved {
		return name
	}
	return "label_" + identifier(key) + "_" + identifier(value)
}

// AnsibleHost returns the variables of one host, as a script prints them for --host: none if there is no such host.
func AnsibleHost(nodes []*curatorv1.Node, name string) (Document, error) {
	for _, n := range exported(nodes) {
		if n.GetName() == name {
			return encode(varsOf(n), nil)
		}
	}
	return encode(struct{}{}, nil)
}
