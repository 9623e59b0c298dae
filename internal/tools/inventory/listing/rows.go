package listing

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// maxColumns is that of the common spreadsheets.
const maxColumns = 16384

// rows splits a table into rows of trimmed cells.
//
// Quotes are parsed strictly, since under lax rules one that is never closed swallows the rows after it, and their
// machines would look absent. The lax rules get a second try on a single line, where they can swallow nothing.
type rows struct {
	text      []byte
	separator rune
	reader    *csv.Reader
	// number is that of the last row, as a spreadsheet counts: blank rows too, but not line breaks inside cells.
	number int
}

func newRows(text []byte, separator rune) *rows {
	return &rows{text: text, separator: separator, reader: csvReader(text, separator)}
}

func csvReader(text []byte, separator rune) *csv.Reader {
	r := csv.NewReader(bytes.NewReader(text))
	r.Comma, r.FieldsPerRecord, r.TrimLeadingSpace = separator, -1, separator != '\t'
	return r
}

var spaceAfterQuote = regexp.MustCompile(`" +([,;\t]|$)`)

// next returns the next row, or io.EOF.
func (r *rows) next() ([]string, error) {
	start := r.reader.InputOffset()
	if line, _, _ := bytes.Cut(bytes.TrimLeft(r.text[start:], "\r\n"), []byte("\n")); bytes.Count(line, []byte{byte(r.separator)}) > maxColumns {
		return nil, fmt.Errorf("a row has more than the limit of %d columns", maxColumns)
	}
	cells, err := r.reader.Read()
	if errors.Is(err, io.EOF) {
		return nil, err
	}
	raw := r.text[start:r.reader.InputOffset()]
	line := bytes.TrimLeft(raw, "\r\n")
	r.number += 1 + bytes.Count(raw[:len(raw)-len(line)], []byte("\n"))
	line = bytes.TrimRight(line, "\r\n")
	if err != nil && !bytes.Contains(line, []byte("\n")) {
		line = spaceAfterQuote.ReplaceAll(line, []byte(`"$1`))
		if cells, err = csvReader(line, r.separator).Read(); errors.Is(err, csv.ErrBareQuote) { // such as 19" rack
			lax := csvReader(line, r.separator)
			lax.LazyQuotes = true
			cells, err = lax.Read()
		}
	}
	if err != nil {
		return nil, fmt.Errorf(`row %d: a quote is out of place or never closed, or the listing is cut short; inside a quoted cell, write "" for "`, r.number)
	}
	for i, cell := range cells {
		cells[i] = trim(cell)
	}
	return cells, nil
}

func countFilled(cells []string) int {
	n := 0
	for _, cell := range cells {
		if cell != "" {
			n++
		}
	}
	return n
}
