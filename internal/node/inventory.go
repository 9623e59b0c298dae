package node

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/labels"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Machine is what an inventory says of one machine.
type Machine struct {
	Name, ExternalID, InstanceType, Address string
	Labels, Capacity                        []labels.Label
}

// Kept is a label or a capacity that an inventory wanted otherwise.
type Kept = curatorv1.ImportMachinesResponse_Kept

var hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)

// ValidateSource checks an inventory's name.
func ValidateSource(source string) error {
	if labels.ValidateValue(source) != nil {
		return fault.Field("source", "source name %.70q is not valid; %s", source, keyGrammar)
	}
	return nil
}

// ParseMachine checks one machine of a request.
func ParseMachine(in *curatorv1.ImportMachinesRequest_Machine) (m Machine, err error) {
	m = Machine{Name: in.GetName(), ExternalID: in.GetExternalId(), InstanceType: in.GetInstanceType(), Address: in.GetAddress()}
	if err := ValidateName(m.Name); err != nil {
		return m, err
	}
	if len(m.ExternalID) > maxNameLength || strings.ContainsFunc(m.ExternalID, unicode.IsControl) {
		return m, fault.Field("external_id", "the external id must have at most %d bytes and no control characters", maxNameLength)
	}
	if m.InstanceType != "" && labels.ValidateValue(m.InstanceType) != nil {
		return m, fault.Field("instance_type", "instance type %.70q is not valid; %s", m.InstanceType, keyGrammar)
	}
	if ip, err := netip.ParseAddr(m.Address); m.Address != "" && (err != nil || ip.Zone() != "") &&
		(len(m.Address) > maxNameLength || !hostName.MatchString(m.Address)) {
		return m, fault.Field("address", "address %.70q is neither an IP address nor a host name", m.Address)
	}
	if m.Labels, err = ParseLabels(in.GetLabels()); err != nil {
		return m, err
	}
	m.Capacity, err = ParseCapacity(in.GetCapacity())
	return m, err
}

// Import brings the node into line with an inventory, as far as that inventory owns it. A fresh record becomes
// EXPECTED.
func (n *Node) Import(source string, m Machine) (kept []*Kept, err error) {
	if n.Instance != nil && n.Instance.Source != source {
		return nil, fault.New(fault.Taken, "%s belongs to the source %s", n.Name, n.Instance.Source)
	}
	if n.Version == 0 {
		n.State = Expected
	}
	had := len(n.Labels) + len(n.Capacity)
	n.Labels, kept = imported(n.Labels, m.Labels, "label", kept)
	n.Capacity, kept = imported(n.Capacity, m.Capacity, "capacity", kept)
	if n.Instance == nil {
		// A listing that only repeats the record, such as curator's own, claims nothing.
		if n.Version != 0 && had == len(n.Labels)+len(n.Capacity) && m.ExternalID+m.InstanceType+m.Address == "" {
			return kept, nil
		}
		n.Instance = &storagev1.Node_Instance{Source: source}
	}
	i := n.Instance
	i.ExternalId, i.InstanceType, i.Address, i.Missing = m.ExternalID, m.InstanceType, m.Address, false
	return kept, n.checkLimits()
}

func imported(pairs []*Pair, wanted []labels.Label, kind string, kept []*Kept) ([]*Pair, []*Kept) {
	pairs = slices.DeleteFunc(pairs, func(p *Pair) bool { return p.Source == ByInventory && !names(wanted, p.Key) })
	for _, w := range wanted {
		i, found := find(pairs, w.Key)
		if !found || pairs[i].Source == ByInventory {
			pairs = put(pairs, w.Key, w.Value, ByInventory)
		} else if have := pairs[i]; have.Value != w.Value {
			kept = append(kept, &Kept{Kind: kind, Key: w.Key, Value: have.Value, Source: curatorv1.Source(have.Source), Wanted: w.Value})
		}
	}
	return pairs, kept
}

// Prune notes that an inventory no longer lists the node. It reports whether the record should be deleted, which
// is so only if no machine has enrolled under it, and nobody holds it, as curator-kube does one that runs pods.
func (n *Node) Prune(source string) (remove bool) {
	if n.Instance.GetSource() != source {
		return false
	}
	n.Instance.Missing = true
	return n.State == Expected && len(n.Holds) == 0
}
