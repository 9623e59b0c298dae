package statefile

import curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"

// Hardware is the saved form of a machine's identity.
type Hardware struct {
	SystemUUID       string   `json:"system_uuid,omitempty"`
	SystemSerial     string   `json:"system_serial,omitempty"`
	DeviceTreeSerial string   `json:"device_tree_serial,omitempty"`
	MACAddresses     []string `json:"mac_addresses,omitempty"`
}

// HardwareOf returns the saved form of h.
func HardwareOf(h *curatorv1.Hardware) *Hardware {
	return &Hardware{h.GetSystemUuid(), h.GetSystemSerial(), h.GetDeviceTreeSerial(), h.GetMacAddresses()}
}

// Proto undoes [HardwareOf]. Nil stays nil.
func (h *Hardware) Proto() *curatorv1.Hardware {
	if h == nil {
		return nil
	}
	return &curatorv1.Hardware{SystemUuid: h.SystemUUID, SystemSerial: h.SystemSerial, DeviceTreeSerial: h.DeviceTreeSerial, MacAddresses: h.MACAddresses}
}
