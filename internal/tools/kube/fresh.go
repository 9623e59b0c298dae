package kube

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodecurator/nodecurator/curator/client"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// refresh reads what s is about as it is now, and matches it again. The record is read first, so that its version
// vouches for all that is learnt of the Node.
func (c *Controller) refresh(ctx context.Context, s Subject) (Subject, error) {
	fresh, name := newIndex(), s.name()
	load := func(idOrName string) error {
		if idOrName == "" || fresh.records[idOrName] != nil || fresh.byID[idOrName] != nil {
			return nil
		}
		rec, err := c.readRecord(ctx, idOrName)
		if rec != nil {
			fresh.setRecords(nil, []*curatorv1.Node{rec})
		}
		return err
	}
	for _, name := range slices.Compact([]string{s.Record.GetName(), name}) {
		if err := load(name); err != nil {
			return Subject{}, err
		}
	}
	kn, err := c.readNode(ctx, name)
	if err != nil {
		return Subject{}, err
	}
	if kn == nil {
		return fresh.ofRecord(name), nil
	}
	if err := load(stampedID(kn)); err != nil {
		return Subject{}, err
	}
	fresh.setNode(name, kn)
	if s.Node == nil {
		return fresh.ofRecord(name), nil
	}
	return fresh.ofNode(name), nil
}

func (c *Controller) readNode(ctx context.Context, name string) (*corev1.Node, error) {
	kn, err := c.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the Node: %w", err)
	}
	return kn, nil
}

func (c *Controller) readRecord(ctx context.Context, idOrName string) (*curatorv1.Node, error) {
	resp, err := c.Curator.Management().GetNode(ctx, &curatorv1.GetNodeRequest{Id: idOrName})
	if err != nil && client.Reason(err) != curatorv1.ErrorReason_ERROR_REASON_NOT_FOUND {
		return nil, fmt.Errorf("read the record: %w", err)
	}
	return resp.GetNode(), nil
}

// checkNoNode returns errOutdated if Kubernetes now has a Node, of any name, that may be that of rec.
func (c *Controller) checkNoNode(ctx context.Context, rec *curatorv1.Node) error {
	if !canHaveNode(rec) {
		return nil
	}
	nodes, err := c.listNodes(ctx)
	if err != nil {
		return err
	}
	fresh, clues := newIndex(), recordClues(rec)
	for _, kn := range nodes {
		related := namesRecord(kn, rec) || slices.ContainsFunc(nodeClues(kn), func(c clue) bool { return slices.Contains(clues, c) })
		if !related {
			continue
		}
		fresh.setNode(kn.Name, kn)
		// It may well be another record's.
		named, _ := c.records.Get(kn.Name)
		stamper, _ := c.records.Get(stampedID(kn))
		others := []*curatorv1.Node{named, stamper, c.index.ofNode(kn.Name).Record}
		fresh.setRecords(nil, slices.DeleteFunc(others, func(other *curatorv1.Node) bool { return other == nil }))
	}
	fresh.setRecords(nil, []*curatorv1.Node{rec})
	if s := fresh.ofRecord(rec.GetName()); s.Node != nil || s.Doubt != "" {
		return errOutdated
	}
	return nil
}

// A nodeList is the last list of all Nodes. Kubernetes cannot select Nodes by boot id or UUID.
type nodeList struct {
	mu      sync.Mutex
	started time.Time
	nodes   []*corev1.Node
}

// listNodes returns all Nodes as of some time after the call. Workers that ask together share one request.
func (c *Controller) listNodes(ctx context.Context) ([]*corev1.Node, error) {
	asked, last := time.Now(), &c.lastList
	last.mu.Lock()
	defer last.mu.Unlock()
	if last.started.After(asked) {
		return last.nodes, nil
	}
	started := time.Now()
	var nodes []*corev1.Node
	for page := (metav1.ListOptions{Limit: 500}); ; {
		list, err := c.Kube.CoreV1().Nodes().List(ctx, page)
		if err != nil {
			return nil, fmt.Errorf("list the Nodes: %w", err)
		}
		for _, kn := range list.Items {
			trim(&kn)
			nodes = append(nodes, &kn)
		}
		if list.Continue == "" {
			break
		}
		page.Continue = list.Continue
	}
	last.started, last.nodes = started, nodes
	return nodes, nil
}
