// Package nodeview is how a node looks to people and scripts: the JSON and YAML that curatorctl, hooks, node.json
// and the web page share, and the words for its states, roles and health. Scripts depend on the keys, so they
// can be added to but never changed.
package nodeview

import (
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Node is one node. Roles, Labels and Capacity are never nil, so that a script can index them without a check.
type Node struct {
	ID    string `json:"id" yaml:"id"`
	Name  string `json:"name" yaml:"name"`
	State string `json:"state" yaml:"state"`
	// Health is empty where the API sends none, as in a watch.
	Health   string            `json:"health,omitempty" yaml:"health,omitempty"`
	Roles    []string          `json:"roles" yaml:"roles"`
	Labels   map[string]string `json:"labels" yaml:"labels"`
	Capacity map[string]string `json:"capacity" yaml:"capacity"`
	Version  uint64            `json:"version" yaml:"version"`

	// What an inventory knows. The address that the node itself reports is in Status.
	ExternalID   string `json:"external_id" yaml:"external_id"`
	InstanceType string `json:"instance_type,omitempty" yaml:"instance_type,omitempty"`
	Address      string `json:"address,omitempty" yaml:"address,omitempty"`
	Source       string `json:"source,omitempty" yaml:"source,omitempty"`
	Missing      bool   `json:"missing,omitempty" yaml:"missing,omitempty"`

	LabelSources    map[string]string `json:"label_sources,omitempty" yaml:"label_sources,omitempty"`
	CapacitySources map[string]string `json:"capacity_sources,omitempty" yaml:"capacity_sources,omitempty"`
	Holds           []Hold            `json:"holds,omitempty" yaml:"holds,omitempty"`
	Status          *Status           `json:"status,omitempty" yaml:"status,omitempty"`
	Clusternet      *Clusternet       `json:"clusternet,omitempty" yaml:"clusternet,omitempty"`
	Hardware        *Hardware         `json:"hardware,omitempty" yaml:"hardware,omitempty"`
	// OtherHardware is what an agent with the node's key reported from a machine that the node is not bound to.
	OtherHardware *Hardware `json:"other_hardware,omitempty" yaml:"other_hardware,omitempty"`
	// HostedMembers names the members that run on the node's machine. Like Health, it is empty in a watch.
	HostedMembers []string      `json:"hosted_members,omitempty" yaml:"hosted_members,omitempty"`
	Decommission  *Decommission `json:"decommission,omitempty" yaml:"decommission,omitempty"`
	Maintenance   *Maintenance  `json:"maintenance,omitempty" yaml:"maintenance,omitempty"`
	// RebootTime is when the last reboot that was requested finished.
	RebootTime string `json:"reboot_time,omitempty" yaml:"reboot_time,omitempty"`
	// Facts and DiskProgress are empty in a watch, which has only FactsTime: when the facts last changed.
	Facts        *Facts         `json:"facts,omitempty" yaml:"facts,omitempty"`
	FactsTime    string         `json:"facts_time,omitempty" yaml:"facts_time,omitempty"`
	DiskProgress []DiskProgress `json:"disk_progress,omitempty" yaml:"disk_progress,omitempty"`

	KeyFingerprint       string `json:"key_fingerprint,omitempty" yaml:"key_fingerprint,omitempty"`
	KeyRotationRequested bool   `json:"key_rotation_requested,omitempty" yaml:"key_rotation_requested,omitempty"`
	ReplacementPending   bool   `json:"replacement_pending,omitempty" yaml:"replacement_pending,omitempty"`
	Cloned               bool   `json:"cloned,omitempty" yaml:"cloned,omitempty"`
	// CreateTime, like every time here, is in RFC 3339 and UTC.
	CreateTime string `json:"create_time,omitempty" yaml:"create_time,omitempty"`

	// LastSeen and DownSince come with Health.
	LastSeen  string `json:"last_seen,omitempty" yaml:"last_seen,omitempty"`
	DownSince string `json:"down_since,omitempty" yaml:"down_since,omitempty"`
	// HealthRemembered says that an earlier leader found the node down, and this one has yet to confirm that.
	HealthRemembered  bool              `json:"health_remembered,omitempty" yaml:"health_remembered,omitempty"`
	Annotations       map[string]string `json:"annotations,omitempty" yaml:"annotations,omitempty"`
	AnnotationSources map[string]string `json:"annotation_sources,omitempty" yaml:"annotation_sources,omitempty"`
	// ListedName is the inventory's name for the node, if that differs.
	ListedName string `json:"listed_name,omitempty" yaml:"listed_name,omitempty"`
	// Lookalike names an EXPECTED node that may be the same machine.
	Lookalike string `json:"lookalike,omitempty" yaml:"lookalike,omitempty"`

	// Deleted marks any removal from a watch. LeftSelector adds that the node still exists.
	Deleted      bool `json:"deleted,omitempty" yaml:"deleted,omitempty"`
	LeftSelector bool `json:"left_selector,omitempty" yaml:"left_selector,omitempty"`
}

// Hold keeps a decommission from starting.
type Hold struct {
	Name            string `json:"name" yaml:"name"`
	Reason          string `json:"reason" yaml:"reason"`
	Owner           string `json:"owner,omitempty" yaml:"owner,omitempty"`
	PlacedByCluster bool   `json:"placed_by_cluster,omitempty" yaml:"placed_by_cluster,omitempty"`
	PlacedBy        string `json:"placed_by,omitempty" yaml:"placed_by,omitempty"`
}

// ReleasedHold is a hold that was released while a decommission was pending.
type ReleasedHold struct {
	Name       string `json:"name" yaml:"name"`
	Owner      string `json:"owner,omitempty" yaml:"owner,omitempty"`
	ReleasedBy string `json:"released_by" yaml:"released_by"`
	ByOwner    bool   `json:"by_owner,omitempty" yaml:"by_owner,omitempty"`
}

// Status is what a node says about itself.
type Status struct {
	Address          string            `json:"address,omitempty" yaml:"address,omitempty"`
	Version          string            `json:"version,omitempty" yaml:"version,omitempty"`
	BootID           string            `json:"boot_id,omitempty" yaml:"boot_id,omitempty"` // in hex
	DetectedCapacity map[string]string `json:"detected_capacity,omitempty" yaml:"detected_capacity,omitempty"`
	// CleanupHook is "PRESENT" or "ABSENT", or empty if the agent does not say.
	CleanupHook string `json:"cleanup_hook,omitempty" yaml:"cleanup_hook,omitempty"`
	RebootHook  bool   `json:"reboot_hook,omitempty" yaml:"reboot_hook,omitempty"`
	Timestamp   string `json:"timestamp,omitempty" yaml:"timestamp,omitempty"`
}

// Hardware is what tells a machine from a copy of its disk.
type Hardware struct {
	SystemUUID       string   `json:"system_uuid,omitempty" yaml:"system_uuid,omitempty"`
	SystemSerial     string   `json:"system_serial,omitempty" yaml:"system_serial,omitempty"`
	DeviceTreeSerial string   `json:"device_tree_serial,omitempty" yaml:"device_tree_serial,omitempty"`
	MACAddresses     []string `json:"mac_addresses,omitempty" yaml:"mac_addresses,omitempty"`
}

// Clusternet is a node's place in the WireGuard mesh.
type Clusternet struct {
	WireguardPubkey string   `json:"wireguard_pubkey" yaml:"wireguard_pubkey"`
	WireguardPort   uint32   `json:"wireguard_port,omitempty" yaml:"wireguard_port,omitempty"`
	Prefixes        []string `json:"prefixes" yaml:"prefixes"`
}

// Decommission is how a decommission stands.
type Decommission struct {
	RequestTime string `json:"request_time,omitempty" yaml:"request_time,omitempty"`
	RequestedBy string `json:"requested_by,omitempty" yaml:"requested_by,omitempty"`
	Forced      bool   `json:"forced,omitempty" yaml:"forced,omitempty"`
	Begun       bool   `json:"begun,omitempty" yaml:"begun,omitempty"`
	// Cleanup is "UNCONFIRMED", "DONE", "NO_HOOK" or "ATTESTED", or empty until one of them is true.
	Cleanup   string `json:"cleanup,omitempty" yaml:"cleanup,omitempty"`
	LastError string `json:"last_error,omitempty" yaml:"last_error,omitempty"`

	ReleasedHolds []ReleasedHold `json:"released_holds,omitempty" yaml:"released_holds,omitempty"`

	EraseProgress *EraseProgress `json:"erase_progress,omitempty" yaml:"erase_progress,omitempty"`
	// Outcome is what [OutcomeName] returns, or empty until the decommission has ended.
	Outcome      string        `json:"outcome,omitempty" yaml:"outcome,omitempty"`
	Attestations []Attestation `json:"attestations,omitempty" yaml:"attestations,omitempty"`
}

// From returns the view of n, which shares no memory with it.
func From(n *curatorv1.Node) Node {
	v := Node{
		ID:                   n.GetId(),
		Name:                 n.GetName(),
		State:                StateName(n.GetState()),
		Health:               HealthName(n.GetHealth()),
		Roles:                RoleNames(n),
		Labels:               Labels(n),
		Capacity:             make(map[string]string, len(n.GetCapacity())),
		Version:              n.GetVersion(),
		ExternalID:           n.GetInstance().GetExternalId(),
		InstanceType:         n.GetInstance().GetInstanceType(),
		Address:              n.GetInstance().GetAddress(),
		Source:               n.GetInstance().GetSource(),
		Missing:              n.GetInstance().GetMissing(),
		LabelSources:         make(map[string]string, len(n.GetLabels().GetPairs())),
		CapacitySources:      make(map[string]string, len(n.GetCapacity())),
		Status:               statusFrom(n.GetStatus()),
		Clusternet:           clusternetFrom(n.GetClusternet()),
		Decommission:         decommissionFrom(n.GetDecommission()),
		Maintenance:          maintenanceFrom(n.GetMaintenance()),
		RebootTime:           Time(n.GetRebootTime()),
		Facts:                FactsFrom(n.GetFacts()),
		FactsTime:            Time(n.GetFactsTime()),
		DiskProgress:         diskProgressFrom(n.GetDiskProgress()),
		Hardware:             hardwareFrom(n.GetHardware()),
		OtherHardware:        hardwareFrom(n.GetOtherHardware()),
		HostedMembers:        slices.Clone(n.GetHostedMembers()),
		KeyFingerprint:       hex.EncodeToString(n.GetKeyFingerprint()),
		KeyRotationRequested: n.GetKeyRotationRequested(),
		ReplacementPending:   n.GetReplacementPending(),
		Cloned:               n.GetCloned(),
		CreateTime:           Time(n.GetCreateTime()),
		LastSeen:             Time(n.GetLastSeen()),
		DownSince:            Time(n.GetDownSince()),
		HealthRemembered:     n.GetHealthRemembered(),
		ListedName:           n.GetInstance().GetListedName(),
		Lookalike:            n.GetLookalike(),
	}
	if count := len(n.GetAnnotations()); count > 0 {
		v.Annotations, v.AnnotationSources = make(map[string]string, count), make(map[string]string, count)
	}
	for _, a := range n.GetAnnotations() {
		v.Annotations[a.GetKey()], v.AnnotationSources[a.GetKey()] = a.GetValue(), SourceName(a.GetSource())
	}
	for _, pair := range n.GetLabels().GetPairs() {
		v.LabelSources[pair.GetKey()] = SourceName(pair.GetSource())
	}
	for _, c := range n.GetCapacity() {
		v.Capacity[c.GetName()] = c.GetQuantity()
		v.CapacitySources[c.GetName()] = SourceName(c.GetSource())
	}
	for _, h := range n.GetHolds() {
		v.Holds = append(v.Holds, Hold{Name: h.GetName(), Reason: h.GetReason(), Owner: h.GetOwner(), PlacedByCluster: h.GetPlacedByCluster(), PlacedBy: h.GetPlacedBy()})
	}
	return v
}

// Removed returns the view of a node that has left a watch, as it was last seen.
func Removed(n *curatorv1.Node, leftSelector bool) Node {
	v := From(n)
	v.Deleted, v.LeftSelector = true, leftSelector
	return v
}

// Labels returns the labels of n in a new map.
func Labels(n *curatorv1.Node) map[string]string {
	pairs := n.GetLabels().GetPairs()
	labels := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		labels[pair.GetKey()] = pair.GetValue()
	}
	return labels
}

