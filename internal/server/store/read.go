package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/identity"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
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

// Holder returns the node or the user whose key that is. At most one of them is not nil.
func (m *Mirror) Holder(key identity.Fingerprint) (*Entry, *storagev1.User) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.nodes.byKey[key].entry(), m.userKeys[key]
}

// Select returns the nodes that match, in no order, and the revision at which they do.
func (m *Mirror) Select(selector labels.Selector) ([]*Entry, int64) {
	m.mu.RLock()
	candidates, revision := m.nodes.candidates(selector), m.revision
	m.mu.RUnlock()
	if selector.Empty() {
		return candidates, revision
	}
	return slices.DeleteFunc(candidates, func(e *Entry) bool { return !e.Matches(selector) }), revision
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

// Ticket returns the ticket with that id, or nil.
func (m *Mirror) Ticket(id string) *storagev1.Ticket {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.tickets[id]
}

// Tickets returns all tickets, oldest first.
func (m *Mirror) Tickets() []*storagev1.Ticket {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.SortedFunc(maps.Values(m.tickets), func(a, b *storagev1.Ticket) int { return cmp.Compare(a.CreateTime, b.CreateTime) })
}

// Users returns all users, by name.
func (m *Mirror) Users() []*storagev1.User {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.SortedFunc(maps.Values(m.users), func(a, b *storagev1.User) int { return strings.Compare(a.Name, b.Name) })
}

// Beyond suggestFleet nodes a suggestion would cost too much for an error that programs meet all the time.
const (
	suggestFleet    = 2000
	suggestDistance = 2
)

// NoSuchNode returns the error for a node that does not exist, with a close name if there is one.
func (m *Mirror) NoSuchNode(ref string) error {
	var names []string
	m.mu.RLock()
	if len(m.nodes.byName) <= suggestFleet && !node.IsID(ref) {
		names = slices.Collect(maps.Keys(m.nodes.byName))
	}
	m.mu.RUnlock()

	closest, least := "", min(suggestDistance, len(ref)/2)+1
	for _, name := range names {
		if max(len(name)-len(ref), len(ref)-len(name)) > suggestDistance {
			continue
		}
		if d := levenshtein.ComputeDistance(strings.ToLower(ref), name); d < least || d == least && name < closest {
			closest, least = name, d
		}
	}
	if closest == "" {
		return noSuchNode(ref)
	}
	return fault.New(fault.NotFound, "there is no node %q; did you mean %s?", ref, closest)
}

func noSuchNode(ref string) error {
	return fault.New(fault.NotFound, "there is no node %q; see curatorctl node list", ref)
}
