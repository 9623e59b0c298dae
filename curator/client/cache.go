package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// CacheOptions say what a [Cache] follows. The zero value follows every node.
type CacheOptions struct {
	// Node is the id or the name of the one node to follow. It need not exist yet.
	Node string
	// Selector is a label selector. It cannot be combined with Node.
	Selector string
	// CarryHeartbeats lets the client's calls of Heartbeat travel on the cache's stream while that is open, which costs
	// the member much less. Their replies then wait while OnUpdate runs.
	CarryHeartbeats bool
	// OnUpdate is called after the cache has changed, and after each completed sync even if it has not. The cache
	// stands still until it returns.
	OnUpdate func(Update)
	// OnDisconnect is called when the stream is lost and the cache is about to try again. Both functions run on
	// the goroutine of [Cache.Run].
	OnDisconnect func(error)
}

// Update is one change to a [Cache]. Apply Removed first: a name can pass to a new node in one update. A node
// keeps its id when it is renamed.
type Update struct {
	// Changed has the nodes that are new or different.
	Changed []*curatorv1.Node
	Removed []Removal
	// Synced says that this update completes the first sync, or the one after a lost stream.
	Synced bool
}

// Removal is a node that has left a [Cache].
type Removal struct {
	// Node is as last seen.
	Node *curatorv1.Node
	// LeftSelector says that the node was not deleted, but no longer matches. It is also set if a cache with a
	// selector had to start over, and so cannot tell: false always means that the node is gone.
	LeftSelector bool
}

// Cache is a copy of some or all nodes, without their health, that follows the cluster through outages. It is safe
// for concurrent use. The nodes that it hands out are shared, and must not be modified.
type Cache struct {
	client *Client
	opts   CacheOptions

	// These belong to Run.
	cursor []byte
	// staged collects the whole state while that arrives, so that half of it never looks like all. Otherwise nil.
	staged map[string]*curatorv1.Node

	// Only Run writes what mu guards, so it can read without.
	mu      sync.RWMutex
	byID    map[string]*curatorv1.Node
	byName  map[string]*curatorv1.Node
	running bool
	synced  bool
	err     error         // why Run returned
	wake    chan struct{} // closed and replaced when synced or err is set
}

// NewCache returns an empty cache, which [Cache.Run] fills.
func NewCache(c *Client, opts CacheOptions) *Cache {
	return &Cache{
		client: c, opts: opts, wake: make(chan struct{}),
		byID: map[string]*curatorv1.Node{}, byName: map[string]*curatorv1.Node{},
	}
}

// Run keeps the cache current. It returns ctx.Err() when ctx ends, or an error that no retry can cure, such as a
// bad selector, lost access or a closed client. Running it again afterwards resumes where it stopped.
func (c *Cache) Run(ctx context.Context) (err error) {
	c.mu.Lock()
	if c.running {
		c.mu.Unlock()
		return errors.New("the cache is running already")
	}
	c.running, c.err = true, nil
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.running, c.synced, c.err = false, false, err
		c.wakeWaiters()
	}()
	if c.opts.Node != "" && c.opts.Selector != "" {
		return errors.New("a cache follows either one node or a selector, not both")
	}
	return c.client.follow(ctx, c.disconnect, func() error {
		if c.opts.CarryHeartbeats {
			if err := c.client.watchAndHeartbeat(ctx, c.resume(), c.apply); status.Code(err) != codes.Unimplemented {
				return err
			}
		}
		return receive(ctx, c.client.Curator().Watch, c.resume(), c.apply)
	})
}

// resume prepares for a new stream, and returns its request.
func (c *Cache) resume() *curatorv1.WatchRequest {
	req := &curatorv1.WatchRequest{}
	if c.opts.Node != "" {
		// One node costs no more to send again than to resume.
		req.Kind = &curatorv1.WatchRequest_NodeInCluster_{NodeInCluster: &curatorv1.WatchRequest_NodeInCluster{NodeId: c.opts.Node}}
	} else {
		req.Kind = &curatorv1.WatchRequest_NodesInCluster_{NodesInCluster: &curatorv1.WatchRequest_NodesInCluster{Selector: c.opts.Selector}}
		req.Cursor = c.cursor
	}
	if len(req.GetCursor()) == 0 {
		c.startOver()
	}
	return req
}

func (c *Cache) startOver() { c.cursor, c.staged = nil, map[string]*curatorv1.Node{} }

func (c *Cache) disconnect(err error) {
	c.mu.Lock()
	c.synced = false
	c.mu.Unlock()
	if c.opts.OnDisconnect != nil {
		c.opts.OnDisconnect(err)
	}
}

