package listing

import (
	"fmt"

	"github.com/nodecurator/nodecurator/internal/bounded"
)

// The limits of one listing. Each is checked before the costly work that it bounds, where that is possible.
const (
	maxMachines = 1_000_000
	// maxTextSize limits what is held in memory: a table, YAML, or JSON without its spaces and a vendor's unread fields.
	maxTextSize = 128 << 20
	// maxJSONSize is larger, since a cloud prints several KiB for each machine.
	maxJSONSize = 1 << 30
	// maxAnsibleSize limits INI and YAML that is handed to Ansible.
	maxAnsibleSize = 32 << 20
	// maxValues limits the values of JSON and YAML, and the labels and capacity entries of any format.
	maxValues = 10_000_000
	// maxExpanded limits YAML's keys and values with each alias written out, and maxAnchored those under anchors.
	maxExpanded = 2 * maxValues
	maxAnchored = 1_000_000
	// maxLines is well above the rows of a spreadsheet, which may all be saved although they are blank.
	maxLines = 2_000_000
	// maxRowSize limits a table's row, and all the rows above its header.
	maxRowSize = 1 << 20
	// maxColumns is that of the common spreadsheets. It also limits the keys of an object.
	maxColumns = 16384
	// maxJSONValueSize limits a string, and a field that is skipped.
	maxJSONValueSize = 4 << 20
	maxDepth         = 100
	// maxPairs limits a machine's labels or capacity entries, including those that are skipped.
	maxPairs = 1024
	// maxNotes is how many warnings are kept, and how many conversions.
	maxNotes = 500_000
)

const (
	splitIt   = "split it into several sources, or leave out fields that are not read"
	divideIt  = "start each machine with '- ' on a line of its own, in a list at the top or under a top-level key, or use JSON"
	listHosts = "run 'ansible-inventory -i FILE --list --export > hosts.json', and import that"
)

var (
	errTooLarge        = fmt.Errorf("the listing is larger than the limit of %d MiB; %s", maxTextSize>>20, splitIt)
	errJSONTooLarge    = fmt.Errorf("the listing is larger than the limit of %d MiB for JSON, or of %d MiB for other formats; %s", maxJSONSize>>20, maxTextSize>>20, splitIt)
	errTooMuchKept     = fmt.Errorf("even without white space, the listing is larger than the limit of %d MiB; %s", maxTextSize>>20, splitIt)
	errAnsibleTooLarge = fmt.Errorf("the inventory is larger than the limit of %d MiB for Ansible's INI and YAML; %s", maxAnsibleSize>>20, listHosts)
	errTooMany         = fmt.Errorf("the listing has more than the limit of %d machines; split it into several sources", maxMachines)
	errTooManyValues   = fmt.Errorf("the listing has more than the limit of %d values; %s", maxValues, splitIt)
	errTooManyLines    = fmt.Errorf("the listing has more than the limit of %d lines; delete the blank ones, or split it into several sources", maxLines)
	errRowTooLong      = fmt.Errorf("is longer than the limit of %d MiB; look there for a quote that is never closed", maxRowSize>>20)
	errRowTooWide      = fmt.Errorf("has more than the limit of %d columns; check that the file has its line breaks", maxColumns)
	errValueTooLarge   = fmt.Errorf("a value is larger than the limit of %d MiB; leave it out, or look there for a quote that is never closed", maxJSONValueSize>>20)
	errTooManyKeys     = fmt.Errorf("an object has more than the limit of %d keys; leave it out, or write machines as a list", maxColumns)
	errTooDeep         = fmt.Errorf("the listing is nested too deeply, past the limit of %d levels; leave out the field that is", maxDepth)
	errPieceTooLarge   = fmt.Errorf("the YAML from here on cannot be read in pieces within the limit of %d MiB and %d values; %s",
		bounded.MaxYAMLBytes>>20, bounded.MaxYAMLValues, divideIt)
	errAliases = fmt.Errorf("the YAML is nested too deeply, or its aliases make it too large, past the limit of %d keys and values; split it into several sources",
		maxExpanded)
	errAnchors = fmt.Errorf("the YAML has more than the limit of %d keys and values under anchors; remove the anchors that no alias uses, or use JSON",
		maxAnchored)
)

// withRoom doubles a buffer that is nearly full, up to just over maxTextSize. On the way there, append's smaller steps
// would leave four times as much garbage.
func withRoom(out []byte) []byte {
	if cap(out)-len(out) > len(out)/16 || cap(out) > maxTextSize {
		return out
	}
	return append(make([]byte, 0, min(2*cap(out)+1, maxTextSize+2*maxJSONValueSize)), out...)
}
