package listing

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The folded names of the columns that are read, each list in order of preference.
var (
	nameColumns         = []string{"name", "hostname", "host", "node"}
	addressColumns      = []string{"address", "ip", "ipaddress"}
	externalIDColumns   = []string{"externalid", "id"}
	instanceTypeColumns = []string{"instancetype"}
	cpuColumns          = []string{"cpu", "cpus", "vcpu", "vcpus", "cores"}
	labelsColumns       = []string{"labels"}
	capacityColumns     = []string{"capacity"}
	memoryColumn        = regexp.MustCompile(`^(?:memory|ram|mem)(?:in)?([kmgt]i?b|[kmgt]i|bytes)?$`)
)

// columns says where the fields that are read stand in a table's header, or among the keys of an entry in
// Curator's own format. An index is -1 if there is no such column.
type columns struct {
	names                                   []string
	name, address, externalID, instanceType int
	cpu, memory, labels, capacity           int
	memoryUnit                              string
	named                                   []int
	// state is set only beside the other columns that Curator prints.
	state int
	// repeated is the name of a column that is read and stands there twice, if any.
	repeated string
}

func findColumns(names []string, opts Options) columns {
	c := columns{names: names, state: -1}
	folded := make([]string, len(names))
	for i, name := range names {
		folded[i] = fold(name)
	}
	find := func(wanted ...string) int {
		for _, w := range wanted {
			if i := slices.Index(folded, w); i >= 0 && w != "" {
				if slices.Contains(folded[i+1:], w) {
					c.repeated = names[i]
				}
				return i
			}
		}
		return -1
	}
	// An exact spelling tells apart columns such as "rack" and "Rack #".
	findGiven := func(name string) int {
		if i := slices.Index(names, name); i >= 0 && !slices.Contains(names[i+1:], name) {
			return i
		}
		return find(fold(name))
	}
	if opts.NameField != "" {
		c.name = findGiven(opts.NameField)
	} else {
		c.name = find(nameColumns...)
	}
	c.address, c.externalID, c.instanceType = find(addressColumns...), find(externalIDColumns...), find(instanceTypeColumns...)
	c.cpu, c.labels, c.capacity = find(cpuColumns...), find(labelsColumns...), find(capacityColumns...)
	c.memory = slices.IndexFunc(folded, memoryColumn.MatchString)
	if c.memory >= 0 {
		c.memoryUnit = memoryColumn.FindStringSubmatch(folded[c.memory])[1]
		find(folded[c.memory])
	}
	for _, l := range opts.Labels {
		c.named = append(c.named, findGiven(l.Field))
	}
	if slices.Contains(folded, "id") && slices.Contains(folded, "roles") && slices.Contains(folded, "externalid") {
		c.state = slices.Index(folded, "state")
	}
	return c
}

// read returns the indexes of the columns that are read.
func (c columns) read() []int {
	all := append([]int{c.name, c.address, c.externalID, c.instanceType, c.cpu, c.memory, c.labels, c.capacity}, c.named...)
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(i int) bool { return i < 0 })
}

// unused returns the indexes of the named columns that are not read.
func (c columns) unused() []int {
	var unused []int
	read := c.read()
	for i, name := range c.names {
		if name != "" && !slices.Contains(read, i) {
			unused = append(unused, i)
		}
	}
	return unused
}

func (c columns) checkRepeats() error {
	if c.repeated != "" {
		return fmt.Errorf("%s stands there twice; rename or remove one", quote(c.repeated))
	}
	return nil
}

// entry gathers one machine. cell returns the value in a column, and pairs the list in one.
func (c columns) entry(where string, cell func(int) field, pairs func(int) []pair) entry {
	get := func(i int) field {
		if i < 0 {
			return field{}
		}
		return cell(i)
	}
	e := entry{
		where: where, name: get(c.name), address: get(c.address), externalID: get(c.externalID), instanceType: get(c.instanceType),
		echo: !get(c.state).empty(),
	}
	if f := get(c.cpu); !f.empty() {
		e.capacity = append(e.capacity, pair{key: "cpu", field: f})
	}
	if f := get(c.memory); !f.empty() {
		e.capacity = append(e.capacity, pair{key: "memory", field: f, unit: c.memoryUnit})
	}
	if c.capacity >= 0 {
		e.capacity = append(e.capacity, pairs(c.capacity)...)
	}
	if c.labels >= 0 {
		e.labels = pairs(c.labels)
	}
	for _, i := range c.named {
		e.named = append(e.named, get(i))
	}
	return e
}

// nameList shows the names of columns in a message.
func nameList(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), 50)] {
		if name != "" {
			quoted = append(quoted, quote(name))
		}
	}
	return strings.Join(quoted, ", ")
}
