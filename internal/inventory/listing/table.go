package listing

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// headerSearch is how many rows may stand above the header.
const headerSearch = 50

const anySeparator = ",;\t"

// table is a table whose header has been read.
type table struct {
	*rows
	columns columns
	// width is the number of cells up to the last named column.
	width int
	// cells is the number of cells in the first row of machines, once that is known.
	cells int
}

func readTable(b *builder, text []byte) error {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	t, err := findTable(text, b.opts)
	if err != nil {
		return err
	}
	if err := t.columns.checkRepeats(); err != nil {
		return fmt.Errorf("row %d: the column %w", t.number, err)
	}
	for i, index := range t.columns.named {
		if l := b.opts.Labels[i]; index < 0 {
			return fmt.Errorf("there is no column %s for the label %s; the columns are %s", quote(l.Field), l.Key, nameList(t.columns.names))
		}
	}
	b.listing.Format, b.listing.Unused = CSV, t.columns.unused()
	if t.separator == '\t' {
		b.listing.Format = TSV
	}
	for {
		cells, err := t.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = t.addRow(b, cells)
		}
		if err != nil {
			return err
		}
	}
}

// findTable finds the separator and the header together: the header is the row that names the most known columns.
func findTable(text []byte, opts Options) (*table, error) {
	separators := []rune{',', ';', '\t'}
	if opts.Format == TSV {
		separators = []rune{'\t'}
	}
	var best *table
	var bestKnown, bestFilled int
	for _, separator := range separators {
		r, widest := newRows(text, separator), 0
		for range headerSearch {
			cells, err := r.next()
			if err != nil {
				continue // a title may be anything
			}
			c := findColumns(cells, opts)
			known, filled := len(c.read()), countFilled(cells)
			// A machine's row can have a cell such as "node" too, and its cells must never be shown as column names.
			plausible := c.name >= 0 && (known > 1 || filled > widest) && !slices.ContainsFunc(cells, isIP) &&
				!strings.ContainsAny(cells[c.name], anySeparator)
			if plausible && (known > bestKnown || bestFilled == 1 && filled > 1) {
				best = &table{rows: &rows{separator: separator, number: r.number}, columns: c}
				bestKnown, bestFilled = known, filled
			}
			widest = max(widest, filled)
		}
	}
	if best == nil {
		wanted := "name, hostname, host or node"
		if opts.NameField != "" {
			wanted = quote(opts.NameField)
		}
		return nil, fmt.Errorf("found no header with a column called %s; add one, choose the column with --name-field, "+
			"or give --format if this is not CSV or TSV", wanted)
	}
	header := best.number
	for best.rows = newRows(text, best.separator); best.number < header; {
		_, _ = best.next() // the same rows were read above
	}
	for i, name := range best.columns.names {
		if name != "" {
			best.width = i + 1
		}
	}
	return best, nil
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (t *table) addRow(b *builder, cells []string) error {
	filled := countFilled(cells)
	comment := filled == 1 && strings.HasPrefix(cells[0], "#") && !spreadsheetError.MatchString(cells[0])
	if filled == 0 || comment || slices.Equal(cells, t.columns.names) {
		return nil
	}
	where := "row " + strconv.Itoa(t.number)
	if err := t.checkShape(cells); err != nil {
		return b.problem(fmt.Errorf("%s %w", where, err))
	}
	cell := func(i int) field {
		if spreadsheetError.MatchString(cells[i]) {
			return field{name: t.columns.names[i], flaw: "holds the spreadsheet error " + cells[i]}
		}
		return field{name: t.columns.names[i], text: unguard(cells[i])}
	}
	e := t.columns.entry(where, cell, func(i int) []pair { return splitPairs(t.columns.names[i], unguard(cells[i])) })
	e.localized = true
	// A note in a column that is not read is no machine, unless its name was cleared by mistake.
	e.optionalName = e.name.text == "" && !slices.ContainsFunc(t.columns.read(), func(i int) bool { return cells[i] != "" })
	if strings.HasPrefix(e.name.text, "#") || e.address.empty() && e.externalID.empty() && footer.MatchString(e.name.text) {
		return b.problem(fmt.Errorf("%s: %s looks like a total or a note, not a machine; delete the row", where, quote(e.name.text)))
	}
	return b.add(e)
}

var (
	spreadsheetError = regexp.MustCompile(`^#(N/A|[A-Z/0]{3,}[!?])$`)
	footer           = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum|summe|gesamt)(:|\s|$)|: |^(\S+ +){3}`)
)

// checkShape refuses a row whose cells may have moved: one of them could be a password, now under another name.
func (t *table) checkShape(cells []string) error {
	names := t.columns.names
	switch {
	case len(cells) < t.width:
		return fmt.Errorf("has %d of the header's %d cells; the listing is cut short, a separator is missing, or the row is a note to delete", len(cells), t.width)
	case len(cells) > len(names) && (countFilled(cells[len(names):]) > 0 || t.cells != 0 && t.cells != len(cells)):
		return fmt.Errorf("has %d cells, but the header has %d; put quotes around a cell that contains %q", len(cells), len(names), t.separator)
	case len(names) == 1 && strings.ContainsAny(cells[0], anySeparator):
		return errors.New("has several cells, but the header has one; name every column")
	case t.cells > len(names) && len(cells) != t.cells:
		return fmt.Errorf("has %d cells, but the rows above have %d; put quotes around a cell that contains %q", len(cells), t.cells, t.separator)
	}
	if t.cells == 0 {
		t.cells = len(cells)
	}
	for i, cell := range cells {
		_, rest, multiline := strings.Cut(cell, "\n")
		if multiline && t.width > 1 && i != t.columns.labels && strings.Count(cell, string(t.separator)) >= t.width-1 &&
			strings.Count(rest[strings.LastIndexByte(rest, '\n')+1:], string(t.separator)) == i {
			return fmt.Errorf("has a quoted cell, number %d, that seems to hold the rows after it; check its quotes", i+1)
		}
	}
	return nil
}

// unguard removes the apostrophe that keeps a spreadsheet from taking a cell for a formula.
func unguard(cell string) string {
	if len(cell) > 1 && cell[0] == '\'' && strings.IndexByte("=+-@\t\r'", cell[1]) >= 0 {
		return cell[1:]
	}
	return cell
}
