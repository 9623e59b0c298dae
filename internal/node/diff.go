package node

import (
	"cmp"
	"encoding/hex"
	"time"

	"github.com/nodecurator/nodecurator/internal/hardware"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Change is one value that changed, as history and an inventory's plan show it.
type Change = storagev1.HistoryPage_Change

// Changes collects them.
type Changes []*Change

// Add notes a change, if the values differ.
func (c *Changes) Add(kind, key, before, after string) {
	if before != after {
		*c = append(*c, &Change{Kind: kind, Key: key, OldValue: before, NewValue: after})
	}
}

// Proto returns the changes as the API shows them.
func (c Changes) Proto() []*curatorv1.Change {
	out := make([]*curatorv1.Change, len(c))
	for i, ch := range c {
		out[i] = &curatorv1.Change{Kind: ch.Kind, Key: ch.Key, OldValue: ch.OldValue, NewValue: ch.NewValue}
	}
	return out
}

var absent = &Node{}

// Diff lists how after differs from before. Nil stands for no record. Status and clusternet are left out: they are
// the node's own, and change with every boot.
func Diff(before, after *Node) Changes {
	before, after = cmp.Or(before, absent), cmp.Or(after, absent)
	var c Changes
	c.Add("state", "", StateName(before.State), StateName(after.State))
	if before != absent && after != absent {
		c.Add("name", "", before.Name, after.Name)
	}
	for _, r := range []Role{ConsensusMember, KubernetesController, KubernetesWorker} {
		if had, has := before.HasRole(r), after.HasRole(r); had != has {
			c.Add("role", RoleName(r), flag(had), flag(has))
		}
	}
	c.addPairs("label", before.Labels, after.Labels)
	c.addPairs("annotation", before.Annotations, after.Annotations)
	c.addPairs("capacity", before.Capacity, after.Capacity)
	DiffPairs(before.Holds, after.Holds, func(b, a *Pair) {
		was, is := holdText(b), holdText(a)
		if was == is && holdPlacer(b) != "" && holdPlacer(a) != "" { // only the user changed
			was += " (" + b.PlacedBy + ")"
			is += " (" + a.PlacedBy + ")"
		}
		c.Add("hold", cmp.Or(b, a).Key, was, is)
	})

	bi, ai := before.Instance, after.Instance
	c.Add("instance", "source", bi.GetSource(), ai.GetSource())
	c.Add("instance", "external_id", bi.GetExternalId(), ai.GetExternalId())
	c.Add("instance", "instance_type", bi.GetInstanceType(), ai.GetInstanceType())
	c.Add("instance", "address", bi.GetAddress(), ai.GetAddress())
	c.Add("instance", "listed_name", bi.GetListedName(), ai.GetListedName())
	c.Add("instance", "missing", flag(bi.GetMissing()), flag(ai.GetMissing()))

	if before.Fingerprint() != after.Fingerprint() {
		c.Add("key", "", ShortKey(before.Key), ShortKey(after.Key))
	}
	c.Add("key", "rotation_requested", flag(before.KeyRotationRequested), flag(after.KeyRotationRequested))
	c.Add("clone", "", flag(before.Cloned), flag(after.Cloned))
	if before.Hardware != nil && after.Hardware != nil {
		c.Add("hardware", "", hardware.Describe(before.Hardware), hardware.Describe(after.Hardware))
	}
	c.Add("hardware", "other", otherHardwareText(before), otherHardwareText(after))
	c.Add("cleanup", "", cleanupText(before), cleanupText(after))
	c.Add("cleanup", "erased", flag(before.Decommission.GetErased()), flag(after.Decommission.GetErased()))
	c.addAttestations(before, after)
	c.addMaintenance(before, after)
	return c
}

func (c *Changes) addMaintenance(before, after *Node) {
	b, a := before.Maintenance, after.Maintenance
	if b == nil && a == nil {
		return
	}
	c.Add("maintenance", "", PhaseName(b.GetPhase()), PhaseName(a.GetPhase()))
	c.Add("maintenance", "reboot", rebootText(before), rebootText(after))
	if a != nil {
		c.Add("maintenance", "reason", b.GetReason(), a.GetReason())
		c.Add("maintenance", "for", durationText(b.GetDuration()), durationText(a.GetDuration()))
		c.Add("maintenance", "overdue", flag(b.GetOverdue()), flag(a.GetOverdue()))
		for _, d := range a.Drains {
			c.Add("maintenance", "drained."+d.Hold, flag(before.Drain(d.Hold).GetDone()), flag(d.Done))
		}
	}
}

func rebootText(n *Node) string {
	switch {
	case n.RebootBegun():
		return "begun"
	case n.Rebooting():
		return "requested"
	case n.RebootTime != 0:
		return "done"
	}
	return ""
}

func durationText(d int64) string {
	if d == 0 {
		return ""
	}
	return time.Duration(d).String()
}

func (c *Changes) addPairs(kind string, before, after []*Pair) {
	DiffPairs(before, after, func(b, a *Pair) {
		was, is := b.GetValue(), a.GetValue()
		if was == is { // only the owner changed
			was += " (" + wordOf(b.Source.String(), "SOURCE_") + ")"
			is += " (" + wordOf(a.Source.String(), "SOURCE_") + ")"
		}
		c.Add(kind, cmp.Or(b, a).Key, was, is)
	})
}

// ShortKey returns enough of a fingerprint to tell keys apart.
func ShortKey(key []byte) string { return hex.EncodeToString(key[:min(len(key), 6)]) }

func flag(set bool) string {
	if set {
		return "true"
	}
	return ""
}

func holdText(h *Pair) string {
	if h == nil {
		return ""
	}
	return cmp.Or(h.Value, "held")
}

func otherHardwareText(n *Node) string {
	if n.OtherHardware == nil {
		return ""
	}
	return hardware.Describe(n.OtherHardware)
}

func cleanupText(n *Node) string {
	if c := n.Decommission.GetCleanup(); c != storagev1.Cleanup_CLEANUP_UNSPECIFIED {
		return wordOf(c.String(), "CLEANUP_")
	}
	return ""
}
