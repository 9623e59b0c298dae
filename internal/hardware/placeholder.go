package hardware

import (
	"slices"
	"strings"
	"unicode"
)

// placeholders are what firmware has where the vendor set nothing, in lower case and with only letters and digits.
var placeholders = []string{
	"tobefilledbyoem", "defaultstring", "default", "notspecified", "notapplicable", "notavailable", "notsettable", "notpresent",
	"notset", "none", "na", "null", "empty", "unknown", "undefined", "invalid", "oem", "serial", "serialnumber",
	"systemserialnumber", "chassisserialnumber", "baseboardserialnumber", "type1serialnumber", "sys1234567890",
	"12345", "123456", "1234567", "12345678", "123456789", "1234567890", "0123456789", "0123456789abcdef", "1234567890abcdef",
	// UUIDs. The first is AMI's, and the second is the same in the byte order of older kernels.
	"03000200040005000006000700080009", "00020003000400050006000700080009",
	"12345678123456789012345678901234", "123456781234567890abcddeefaabbcc", "0123456789abcdef0123456789abcdef",
	// Dell's, for a board with no service tag.
	"4c4c454400002010802080c04f202020",
	// QEMU's default MAC address, and that of an Intel card with no valid firmware.
	"525400123456", "888888888788",
}

// Placeholder reports whether a serial, a UUID or a MAC address is one that many machines share.
func Placeholder(text string) bool {
	bare := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
	only := func(filler string) bool { return strings.Trim(bare, filler) == "" }
	return only("0") || only("f") || only("x") || slices.Contains(placeholders, bare)
}
