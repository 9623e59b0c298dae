// Package listing reads the lists of machines that operators already keep, and converts them into what the
// cluster accepts. A listing is read whole or not at all, so nothing downstream sees half of one.
//
// Real files hold passwords. Text leaves this package, in a machine, a warning or an error, only if it comes
// from a field that is read. That is why no parser's error is passed on as it is: they quote their input.
package listing

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodecurator/nodecurator/labels"
	curatorv1 "github.com/nodecurator/nodecurator/proto/curator/v1"
)

// The limits of one listing.
const (
	MaxBytes    = 256 << 20
	MaxMachines = 1_000_000
)

var (
	errTooLarge = fmt.Errorf("the listing is larger than the limit of %d MiB; split it into several sources", MaxBytes>>20)
	errEmpty    = errors.New("the listing is empty; check what produces it")
	errTooMany  = fmt.Errorf("the listing has more than the limit of %d machines; split it into several sources", MaxMachines)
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

// ReadFile reads the listing at path. A folder is taken for an Ansible inventory.
func ReadFile(ctx context.Context, path string, opts Options) (*Listing, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var l *Listing
	switch {
	case info.IsDir() && opts.Format != Ansible:
		err = errors.New("this is a folder; name a file, or add --format ansible if it is an Ansible inventory")
	case info.IsDir():
		l, err = throughAnsible(ctx, opts, path)
	case info.Size() > MaxBytes:
		err = errTooLarge
	default:
		l, err = read(ctx, f, origin{path: path, reopenable: info.Mode().IsRegular()}, opts)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return l, nil
}

// Read reads a listing from r.
func Read(ctx context.Context, r io.Reader, opts Options) (*Listing, error) {
	return read(ctx, r, origin{}, opts)
}

// origin is the file that a listing came from, if any.
type origin struct {
	path string
	// reopenable says that another program would find the same text at path.
	reopenable bool
}

func read(ctx context.Context, r io.Reader, from origin, opts Options) (*Listing, error) {
	raw, err := readBounded(ctx, r)
	if err != nil {
		return nil, err
	}
	text, err := decode(raw)
	if err != nil {
		return nil, err
	}
	from.reopenable = from.reopenable && bytes.Equal(raw, text)
	b := newBuilder(opts)
	written := syntaxOf(text, from.path, opts.Format)
	switch written {
	case tableSyntax:
		err = readTable(b, text)
	case jsonSyntax:
		err = readJSON(b, text)
	case yamlSyntax:
		err = readYAML(b, text)
	case iniSyntax:
		// Ansible would take each row of a table for a host's name, passwords and all.
		if t, noTable := findTable(text, opts); noTable != nil || t.width == 1 {
			err = errAnsibleSource
		} else if opts.Format == Ansible {
			err = errors.New("this is a table, not an Ansible inventory; leave out --format")
		} else {
			err = readTable(b, text)
		}
	}
	if errors.Is(err, errAnsibleSource) {
		return ansibleSource(ctx, text, written, from, opts)
	}
	if err != nil {
		return nil, err
	}
	return b.finish()
}

// readBounded returns when ctx ends even if r, such as a terminal or a pipe, stays silent.
func readBounded(ctx context.Context, r io.Reader) ([]byte, error) {
	var raw []byte
	done := make(chan error, 1)
	go func() {
		var err error
		raw, err = io.ReadAll(io.LimitReader(r, MaxBytes+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case err := <-done:
		if len(raw) > MaxBytes {
			return nil, errTooLarge
		}
		return raw, err
	}
}

func decode(raw []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	switch {
	case err != nil:
		return nil, err
	case bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New(`this is not UTF-8 text; from a spreadsheet, save the sheet as "CSV UTF-8"`)
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errEmpty
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, fmt.Errorf(`line %d is not valid UTF-8; save the file as UTF-8 ("CSV UTF-8" in a spreadsheet), `+
				"or convert it, as with iconv -f WINDOWS-1252 -t UTF-8", number)
		}
	}
	return text, nil
}
