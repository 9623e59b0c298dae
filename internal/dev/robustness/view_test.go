package robustness

import (
	"cmp"
	"fmt"
	"maps"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/nodecurator/nodecurator/internal/nodeview"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// scope is what a watcher asks for. The zero value is the whole fleet.
type scope struct{ name, group string }

func (s scope) has(n *curatorv1.Node) bool {
	return (s.name == "" || n.GetName() == s.name) && (s.group == "" || nodeview.Labels(n)[groupKey] == s.group)
}

func (s scope) selector() string {
	if s.group == "" {
		return ""
	}
	return groupKey + "=" + s.group
}

// view is the fleet as one watcher has it, over all its streams. Its maps are by id.
type view struct {
	scope scope

	mu    sync.Mutex
	nodes map[string]*curatorv1.Node
	// highest outlasts a node's stay in the view.
	highest map[string]uint64
	deleted map[string]bool
	// unconfirmed has, while the whole state arrives, the nodes that have not been sent again yet.
	unconfirmed map[string]*curatorv1.Node
}

func newView(s scope) *view {
	return &view{scope: s, nodes: map[string]*curatorv1.Node{}, highest: map[string]uint64{}, deleted: map[string]bool{}}
}

// apply takes one event as the API says to, and fails if no correct stream could have sent it.
func (v *view) apply(event *curatorv1.WatchEvent) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if event.GetStartOver() {
		v.unconfirmed = maps.Clone(v.nodes)
	}
	for _, tombstone := range event.GetNodeTombstones() {
		id := tombstone.GetNodeId()
		delete(v.nodes, id)
		v.deleted[id] = v.deleted[id] || !tombstone.GetLeftSelector()
	}
	for _, n := range event.GetNodes() {
		id := n.GetId()
		switch {
		case v.deleted[id]:
			return fmt.Errorf("%w: %s came as %v after its deletion", errWentBack, n.GetName(), recordOf(n))
		case n.GetVersion() < v.highest[id]:
			return fmt.Errorf("%w: %s came as %v after version %d", errWentBack, n.GetName(), recordOf(n), v.highest[id])
		case !v.scope.has(n):
			return fmt.Errorf("%w: %s as %v", errNotSelected, n.GetName(), recordOf(n))
		}
		delete(v.unconfirmed, id)
		if err := v.checkNameIsFree(n); err != nil {
			return err
		}
		v.nodes[id], v.highest[id] = n, n.GetVersion()
	}
	if event.GetProgress() == curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED {
		for id := range v.unconfirmed {
			delete(v.nodes, id)
		}
		v.unconfirmed = nil
	}
	return nil
}

func (v *view) checkNameIsFree(n *curatorv1.Node) error {
	if v.nodes[n.GetId()] != nil {
		return nil
	}
	for id, old := range v.nodes {
		if old.GetName() == n.GetName() && v.unconfirmed[id] == nil {
			return fmt.Errorf("%w: %s came as %v with no tombstone for %v", errMissedRemoval, n.GetName(), recordOf(n), recordOf(old))
		}
	}
	return nil
}

// compare says how the view differs from the fleet.
func (v *view) compare(fleet []*curatorv1.Node) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	var behind error
	extra := maps.Clone(v.nodes)
	for _, n := range fleet {
		if v.deleted[n.GetId()] {
			return fmt.Errorf("%w: %s is %v", errFalseRemoval, n.GetName(), recordOf(n))
		}
		if !v.scope.has(n) {
			continue
		}
		delete(extra, n.GetId())
		if got := v.nodes[n.GetId()]; !proto.Equal(got, n) {
			behind = cmp.Or(behind, fmt.Errorf("%w: it has %s as %v, not %v", errDiverged, n.GetName(), recordOf(got), recordOf(n)))
		}
	}
	for _, n := range extra {
		return fmt.Errorf("%w: it still has %s as %v", errMissedRemoval, n.GetName(), recordOf(n))
	}
	return behind
}
