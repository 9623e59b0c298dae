package listing

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// jsonScanner checks a stream of JSON against the grammar and the limits, and keeps a compact copy. Of a vendor's
// machines it keeps only the fields that are read, which is a small part of them.
type jsonScanner struct {
	decoder *jsontext.Decoder
	in      *jsonInput
	out     []byte
	// named has the folded paths that the operator gave, and isNamed remembers which keys may start one.
	named   []string
	isNamed map[string]bool
	values  int
	// machines counts the entries that are in each kind of list of machines, over all pages.
	machines map[string]int
}

// scanJSON returns the values in r. There are several if a command printed page after page.
func scanJSON(r io.Reader, opts Options) ([]value, error) {
	s := &jsonScanner{in: &jsonInput{r: r}, isNamed: map[string]bool{}, machines: map[string]int{}}
	s.decoder = jsontext.NewDecoder(s.in)
	s.in.parsed = s.decoder.InputOffset
	for _, l := range append(slices.Clip(opts.Labels), LabelField{Field: opts.NameField}) {
		s.named = append(s.named, fold(l.Field))
	}
	var ends []int
	for {
		if err := s.copy("", nil); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, s.describe(err)
		}
		if ends = append(ends, len(s.out)); len(ends) > maxMachines {
			return nil, errTooMany
		}
	}
	documents, start := make([]value, len(ends)), 0
	for i, end := range ends {
		documents[i], start = s.out[start:end:end], end
	}
	return documents, nil
}

// copy copies the next value, which stands under key. If wanted is set, objects lose their other members.
func (s *jsonScanner) copy(key string, wanted fieldSet) error {
	kind, depth := s.decoder.PeekKind(), s.decoder.StackDepth()
	s.values++
	s.out = withRoom(s.out)
	switch {
	case s.values > maxValues:
		return errTooManyValues
	case len(s.out) > maxTextSize:
		return errTooMuchKept
	case depth > maxDepth:
		return errTooDeep
	case kind != '{' && kind != '[':
		scalar, err := s.read()
		s.out = append(s.out, scalar...)
		return err
	}
	if _, err := s.decoder.ReadToken(); err != nil {
		return err
	}
	s.out = append(s.out, byte(kind))
	ofMachines := kind == '[' && (depth == 0 || depth == 1 && slices.Contains(machineLists, key) || key == "Instances") || depth == 2 && key == "hostvars"
	if kind == '[' && depth == 1 && wanted == nil {
		wanted = vendorFields[vendorOfList[key]]
	}
	for n, start := 1, len(s.out); s.decoder.PeekKind() != '}' && s.decoder.PeekKind() != ']'; n++ {
		if ofMachines {
			s.machines[key]++
		}
		var err error
		switch {
		case n > maxMachines && depth == 0 || ofMachines && s.machines[key] > maxMachines:
			err = errTooMany
		case kind == '[':
			err = s.copy("", wanted)
			s.out = append(s.out, ',')
		case n > maxColumns && depth > 0 && !ofMachines: // Ansible's groups are at the top
			err = errTooManyKeys
		default:
			err = s.copyMember(wanted)
		}
		if err != nil {
			return err
		}
		if kind == '[' && depth == 0 && n == 1 {
			vendor, _ := shapeOf(s.out[start-1:]) // which reads only the first item
			wanted = vendorFields[vendor]
		}
	}
	end, err := s.decoder.ReadToken()
	s.out = append(bytes.TrimSuffix(s.out, []byte(",")), byte(end.Kind()))
	return err
}

func (s *jsonScanner) copyMember(wanted fieldSet) error {
	quoted, err := s.read()
	if err != nil {
		return err
	}
	key := quoted.text()
	if whole, read := wanted[key]; whole || wanted != nil && s.mayBeNamed(key) {
		wanted = nil
	} else if wanted != nil && !read {
		_, err := s.read()
		return err
	}
	s.out = append(append(s.out, quoted...), ':')
	err = s.copy(key, wanted)
	s.out = append(s.out, ',')
	return err
}

func (s *jsonScanner) mayBeNamed(key string) bool {
	named, known := s.isNamed[key]
	if !known {
		named = slices.ContainsFunc(s.named, func(path string) bool { return strings.HasPrefix(path, fold(key)) })
		if len(s.isNamed) < maxColumns && len(key) < maxTextBytes {
			s.isNamed[key] = named
		}
	}
	return named
}

// read returns the next value whole. It is valid until the decoder is used again.
func (s *jsonScanner) read() (value, error) {
	v, err := s.decoder.ReadValue()
	return value(v), err
}

// describe words an error without quoting the input.
func (s *jsonScanner) describe(err error) error {
	syntax, invalid := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case errors.Is(s.in.err, errValueTooLarge):
		return placedError{s.in.place(s.decoder.InputOffset()), s.in.err}
	case s.in.err != nil && !errors.Is(s.in.err, io.EOF):
		return s.in.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON is cut short; fetch the listing again")
	case errors.Is(err, errTooManyKeys), errors.Is(err, errTooDeep):
		return placedError{s.in.place(s.decoder.InputOffset()), err}
	case !invalid:
		return err
	}
	where := s.in.place(syntax.ByteOffset)
	switch r, size := utf8.DecodeRune(s.in.window); {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return placedError{where, errRepeatedKey}
	case r == utf8.RuneError && size == 1:
		return notUTF8(s.in.lines + 1)
	case r == 0:
		return errNotText
	}
	return placedError{where, errors.New("not valid JSON; look there for a comment, a stray comma or a missing quote")}
}

var errRepeatedKey = errors.New("a key stands twice in one object; remove one")

// placedError is an error at a place in the JSON.
type placedError struct {
	where string
	cause error
}

func (e placedError) Error() string { return e.where + ": " + e.cause.Error() }

// jsonInput feeds a decoder within the limits, and keeps enough of the text to find the line of an error.
type jsonInput struct {
	r io.Reader
	// parsed returns how far the decoder has come. It buffers all that lies beyond.
	parsed func() int64
	// window is the text from offset on. Before it are that many lines, and the line that it is in starts at lineStart.
	window            []byte
	offset, lineStart int64
	lines             int
	err               error
}

func (in *jsonInput) Read(p []byte) (n int, _ error) {
	in.advance(in.parsed())
	switch {
	case in.err != nil:
	case len(in.window) > maxJSONValueSize:
		in.err = errValueTooLarge
	case in.offset > maxJSONSize:
		in.err = errJSONTooLarge
	default:
		n, in.err = in.r.Read(p[:min(len(p), 64<<10)])
		in.window = append(in.window, p[:n]...)
	}
	return n, in.err
}

func (in *jsonInput) advance(to int64) {
	passed := in.window[:min(max(to-in.offset, 0), int64(len(in.window)))]
	if i := bytes.LastIndexByte(passed, '\n'); i >= 0 {
		in.lines, in.lineStart = in.lines+bytes.Count(passed, []byte("\n")), in.offset+int64(i)+1
	}
	if len(passed) > 0 {
		in.offset += int64(len(passed))
		in.window = append(in.window[:0], in.window[len(passed):]...)
	}
}

// place moves the window to an offset, and says where that is.
func (in *jsonInput) place(offset int64) string {
	in.advance(offset)
	return fmt.Sprintf("line %d, column %d", in.lines+1, in.offset-in.lineStart+1)
}
