package node

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Proto returns the node as the API shows it, without health.
func (n *Node) Proto() *curatorv1.Node {
	out := &curatorv1.Node{
		Id:                   n.Id,
		Name:                 n.Name,
		Version:              n.Version,
		State:                curatorv1.NodeState(n.State),
		CreateTime:           Timestamp(n.CreateTime),
		Roles:                n.rolesProto(),
		Labels:               n.labelsProto(),
		KeyFingerprint:       n.Key,
		KeyRotationRequested: n.KeyRotationRequested,
		ReplacementPending:   n.ReplacementTicket != "",
		Cloned:               n.Cloned,
		Hardware:             hardwareProto(n.Hardware),
		OtherHardware:        hardwareProto(n.OtherHardware),
		RollbackId:           n.RollbackId,
		RestoredVersion:      n.RestoredVersion,
		Maintenance:          n.maintenanceProto(),
		RebootTime:           Timestamp(n.RebootTime),
		FactsTime:            Timestamp(n.FactsTime),
	}
	for _, c := range n.Capacity {
		out.Capacity = append(out.Capacity, &curatorv1.Capacity{Name: c.Key, Quantity: c.Value, Source: curatorv1.Source(c.Source)})
	}
	for _, a := range n.Annotations {
		out.Annotations = append(out.Annotations, &curatorv1.Annotation{Key: a.Key, Value: a.Value, Source: curatorv1.Source(a.Source)})
	}
	for _, h := range n.Holds {
		out.Holds = append(out.Holds, &curatorv1.Hold{Name: h.Key, Reason: h.Value, Owner: holdOwner(h), PlacedByCluster: placedByCluster(h), PlacedBy: holdPlacer(h)})
	}
	if s := n.Status; s != nil {
		out.Status = &curatorv1.NodeStatus{
			ExternalAddress: s.Address, Timestamp: Timestamp(s.Time), BootId: s.BootId, Version: s.Version,
			DetectedCapacity: PairMap(s.DetectedCapacity), CleanupHook: curatorv1.CleanupHook(s.CleanupHook), RebootHook: s.RebootHook,
		}
	}
	if c := n.Clusternet; c != nil {
		out.Clusternet = &curatorv1.NodeClusterNetworking{WireguardPubkey: c.WireguardKey, WireguardPort: c.WireguardPort}
		for _, p := range c.Prefixes {
			out.Clusternet.Prefixes = append(out.Clusternet.Prefixes, &curatorv1.NodeClusterNetworking_Prefix{Cidr: p})
		}
	}
	if i := n.Instance; i != nil {
		out.Instance = &curatorv1.Instance{
			Source: i.Source, ExternalId: i.ExternalId, InstanceType: i.InstanceType, Address: i.Address, Missing: i.Missing, ListedName: i.ListedName,
		}
	}
	if d := n.Decommission; d != nil {
		out.Decommission = &curatorv1.Decommission{
			RequestTime: Timestamp(d.RequestTime), RequestedBy: d.RequestedBy, Forced: d.Forced,
			Cleanup: curatorv1.Cleanup(d.Cleanup), LastError: d.LastError, ReleasedHoldsComplete: n.listsAllReleasedHolds(),
			Begun: n.cleanupBegun(), RequestVersion: d.RequestVersion, Outcome: n.Outcome(),
		}
		if p := d.EraseProgress; n.Erasing() {
			out.Decommission.EraseProgress = &curatorv1.EraseProgress{Percent: p.Percent, Disks: p.Disks, DisksDone: p.DisksDone}
		}
		for _, a := range d.Attestations {
			attestation := &curatorv1.Attestation{Time: Timestamp(a.Time), AttestedBy: a.AttestedBy, Note: a.Note, Disks: disksProto(a.Disks)}
			out.Decommission.Attestations = append(out.Decommission.Attestations, attestation)
		}
		for _, r := range d.ReleasedHolds {
			if n.hold(r.Name) == nil { // or an older leader has placed it again
				released := &curatorv1.ReleasedHold{Name: r.Name, Owner: r.Owner, ReleasedBy: r.ReleasedBy, ByOwner: r.ByOwner}
				out.Decommission.ReleasedHolds = append(out.Decommission.ReleasedHolds, released)
			}
		}
	}
	return out
}

func (n *Node) labelsProto() *curatorv1.NodeLabels {
	// Two allocations instead of one for each label: this runs for every write.
	backing := make([]curatorv1.NodeLabels_Pair, len(n.Labels))
	pairs := make([]*curatorv1.NodeLabels_Pair, len(n.Labels))
	for i, l := range n.Labels {
		p := &backing[i]
		p.Key, p.Value, p.Source = l.Key, l.Value, curatorv1.Source(l.Source)
		pairs[i] = p
	}
	return &curatorv1.NodeLabels{Pairs: pairs}
}

func (n *Node) rolesProto() *curatorv1.NodeRoles {
	roles := &curatorv1.NodeRoles{}
	if n.HasRole(KubernetesWorker) {
		roles.KubernetesWorker = &curatorv1.NodeRoles_KubernetesWorker{}
	}
	if n.HasRole(ConsensusMember) {
		roles.ConsensusMember = &curatorv1.NodeRoles_ConsensusMember{}
	}
	if n.HasRole(KubernetesController) {
		roles.KubernetesController = &curatorv1.NodeRoles_KubernetesController{}
	}
	return roles
}

// Timestamp converts a stored time, in which 0 means never.
func Timestamp(unixNano int64) *timestamppb.Timestamp {
	if unixNano == 0 {
		return nil
	}
	return timestamppb.New(time.Unix(0, unixNano))
}
