package kube

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var errNotSynced = errors.New("curator is unreachable or not yet synced")

// watchBoth makes the two caches, which feed the index and queue each name that a change affects.
func (c *Controller) watchBoth() error {
	c.index = newIndex()
	c.records = client.NewCache(c.Curator, client.CacheOptions{
		OnUpdate: func(update client.Update) {
			var removed []*curatorv1.Node
			for _, removal := range update.Removed {
				removed = append(removed, removal.Node)
			}
			affected := c.index.setRecords(removed, update.Changed)
			if update.Synced {
				c.recordsIndexed.Store(true)
				c.Logger.Info("synced with curator")
				affected = append(affected, c.names()...) // all that came up meanwhile was dropped
			}
			c.enqueue(affected...)
		},
		OnDisconnect: func(err error) {
			c.recordsIndexed.Store(false)
			c.Logger.Warn("lost curator; nothing is written until it is back", "error", err)
		},
	})

	c.nodes = coreinformers.NewNodeInformer(c.Kube, 0, nil)
	err := c.nodes.SetTransform(func(object any) (any, error) {
		if kn, ok := object.(*corev1.Node); ok {
			trim(kn)
		}
		return object, nil
	})
	if err != nil {
		return err
	}
	stored := func(object any) {
		kn := object.(*corev1.Node)
		c.enqueue(c.index.setNode(kn.Name, kn)...)
	}
	handler, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: stored, UpdateFunc: func(_, object any) { stored(object) },
		DeleteFunc: func(object any) {
			if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
				c.enqueue(c.index.setNode(name, nil)...)
			}
		},
	})
	if err != nil {
		return err
	}
	c.nodesIndexed = handler.HasSynced
	return nil
}

// trim drops the bulk of a Node. Only a drain or a deletion needs more of the status, and it reads the Node afresh.
func trim(kn *corev1.Node) {
	info := corev1.NodeSystemInfo{BootID: kn.Status.NodeInfo.BootID, SystemUUID: kn.Status.NodeInfo.SystemUUID}
	kn.ManagedFields, kn.Status = nil, corev1.NodeStatus{NodeInfo: info}
}

// recordsCurrent reports whether the index follows curator.
func (c *Controller) recordsCurrent() bool { return c.records.Synced() && c.recordsIndexed.Load() }

// names returns the name of every Node and every record, sorted.
func (c *Controller) names() []string {
	nodes, records := c.index.names()
	names := slices.Concat(nodes, records)
	slices.Sort(names)
	return slices.Compact(names)
}

// census maps the name of each Node to whether the caches say to prune it.
func (c *Controller) census() map[string]bool {
	names, _ := c.index.names()
	nodes := make(map[string]bool, len(names))
	for _, name := range names {
		s := c.index.ofNode(name)
		nodes[name] = gone(s.Record) && c.policy.Decide(s).Action == Prune
	}
	return nodes
}

// countMissingNodes counts the records that should have a Node and have none.
func (c *Controller) countMissingNodes() (n int) {
	_, names := c.index.names()
	for _, name := range names {
		if s := c.index.ofRecord(name); s.Node == nil && s.Doubt == "" && expectsNode(s.Record) {
			n++
		}
	}
	return n
}
