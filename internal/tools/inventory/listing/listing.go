// Package listing reads the lists of machines that operators already keep, and converts them into what the
// cluster accepts. A listing is read whole or not at all, so nothing downstream sees half of one.
//
// Real files hold passwords. Text leaves this package, in a machine, a warning or an error, only if it comes
// from a field that is read. That is why no parser's error is passed on as it is: they quote their input.
package listing

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

var (
	errEmpty   = errors.New("the listing is empty; check what produces it")
	errNotText = errors.New(`this is not UTF-8 text; from a spreadsheet, save the sheet as "CSV UTF-8"`)
)

// Options say how to read a listing. The zero value detects the format and takes every machine.
type Options struct {
	Format Format
	// Match, if set, selects machines by their converted name. The others are not checked.
	Match *regexp.Regexp
	// NameField replaces the format's usual field for the name.
	NameField string
	Labels    []LabelField
	// DefaultCapacity fills in each entry that a machine lacks. It comes from [ParseCapacity].
	DefaultCapacity []*curatorv1.Capacity
}

// LabelField makes a label of a field that would otherwise not be read.
type LabelField struct{ Key, Field string }

// ParseLabelFields parses arguments of the form KEY or KEY=FIELD.
func ParseLabelFields(args []string) ([]LabelField, error) {
	var fields []LabelField
	seen := map[string]bool{}
	for _, arg := range args {
		key, field, explicit := strings.Cut(arg, "=")
		if !explicit {
			field = key
			if converted, err := labelText(key); err == nil {
				key = converted
			}
		}
		if err := labels.ValidateKey(key); err != nil {
			return nil, err
		}
		if strings.TrimSpace(field) == "" {
			return nil, fmt.Errorf("%q names no field; write KEY or KEY=FIELD", arg)
		}
		if seen[key] {
			return nil, fmt.Errorf("the key %q is given twice", key)
		}
		seen[key] = true
		fields = append(fields, LabelField{Key: key, Field: field})
	}
	return fields, nil
}

// Listing is what a source lists. Every machine is within the cluster's grammar and limits, under a name of its own.
type Listing struct {
	Format   Format
	Machines []Machine
	// Match, if set, is the scope of the listing: it says nothing of other names. Unmatched counts those left out.
	Match     *regexp.Regexp
	Unmatched int
	// Nameless holds the entries that may be machines but have no usable name, so that they are not taken for absent.
	Nameless []Nameless
	// Mentions, if set, returns where text that was skipped has a node's name, or "". That text may hold secrets, so
	// it can only be asked about.
	Mentions    func(name string) (where string)
	Doubts      []Doubt
	Conversions []Conversion
	Warnings    []Warning
	// Unused names the columns that were not read.
	Unused []string
}

// Machine is one machine of a listing.
type Machine struct {
	*curatorv1.ImportMachinesRequest_Machine
	// Echo marks an entry that Curator itself printed. It shows that a node exists, not that a source has it.
	Echo bool
}

// Nameless is an entry without a usable name. ExternalID is empty if it has none either.
type Nameless struct{ Where, ExternalID string }

// Doubt is a quantity in an echo that would be refused anywhere else, such as memory=512. It is right only if the
// node's record has it already. If not, Err applies.
type Doubt struct {
	Machine, Resource, Quantity string
	Err                         error
}

// Conversion is one text that had to be changed to fit the grammar.
type Conversion struct {
	Field string `json:"field"`
	From  string `json:"from"`
	To    string `json:"to"`
	Count int    `json:"count"`
}

// Warning is a flaw that does not keep the listing from being used.
type Warning struct {
	// Where is such as "row 7". It and Name are empty for a flaw of the whole listing.
	Where   string `json:"where,omitempty"`
	Name    string `json:"name,omitempty"`
	Message string `json:"message"`
}
