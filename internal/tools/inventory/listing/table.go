package listing

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const anySeparator = ",;\t"

// table is a table whose header has been found.
type table struct {
	*rows
	columns columns
	// header is the number of the header's row.
	header int
	// headings holds the folded names that a column has, or would be read under.
	headings map[string]bool
	// width is the number of cells up to the last named column.
	width int
	// cells is the number of cells in the first row of machines, once that is known.
	cells int
}

func readTable(b *builder, text []byte) error {
	if !bytes.Contains(text, []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	if bytes.Count(text, []byte("\n")) > maxLines {
		return errTooManyLines
	}
	t, err := findTable(text, b.opts)
	if err != nil {
		return err
	}
	t.skipTitle(b)
	if err := t.checkSize(); err != nil {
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
	for _, i := range t.columns.unused() {
		b.listing.Unused = append(b.listing.Unused, t.columns.names[i])
	}
	b.listing.Format = CSV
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

// checkSize goes by the text below the header, since converting it up to a limit would take seconds and gigabytes.
func (t *table) checkSize() error {
	rest, filled := t.text[t.reader.InputOffset():], 0
	for line := range bytes.Lines(rest) {
		if len(bytes.TrimLeft(line, anySeparator+" \"\r\n")) > 0 {
			filled++
		}
	}
	switch {
	case filled > maxMachines:
		return errTooMany
	case bytes.Count(rest, []byte("=")) > maxValues:
		return errTooManyValues
	}
	return nil
}

func (t *table) addRow(b *builder, cells []string) error {
	filled := countFilled(cells)
	comment := filled == 1 && strings.HasPrefix(cells[0], "#") && !spreadsheetError.MatchString(cells[0])
	if filled == 0 || comment || slices.EqualFunc(cells, t.columns.names, strings.EqualFold) {
		return nil
	}
	where := "row " + strconv.Itoa(t.number)
	if t.isHeader(cells, b.opts) {
		// Reading on would take the cells below it for other columns, and could show a password.
		return fmt.Errorf("%s is a header that differs from the one in row %d; keep one table in a file, under one header", where, t.header)
	}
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

var innerGuard = regexp.MustCompile(`([;\t])'([-=+@'])`)

// unguard removes the apostrophes that keep a spreadsheet from finding a formula: at the start of a cell, and where
// one would start if the row were split at another separator.
func unguard(cell string) string {
	if len(cell) > 1 && cell[0] == '\'' && strings.IndexByte("=+-@\t\r'", cell[1]) >= 0 {
		cell = cell[1:]
	}
	if strings.Contains(cell, "'") {
		return innerGuard.ReplaceAllString(cell, "$1$2")
	}
	return cell
}
