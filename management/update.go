package management

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/node"
	"github.com/nodecurator/nodecurator/internal/server/admission"
	"github.com/nodecurator/nodecurator/internal/server/store"
	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

func (s *service) UpdateNode(ctx context.Context, req *curatorv1.UpdateNodeRequest) (*curatorv1.UpdateNodeResponse, error) {
	labelMask, capacityMask, err := parseMask(req.GetUpdateMask().GetPaths())
	if err != nil {
		return nil, err
	}
	var given []*curatorv1.Label
	for _, p := range req.GetNode().GetLabels().GetPairs() {
		if labelMask.covers(p.GetKey()) {
			given = append(given, &curatorv1.Label{Key: p.GetKey(), Value: p.GetValue()})
		}
	}
	newLabels, err := node.ParseLabels(given)
	if err != nil {
		return nil, err
	}
	newCapacity, err := node.ParseCapacity(slices.DeleteFunc(slices.Clone(req.GetNode().GetCapacity()), func(c *curatorv1.Capacity) bool {
		return !capacityMask.covers(c.GetName())
	}))
	if err != nil {
		return nil, err
	}
	labelPatch, capacityPatch := labelMask.patch(newLabels), capacityMask.patch(newCapacity)
	n, err := s.update(ctx, nodeTarget{req}, admission.Update, func(_ *store.Tx, n *node.Node) error {
		if _, err := n.Relabel(labelPatch); err != nil {
			return err
		}
		return n.Resize(capacityPatch)
	})
	return &curatorv1.UpdateNodeResponse{Node: n}, err
}

type nodeTarget struct{ *curatorv1.UpdateNodeRequest }

func (t nodeTarget) GetId() string              { return cmp.Or(t.GetNode().GetId(), t.GetNode().GetName()) }
func (t nodeTarget) GetExpectedVersion() uint64 { return t.GetNode().GetVersion() }

// listMask is what a field mask says of the labels, or of the capacity.
type listMask struct {
	whole bool
	keys  map[string]bool
}

func parseMask(paths []string) (labelMask, capacityMask *listMask, err error) {
	if len(paths) == 0 {
		return nil, nil, fault.Field("update_mask", `the mask is empty; name "labels", "capacity", "labels.KEY" or "capacity.NAME"`)
	}
	masks := map[string]*listMask{"labels": {keys: map[string]bool{}}, "capacity": {keys: map[string]bool{}}}
	for _, path := range paths {
		field, key, one := strings.Cut(path, ".")
		mask := masks[field]
		switch {
		case mask == nil && (&curatorv1.Node{}).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(field)) == nil:
			return nil, nil, fault.Field("update_mask", "a node has no field %.70q; UpdateNode changes labels and capacity", field)
		case mask == nil:
			return nil, nil, &fault.Error{Reason: fault.Denied, Field: field, Message: "UpdateNode cannot change " + field +
				", only labels and capacity; nothing was changed"}
		case !one:
			mask.whole = true
		default:
			if err := labels.ValidateKey(key); err != nil {
				return nil, nil, fault.Field("update_mask", "%s: %v", field, err)
			}
			mask.keys[key] = true
		}
	}
	return masks["labels"], masks["capacity"], nil
}

func (m *listMask) covers(key string) bool { return m.whole || m.keys[key] }

// patch sets what is given, and deletes the rest of what the mask covers.
func (m *listMask) patch(given []labels.Label) labels.Patch {
	patch := labels.Patch{Upsert: given, Replace: m.whole}
	for key := range m.keys {
		if !slices.ContainsFunc(given, func(l labels.Label) bool { return l.Key == key }) {
			patch.Delete = append(patch.Delete, key)
		}
	}
	return patch
}