func (c *Cache) apply(event *curatorv1.WatchEvent) {
	if event.GetStartOver() {
		c.startOver()
	}
	var update Update
	complete := event.GetProgress() == curatorv1.WatchEvent_PROGRESS_LAST_BACKLOGGED
	if c.staged == nil {
		update = c.changesIn(event)
	} else {
		for _, tombstone := range event.GetNodeTombstones() {
			delete(c.staged, tombstone.GetNodeId())
		}
		for _, n := range event.GetNodes() {
			c.staged[n.GetId()] = n
		}
		if !complete {
			return
		}
		update, c.staged = c.changesToStaged(), nil
	}
	if cursor := event.GetCursor(); len(cursor) > 0 {
		c.cursor = cursor
	}
	update.Synced = complete
	if complete || len(update.Changed)+len(update.Removed) > 0 {
		c.commit(update)
	}
}

// changesIn leaves out what a resumed stream repeats.
func (c *Cache) changesIn(event *curatorv1.WatchEvent) Update {
	var update Update
	removed := map[string]bool{}
	for _, tombstone := range event.GetNodeTombstones() {
		if id := tombstone.GetNodeId(); c.byID[id] != nil && !removed[id] {
			removed[id] = true
			update.Removed = append(update.Removed, Removal{c.byID[id], tombstone.GetLeftSelector()})
		}
	}
	update.Changed = slices.DeleteFunc(event.GetNodes(), func(n *curatorv1.Node) bool {
		old := c.byID[n.GetId()]
		return old != nil && n.GetVersion() <= old.GetVersion() && !removed[n.GetId()]
	})
	return update
}

// changesToStaged trusts the whole state over versions, since it may come from a restored cluster.
func (c *Cache) changesToStaged() Update {
	var update Update
	for id, old := range c.byID {
		if c.staged[id] == nil {
			update.Removed = append(update.Removed, Removal{old, c.opts.Selector != ""})
		}
	}
	for id, n := range c.staged {
		if !proto.Equal(c.byID[id], n) {
			update.Changed = append(update.Changed, n)
		}
	}
	slices.SortFunc(update.Removed, func(a, b Removal) int { return compareNames(a.Node, b.Node) })
	slices.SortFunc(update.Changed, compareNames)
	return update
}

func (c *Cache) commit(update Update) {
	c.mu.Lock()
	for _, removal := range update.Removed {
		delete(c.byID, removal.Node.GetId())
		c.dropName(removal.Node)
	}
	for _, n := range update.Changed {
		if old := c.byID[n.GetId()]; old.GetName() != n.GetName() {
			c.dropName(old)
		}
		c.byID[n.GetId()], c.byName[n.GetName()] = n, n
	}
	if update.Synced {
		c.synced = true
		c.wakeWaiters()
	}
	c.mu.Unlock()
	if c.opts.OnUpdate != nil {
		c.opts.OnUpdate(update)
	}
}

func (c *Cache) wakeWaiters() {
	close(c.wake)
	c.wake = make(chan struct{})
}

// WaitSynced waits until [Cache.Synced] is true. It fails if ctx ends first, or with the error of [Cache.Run].
func (c *Cache) WaitSynced(ctx context.Context) error {
	for {
		c.mu.RLock()
		synced, err, wake := c.synced, c.err, c.wake
		c.mu.RUnlock()
		switch {
		case synced:
			return nil
		case contextError(ctx) != nil:
			return (&call{client: c.client, ctx: ctx}).giveUp()
		case err != nil:
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// Synced reports whether the cache is following the cluster. While it is not, it keeps what it last knew, so do
// not take a node's absence as proof of anything.
func (c *Cache) Synced() bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.synced
}

// dropName needs mu.
func (c *Cache) dropName(n *curatorv1.Node) {
	if c.byName[n.GetName()] == n { // else the name has passed on already
		delete(c.byName, n.GetName())
	}
}

// Get returns the node with this id or name.
func (c *Cache) Get(idOrName string) (*curatorv1.Node, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	n := cmp.Or(c.byID[idOrName], c.byName[idOrName])
	return n, n != nil
}

// List returns all the nodes, sorted by name.
func (c *Cache) List() []*curatorv1.Node {
	c.mu.RLock()
	nodes := slices.AppendSeq(make([]*curatorv1.Node, 0, len(c.byID)), maps.Values(c.byID))
	c.mu.RUnlock()
	slices.SortFunc(nodes, compareNames)
	return nodes
}

func compareNames(a, b *curatorv1.Node) int { return cmp.Compare(a.GetName(), b.GetName()) }
