// Package hardware tells a machine from a copy of its disk. It reads what Linux knows of a machine's identity, and
// compares two such reports.
package hardware

import (
	"slices"
	"strings"
)

// Limits of a report.
const (
	MaxTextBytes = 128
	MaxAddresses = 64
)

// Report is a machine's identity, as the API or the store has it. A nil message is an empty report.
type Report interface {
	GetSystemUuid() string
	GetSystemSerial() string
	GetDeviceTreeSerial() string
	GetMacAddresses() []string
}

// Known reports whether r says anything.
func Known(r Report) bool {
	return r.GetSystemUuid() != "" || r.GetSystemSerial() != "" || r.GetDeviceTreeSerial() != "" || len(r.GetMacAddresses()) > 0
}

// Same reports whether a and b are known to be of one machine. The strongest source that both have decides, so that a
// new network card does not change a machine that has a UUID.
func Same(a, b Report) bool {
	uuids := a.GetSystemUuid() != "" && b.GetSystemUuid() != ""
	serials := a.GetSystemSerial() != "" && b.GetSystemSerial() != ""
	switch {
	case uuids || serials:
		// Vendors repeat one or the other, so each must agree.
		return (!uuids || a.GetSystemUuid() == b.GetSystemUuid()) && (!serials || a.GetSystemSerial() == b.GetSystemSerial())
	case a.GetDeviceTreeSerial() != "" && b.GetDeviceTreeSerial() != "":
		return a.GetDeviceTreeSerial() == b.GetDeviceTreeSerial()
	}
	// One address in common is not enough: some cards have the same one in every machine.
	return within(a.GetMacAddresses(), b.GetMacAddresses()) || within(b.GetMacAddresses(), a.GetMacAddresses())
}

func within(some, all []string) bool {
	return len(some) > 0 && !slices.ContainsFunc(some, func(address string) bool { return !slices.Contains(all, address) })
}

// Allows reports whether a node that is bound to some hardware may be the machine that reported. One that cannot show
// that it is the same is not. A nil binding allows any machine, and an empty one any that has no identity.
func Allows[R interface {
	comparable
	Report
}](bound R, reported Report) bool {
	var unbound R
	return bound == unbound || Same(bound, reported) || !Known(bound) && !Known(reported)
}

// Describe names a machine by its strongest source, for people.
func Describe(r Report) string {
	var parts []string
	if uuid := r.GetSystemUuid(); uuid != "" {
		parts = append(parts, "UUID "+uuid)
	}
	if serial := r.GetSystemSerial(); serial != "" {
		parts = append(parts, "serial "+serial)
	}
	switch {
	case len(parts) > 0:
		return strings.Join(parts, ", ")
	case r.GetDeviceTreeSerial() != "":
		return "serial " + r.GetDeviceTreeSerial()
	case len(r.GetMacAddresses()) > 0:
		return "MAC " + strings.Join(r.GetMacAddresses(), ", ")
	}
	return "no identity"
}
