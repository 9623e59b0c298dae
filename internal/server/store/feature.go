package store

import (
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/node"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
)

// FeatureLevel returns the level that the cluster uses.
func (c *Cluster) FeatureLevel() node.FeatureLevel { return node.FeatureLevel(c.Format) }

// FeatureLevel returns the level that the cluster uses.
func (tx *Tx) FeatureLevel() node.FeatureLevel { return tx.Cluster().FeatureLevel() }

// UseFeature raises the cluster's feature level to at least level, in the same transaction as the rest of the change,
// if every member supports it. An older curatord refuses the data from then on.
func (tx *Tx) UseFeature(level node.FeatureLevel) error {
	if level <= tx.latestCluster().FeatureLevel() {
		return nil
	}
	if err := tx.request.CheckFeature(level, tx.Members()); err != nil {
		return err
	}
	return tx.updateCluster(func(record *storagev1.Cluster) { record.Format = uint32(level) })
}

// Members returns the current members, by name.
func (tx *Tx) Members() (members []*node.Node) {
	for _, e := range tx.mirror.nodes.members {
		if _, changed := tx.batch.nodes[e.Id]; !changed {
			members = append(members, e.Node)
		}
	}
	for _, e := range tx.batch.nodes {
		if e != nil && e.IsMember() {
			members = append(members, e.Node)
		}
	}
	slices.SortFunc(members, func(a, b *node.Node) int { return strings.Compare(a.Name, b.Name) })
	return members
}
