package node

import (
	"bytes"
	"net"
	"slices"
	"strings"

	"github.com/nodecurator/nodecurator/internal/fault"
	"github.com/nodecurator/nodecurator/internal/hardware"
	storagev1 "github.com/nodecurator/nodecurator/proto/curator/storage/v1"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Hardware is a machine's identity. Nil means that nothing was said, and an empty one that the machine has none.
type Hardware = storagev1.Node_Hardware

// ParseHardware checks a field of a request, and drops placeholders. Nil stays nil.
func ParseHardware(field string, h *curatorv1.Hardware) (*Hardware, error) {
	if h == nil {
		return nil, nil
	}
	parsed := &Hardware{SystemUuid: strings.ToLower(h.SystemUuid), SystemSerial: h.SystemSerial, DeviceTreeSerial: h.DeviceTreeSerial}
	for _, text := range []*string{&parsed.SystemUuid, &parsed.SystemSerial, &parsed.DeviceTreeSerial} {
		if !hardware.ValidText(*text) {
			return nil, fault.Field(field, "a UUID or a serial must have at most %d bytes and no control characters", hardware.MaxTextBytes)
		}
		if hardware.Placeholder(*text) {
			*text = ""
		}
	}
	if len(h.MacAddresses) > hardware.MaxAddresses {
		return nil, fault.New(fault.Limit, "these are %d MAC addresses; the limit is %d", len(h.MacAddresses), hardware.MaxAddresses)
	}
	for _, text := range h.MacAddresses {
		mac, err := net.ParseMAC(text)
		if err != nil {
			return nil, fault.Field(field, "%.60q is not a MAC address; write it like 00:00:5e:00:53:01", text)
		}
		if !hardware.Placeholder(text) {
			parsed.MacAddresses = append(parsed.MacAddresses, mac.String())
		}
	}
	slices.Sort(parsed.MacAddresses)
	parsed.MacAddresses = slices.Compact(parsed.MacAddresses)
	return parsed, nil
}

// BootOf returns the part of a run's id that all runs of one boot share.
func BootOf(run uint64) uint32 { return uint32(run >> 32) }

// RunsOn reports whether a run of an agent is on the node's hardware, or the node is bound to none. An agent that says
// nothing of its hardware, as an older one, is known by its boot.
func (n *Node) RunsOn(reported *Hardware, run uint64) bool {
	return hardware.Allows(n.Hardware, reported) || reported == nil && n.HardwareBoot != 0 && n.HardwareBoot == BootOf(run)
}

// ReportHardware binds a node that is not bound yet, to what its agent remembers or else to what it runs on. It flags
// the node if the agent is then on other hardware.
func (n *Node) ReportHardware(reported, remembered *Hardware, run uint64) {
	n.bind(remembered)
	n.bind(reported)
	switch {
	case n.RunsOn(reported, run):
		n.NoteBoot(reported, run)
	case reported == nil:
		n.OtherHardware = &Hardware{}
	default:
		n.OtherHardware = reported
	}
}

func (n *Node) bind(h *Hardware) {
	if n.Hardware == nil && hardware.Known(h) {
		n.Hardware = h
	}
}

// NoteBoot remembers the boot of a run that has shown the node's hardware.
func (n *Node) NoteBoot(reported *Hardware, run uint64) {
	if run != 0 && hardware.Same(n.Hardware, reported) {
		n.HardwareBoot = BootOf(run)
	}
}

// AcceptHardware binds the node to the hardware that it is flagged with, if any.
func (n *Node) AcceptHardware() {
	if other := n.OtherHardware; other != nil {
		n.unbind()
		n.Hardware = other
	}
}

func (n *Node) unbind() {
	n.Hardware, n.OtherHardware, n.HardwareBoot, n.DisplacedStatus = nil, nil, 0, nil
}

// Hosts reports whether a member runs on the machine of this node, which is no member itself.
func (n *Node) Hosts(member *Node) bool {
	boot := n.Status.GetBootId()
	sameBoot := len(boot) > 0 && bytes.Equal(boot, member.Status.GetBootId())
	return n.Member == nil && n.Key != nil && (sameBoot || hardware.Same(n.Hardware, member.Hardware))
}

func hardwareProto(h *Hardware) *curatorv1.Hardware {
	if h == nil {
		return nil
	}
	return &curatorv1.Hardware{SystemUuid: h.SystemUuid, SystemSerial: h.SystemSerial, DeviceTreeSerial: h.DeviceTreeSerial, MacAddresses: h.MacAddresses}
}
