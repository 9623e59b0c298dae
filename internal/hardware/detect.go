package hardware

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// Host is the folder that has a machine's sys and proc. Empty means "/". A file that cannot be read there is an
// unknown fact.
type Host string

// Check refuses a folder that does not exist, since a typing slip would make every fact unknown.
func (h Host) Check() error {
	if _, err := os.ReadDir(h.Path("")); err != nil {
		return fmt.Errorf("the host root must be the folder that has the machine's sys and proc: %w", err)
	}
	return nil
}

// Path returns that of a file of the machine, such as "proc/meminfo".
func (h Host) Path(name string) string { return filepath.Join(cmp.Or(string(h), "/"), name) }

// text returns the content of the first of the files that has any.
func (h Host) text(names ...string) string {
	for _, name := range names {
		data, _ := os.ReadFile(h.Path(name))
		// The device tree ends its strings with a NUL.
		if text := strings.TrimFunc(string(data), func(r rune) bool { return r == 0 || unicode.IsSpace(r) }); text != "" {
			return text
		}
	}
	return ""
}

// BootID returns what differs after each boot, or nil.
func (h Host) BootID() []byte { return ParseBootID(h.text("proc/sys/kernel/random/boot_id")) }

// ParseBootID reads a boot id as Linux prints it. Any other text stands for itself.
func ParseBootID(text string) []byte {
	id, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil {
		id = []byte(text)
	}
	if len(id) == 0 || len(id) > MaxTextBytes {
		return nil
	}
	return id
}

// Detect returns the machine's identity, which is never nil. Only root can read the part that is in DMI.
func (h Host) Detect() *curatorv1.Hardware {
	dmi := func(name string) string { return h.text("sys/class/dmi/id/"+name, "sys/devices/virtual/dmi/id/"+name) }
	return &curatorv1.Hardware{
		SystemUuid:       strings.ToLower(usable(dmi("product_uuid"))),
		SystemSerial:     usable(dmi("product_serial")),
		DeviceTreeSerial: usable(h.text("sys/firmware/devicetree/base/serial-number", "proc/device-tree/serial-number")),
		MacAddresses:     h.macAddresses(),
	}
}

// ValidText reports whether text fits a field of a report.
func ValidText(text string) bool {
	return len(text) <= MaxTextBytes && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

func usable(text string) string {
	if !ValidText(text) || Placeholder(text) {
		return ""
	}
	return text
}

// permanent is the addr_assign_type of an address that the device came with.
const permanent = "0"

var usbBus = regexp.MustCompile(`/usb[0-9]+/`)

func (h Host) macAddresses() (addresses []string) {
	links, _ := os.ReadDir(h.Path("sys/class/net"))
	for _, link := range links {
		dir := "sys/class/net/" + link.Name()
		// A USB adapter moves between machines, or is the link to a BMC, with one address on every board.
		if target, _ := os.Readlink(h.Path(dir)); strings.Contains(target, "devices/virtual/") || usbBus.MatchString(target) {
			continue
		}
		// A bond gives its ports one address, and keeps the ones that they came with.
		text := h.text(dir + "/bonding_slave/perm_hwaddr")
		if text == "" && h.text(dir+"/addr_assign_type") == permanent {
			text = h.text(dir + "/address")
		}
		if mac, err := net.ParseMAC(text); err == nil && len(mac) == 6 && !Placeholder(text) {
			addresses = append(addresses, mac.String())
		}
	}
	slices.Sort(addresses)
	addresses = slices.Compact(addresses)
	return addresses[:min(len(addresses), MaxAddresses)]
}
