package bench

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nodecurator/nodecurator/labels"
)

const (
	namePrefix   = "node-"
	usualLabels  = 10
	selectorSize = 100 // the selector matches one node in this many
)

// errWrong marks an answer that contradicts what the server had acknowledged.
var errWrong = errors.New("wrong result")

func wrongf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errWrong, fmt.Sprintf(format, args...))
}

// record is what the checks need of a node that a server sent.
type record struct {
	name string
	// value is that of the label that writes change.
	value   string
	version uint64
	labels  int
}

// fleet describes the nodes, and remembers the latest write that the server acknowledged for each.
type fleet struct {
	names []string
	// A wide fleet has as many labels as a node can, each of full length.
	wide   bool
	labels int
	// key is the label that writes change. Its values are numbers, and each is used once.
	key    string
	issued atomic.Uint64
	latest []acknowledged
}

type acknowledged struct {
	sync.Mutex
	value string
	// version is 0 before the first write.
	version uint64
}

func newFleet(size int, wide bool) *fleet {
	f := &fleet{names: make([]string, size), latest: make([]acknowledged, size), wide: wide, labels: usualLabels}
	if wide {
		f.labels = labels.MaxPerNode
	}
	f.key = f.pad("serial")
	for i := range size {
		f.names[i], f.latest[i].value = fmt.Sprintf("%s%06d", namePrefix, i), f.pad("0")
	}
	return f
}

func (f *fleet) pad(text string) string {
	if !f.wide {
		return text
	}
	return strings.Repeat("0", labels.MaxLength-len(text)) + text
}

func (f *fleet) nextValue() string { return f.pad(strconv.FormatUint(f.issued.Add(1), 10)) }

// firstLabels returns what a node is made with. Some values are shared by many nodes, and some by few.
func (f *fleet) firstLabels(node int) map[string]string {
	set := map[string]string{f.key: f.pad("0"), f.pad("group"): f.pad(strconv.Itoa(node % selectorSize))}
	for i := 0; len(set) < f.labels; i++ {
		set[f.pad(fmt.Sprintf("label-%d", i))] = f.pad(fmt.Sprintf("value-%d", node%(2<<(i%8))))
	}
	return set
}

// selector matches the nodes whose number is a multiple of selectorSize.
func (f *fleet) selector() string { return f.pad("group") + "=" + f.pad("0") }

func (f *fleet) last(node int) (value string, version uint64) {
	a := &f.latest[node]
	a.Lock()
	defer a.Unlock()
	return a.value, a.version
}

// acknowledge checks and notes the answer to a write of value, which began when the node had the version before.
func (f *fleet) acknowledge(node int, value string, before uint64, got record) error {
	a := &f.latest[node]
	a.Lock()
	defer a.Unlock()
	switch {
	case got.name != f.names[node] || got.value != value || got.labels != f.labels:
		return wrongf("a write of %s to %s was answered with %+v", value, f.names[node], got)
	case got.version <= before || got.version == a.version:
		return wrongf("a write to %s got the version %d, which is not new", got.name, got.version)
	case got.version > a.version:
		a.value, a.version = value, got.version
	}
	return nil
}

// number returns a node's place in the fleet.
func (f *fleet) number(name string) (int, error) {
	node, err := strconv.Atoi(strings.TrimPrefix(name, namePrefix))
	if err != nil || node < 0 || node >= len(f.names) {
		return 0, wrongf("%q is not of the fleet", name)
	}
	return node, nil
}

// check compares a record with the latest write to that node. None may be under way.
func (f *fleet) check(node int, got record) error {
	value, version := f.last(node)
	if got.name != f.names[node] || got.value != value || got.labels != f.labels || version != 0 && got.version != version {
		return wrongf("got %+v, but %s has the value %s, the version %d and %d labels", got, f.names[node], value, version, f.labels)
	}
	return nil
}

// census checks that a listing has every step-th node once, as last written, and no other.
type census struct {
	fleet       *fleet
	step, count int
	seen        []bool
}

func (f *fleet) census(step int) *census {
	return &census{fleet: f, step: step, seen: make([]bool, (len(f.names)+step-1)/step)}
}

func (c *census) see(got record) error {
	node, err := c.fleet.number(got.name)
	switch {
	case err != nil:
		return err
	case node%c.step != 0:
		return wrongf("%s does not match the selector", got.name)
	case c.seen[node/c.step]:
		return wrongf("%s came twice", got.name)
	}
	c.seen[node/c.step] = true
	c.count++
	return c.fleet.check(node, got)
}

func (c *census) complete() error {
	if c.count != len(c.seen) {
		return wrongf("%d nodes came instead of %d", c.count, len(c.seen))
	}
	return nil
}
