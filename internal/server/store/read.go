package store

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
)

// Revision returns the etcd revision that the mirror has reached.
func (m *Mirror) Revision() int64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.revision
}

// Cluster returns the cluster's record, or nil before the first load.
func (m *Mirror) Cluster() *Cluster {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.cluster
}

// Node returns the node with that id or name, or nil.
func (m *Mirror) Node(ref string) *Entry {
	e, _ := m.NodeAt(ref)
	return e
}

// NodeAt is [Mirror.Node] with the revision at which the answer holds.
func (m *Mirror) NodeAt(ref string) (*Entry, int64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.nodes.find(ref), m.revision
}

// Select returns the nodes that match, in no order, and the revision at which they do.
func (m *Mirror) Select(selector labels.Selector) ([]*Entry, int64) {
	m.mu.RLock()
	candidates, revision := m.nodes.candidates(selector), m.revision
	m.mu.RUnlock()
	if selector.Empty() {
		return candidates(), revision
	}
	return slices.DeleteFunc(candidates(), func(e *Entry) bool { return !e.Matches(selector) }), revision
}

// SortByName puts nodes in the order in which replies list them.
func SortByName(nodes []*Entry) {
	slices.SortFunc(nodes, func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
}

// Members returns the current members, by name.
func (m *Mirror) Members() []*Entry {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.nodes.members
}

// Endpoints returns the sorted addresses of the members.
func (m *Mirror) Endpoints() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.nodes.endpoints
}

// Count returns how many nodes are in each state.
func (m *Mirror) Count() map[node.State]int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.nodes.inState)
}

// Names returns the names of all nodes, in no order, or nil if there are more than limit.
func (m *Mirror) Names(limit int) []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if len(m.nodes.byName) > limit {
		return nil
	}
	return slices.Collect(maps.Keys(m.nodes.byName))
}

func (m *Mirror) record(id recordID) proto.Message {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.records[id.table][id.name]
}

func (m *Mirror) allRecords(t table) map[string]proto.Message {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.records[t])
}