func statusFrom(s *curatorv1.NodeStatus) *Status {
	if s == nil {
		return nil
	}
	return &Status{
		Address:          s.GetExternalAddress(),
		Version:          s.GetVersion(),
		BootID:           hex.EncodeToString(s.GetBootId()),
		DetectedCapacity: maps.Clone(s.GetDetectedCapacity()),
		CleanupHook:      enumName(s.GetCleanupHook(), "CLEANUP_HOOK_"),
		RebootHook:       s.GetRebootHook(),
		Timestamp:        Time(s.GetTimestamp()),
	}
}

func hardwareFrom(h *curatorv1.Hardware) *Hardware {
	if h == nil {
		return nil
	}
	return &Hardware{
		SystemUUID: h.GetSystemUuid(), SystemSerial: h.GetSystemSerial(), DeviceTreeSerial: h.GetDeviceTreeSerial(),
		MACAddresses: slices.Clone(h.GetMacAddresses()),
	}
}

func clusternetFrom(c *curatorv1.NodeClusterNetworking) *Clusternet {
	if c == nil {
		return nil
	}
	v := &Clusternet{WireguardPubkey: c.GetWireguardPubkey(), WireguardPort: c.GetWireguardPort(), Prefixes: []string{}}
	for _, prefix := range c.GetPrefixes() {
		v.Prefixes = append(v.Prefixes, prefix.GetCidr())
	}
	return v
}

func decommissionFrom(d *curatorv1.Decommission) *Decommission {
	if d == nil {
		return nil
	}
	v := &Decommission{
		RequestTime: Time(d.GetRequestTime()),
		RequestedBy: d.GetRequestedBy(),
		Forced:      d.GetForced(),
		Begun:       d.GetBegun(),
		Cleanup:     CleanupName(d.GetCleanup()),
		LastError:   d.GetLastError(),

		EraseProgress: eraseProgressFrom(d.GetEraseProgress()),
		Outcome:       OutcomeName(d.GetOutcome()),
		Attestations:  attestationsFrom(d.GetAttestations()),
	}
	for _, r := range d.GetReleasedHolds() {
		v.ReleasedHolds = append(v.ReleasedHolds, ReleasedHold{Name: r.GetName(), Owner: r.GetOwner(), ReleasedBy: r.GetReleasedBy(), ByOwner: r.GetByOwner()})
	}
	return v
}

// Time returns t in RFC 3339 and UTC, or nothing if it is unset.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}
