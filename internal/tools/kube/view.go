package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var errNotSynced = errors.New("curator is unreachable or not yet synced")

// watchBoth makes the two caches, which queue each name that changes.
func (c *Controller) watchBoth() error {
	c.records = client.NewCache(c.Curator, client.CacheOptions{
		OnUpdate: func(update client.Update) {
			if update.Synced {
				c.Logger.Info("synced with curator")
				c.enqueue(c.names()...) // all that came up meanwhile was dropped
				return
			}
			for _, rec := range update.Changed {
				c.enqueue(rec.GetName())
			}
			for _, removal := range update.Removed {
				c.enqueue(removal.Node.GetName())
			}
		},
		OnDisconnect: func(err error) {
			c.Logger.Warn("lost curator; nothing is written until it is back", "error", err)
		},
	})

	c.nodes = coreinformers.NewNodeInformer(c.Kube, 0, nil)
	if err := c.nodes.SetTransform(trim); err != nil {
		return err
	}
	changed := func(object any) {
		if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
			c.enqueue(name)
		}
	}
	_, err := c.nodes.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) }, DeleteFunc: changed,
	})
	return err
}

// trim drops the bulk of a Node. Only a drain needs the status, and it reads the Node afresh.
func trim(object any) (any, error) {
	if kn, ok := object.(*corev1.Node); ok {
		kn.ManagedFields, kn.Status = nil, corev1.NodeStatus{}
	}
	return object, nil
}

// names returns the name of every Node and every record, sorted.
func (c *Controller) names() []string {
	names := c.nodes.GetStore().ListKeys()
	for _, rec := range c.records.List() {
		names = append(names, rec.GetName())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// cached returns the Node and the record called name as the caches have them, or nil.
func (c *Controller) cached(name string) (*corev1.Node, *curatorv1.Node, error) {
	if !c.records.Synced() {
		return nil, nil, errNotSynced
	}
	object, _, err := c.nodes.GetStore().GetByKey(name)
	kn, _ := object.(*corev1.Node)
	rec, _ := c.records.Get(name)
	return kn, rec, err
}

// read returns the Node and the record called name as they are now, or nil. The record is read first, so that its
// version vouches for all that is learnt of the Node.
func (c *Controller) read(ctx context.Context, name string) (*corev1.Node, *curatorv1.Node, error) {
	rec, err := c.readRecord(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	kn, err := c.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, rec, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("read the Node: %w", err)
	}
	return kn, rec, nil
}

func (c *Controller) readRecord(ctx context.Context, name string) (*curatorv1.Node, error) {
	resp, err := c.Curator.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: name})
	if err != nil && client.Reason(err) != curatorv1.ErrorReason_ERROR_REASON_NOT_FOUND {
		return nil, fmt.Errorf("read the record: %w", err)
	}
	return resp.GetNode(), nil
}

// census maps the name of each Node to whether the caches say to prune it.
func (c *Controller) census() map[string]bool {
	objects := c.nodes.GetStore().List()
	nodes := make(map[string]bool, len(objects))
	for _, object := range objects {
		kn := object.(*corev1.Node)
		rec, _ := c.records.Get(kn.Name)
		nodes[kn.Name] = gone(rec) && c.policy.Decide(kn, rec).Action == Prune
	}
	return nodes
}
