package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/nodecurator/nodecurator/internal/nodeview"
)

// writeLongTable prints what a [table] would, without holding it. It calls rows twice, first to measure the columns.
func writeLongTable(w io.Writer, rows func(row func(cells ...string)) error) error {
	clean := func(cell string) string { return cmp.Or(nodeview.Printable(cell), "-") }
	widths := map[int]int{}
	err := rows(func(cells ...string) {
		for i, cell := range cells[:len(cells)-1] {
			widths[i] = max(widths[i], utf8.RuneCountInString(clean(cell)))
		}
	})
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(w, 64<<10)
	err = rows(func(cells ...string) {
		for i, cell := range cells[:len(cells)-1] {
			fmt.Fprintf(buffer, "%-*s  ", widths[i], clean(cell))
		}
		fmt.Fprintln(buffer, clean(cells[len(cells)-1]))
	})
	return cmp.Or(err, buffer.Flush())
}

// writeLongList prints what [writeList] would, a few items at a time.
func writeLongList[T, V any](w io.Writer, format string, each func(func(T) error) error, view func(T) V) error {
	const perChunk = 100
	var (
		chunk   []T
		text    bytes.Buffer
		started bool
	)
	flush := func(last bool) error {
		text.Reset()
		if err := writeList(&text, format, chunk, view); err != nil {
			return err
		}
		out := text.Bytes()
		if format == "json" && started {
			out[0] = ',' // in place of the opening bracket
		}
		if format == "json" && !last {
			out = bytes.TrimSuffix(out, []byte("\n]\n"))
		}
		chunk, started = chunk[:0], true
		_, err := w.Write(out)
		return err
	}
	err := each(func(item T) (err error) {
		if len(chunk) == perChunk {
			err = flush(false)
		}
		chunk = append(chunk, item)
		return err
	})
	if err != nil {
		return err
	}
	return flush(true)
}
