package listing

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/nodecurator/nodecurator/labels"
)

// The variables that are read, each list in order of preference.
var (
	ansibleAddress      = []string{"ansible_host", "ansible_ssh_host"}
	ansibleExternalID   = []string{"external_id", "instance_id", "curator_external_id"}
	ansibleInstanceType = []string{"instance_type", "curator_instance_type"}
)

const ansibleLabels, ansibleCapacity = "curator_labels", "curator_capacity"

// ansibleInventory is the output of ansible-inventory --list.
type ansibleInventory struct {
	hostVars  map[string]value
	groupVars map[string]object
	// groups has every host, with the groups that name it. parents is the same for groups.
	groups, parents map[string][]string
	// ancestries remembers results of ancestry by the groups that name a host, which most hosts share.
	ancestries map[string][]string
}

func readAnsible(b *builder, documents []value) error {
	if len(documents) != 1 || !documents[0].isObject() {
		return errors.New("an Ansible inventory is one JSON object, as ansible-inventory --list prints it")
	}
	inventory, err := parseAnsible(documents[0].object())
	if err != nil {
		return err
	}
	read := slices.Concat(ansibleAddress, ansibleExternalID, ansibleInstanceType, []string{ansibleLabels, ansibleCapacity, b.opts.NameField})
	for _, l := range b.opts.Labels {
		read = append(read, l.Field, strings.Split(l.Field, ".")[0])
	}
	var unused nameSet
	for _, host := range slices.Sorted(maps.Keys(inventory.groups)) {
		groups := inventory.ancestry(host)
		if strings.ContainsAny(host, "=,;") || strings.ContainsFunc(trim(host), unicode.IsSpace) {
			// It is a variable or a table's row, either of which may hold a password.
			return fmt.Errorf("group %s: a host's name has '=', ',', ';' or white space in it; "+
				"put variables under [GROUP:vars], and give a table a header", quote(groups[0]))
		}
		own := inventory.hostVars[host].object()
		for i, key := range own.keys {
			if !slices.Contains(read, key) && !own.values[i].isNull() {
				unused.add(key)
			}
		}
		// Groups keep their variables only under --export. The nearest one wins.
		variable := func(find func(object) value) value {
			v := find(own)
			for i := 0; v == nil && i < len(groups); i++ {
				v = find(inventory.groupVars[groups[i]])
			}
			return v
		}
		exact := func(name string) value { return variable(func(o object) value { return o.get(name) }) }
		firstOf := func(names []string) field {
			for _, name := range names {
				if f := ansibleField(exact(name), name); !f.empty() {
					return f
				}
			}
			return field{}
		}
		e := entry{
			where:        "host " + quote(host),
			name:         field{name: "inventory_hostname", text: trim(host)},
			address:      firstOf(ansibleAddress),
			externalID:   firstOf(ansibleExternalID),
			instanceType: firstOf(ansibleInstanceType),
			labels:       exact(ansibleLabels).pairs(ansibleLabels),
			capacity:     exact(ansibleCapacity).pairs(ansibleCapacity),
		}
		if e.address.empty() && isIP(host) {
			e.address.text = host
		}
		for _, group := range groups {
			if group != "all" && group != "ungrouped" {
				e.labels = append(e.labels, pair{key: "group." + group, field: field{text: "true"}})
			}
		}
		err := b.addFrom(e, func(path string) field {
			return ansibleField(variable(func(o object) value { return o.find(path) }), path)
		})
		if err != nil {
			return err
		}
	}
	b.listing.Unused = unused
	return nil
}

func parseAnsible(top object) (*ansibleInventory, error) {
	inventory := &ansibleInventory{
		hostVars: map[string]value{}, groupVars: map[string]object{}, groups: map[string][]string{}, parents: map[string][]string{},
		ancestries: map[string][]string{},
	}
	hostVars := top.at("_meta.hostvars").object()
	for i, host := range hostVars.keys {
		inventory.hostVars[host], inventory.groups[host] = hostVars.values[i], nil
	}
	for i, name := range top.keys {
		if name == "_meta" {
			continue
		}
		group := top.values[i].object()
		hosts := group.get("hosts")
		if !top.values[i].isObject() {
			hosts = top.values[i] // a script's short form
		}
		if !link(inventory.groups, hosts, name) || !link(inventory.parents, group.get("children"), name) {
			return nil, fmt.Errorf("group %s: its hosts and children must be lists of names, as ansible-inventory --list prints them", quote(name))
		}
		if len(inventory.groups) > maxMachines {
			return nil, errTooMany
		}
		inventory.groupVars[name] = group.get("vars").object()
	}
	inherited := 0
	for host := range inventory.groups {
		if inherited += len(inventory.ancestry(host)) - 1; inherited > maxValues {
			return nil, errTooManyValues
		}
	}
	return inventory, nil
}

// link records that group contains each of members, and reports whether that is a list of names.
func link(containers map[string][]string, members value, group string) bool {
	for member := range members.items() {
		name := unwrap(member).text()
		if name == "" {
			return false
		}
		containers[name] = append(containers[name], group)
	}
	return members.isList() || members.isNull()
}

// ancestry returns the groups of a host, nearest first. It stops once there are too many to be labels.
func (inv *ansibleInventory) ancestry(host string) []string {
	key := strings.Join(inv.groups[host], "\x00")
	groups, known := inv.ancestries[key]
	if known {
		return groups
	}
	add := func(more []string) {
		for _, group := range more {
			if len(groups) > 2*labels.MaxPerNode {
				return
			}
			if group != "all" && !slices.Contains(groups, group) {
				groups = append(groups, group)
			}
		}
	}
	add(inv.groups[host])
	for i := 0; i < len(groups); i++ {
		add(inv.parents[groups[i]])
	}
	groups = append(groups, "all")
	if len(inv.ancestries) < maxColumns {
		inv.ancestries[key] = groups
	}
	return groups
}

// unwrap returns the text that Ansible has marked as not being a template, or else v.
func unwrap(v value) value {
	if text := v.object().get("__ansible_unsafe"); text != nil {
		return text
	}
	return v
}

func ansibleField(v value, name string) field {
	switch {
	case v.object().has("__ansible_vault"):
		return field{name: name, flaw: "is encrypted"}
	case strings.Contains(v.text(), "{{") || strings.Contains(v.text(), "{%"):
		return field{name: name, flaw: "is a template, which only a playbook can evaluate"}
	}
	return unwrap(v).field(name)
}
